site_name: stagewise
site_description: Fast, readable gradient boosting for tables
strict: true

# The site is the repository's own Markdown, so links work alike in both, and README.md is the home page.
docs_dir: .
site_dir: build/site
exclude_docs: |
  /*/
  !/docs/
  !/assets/
  !/src/
  !/examples/
  __pycache__/
  *.egg-info/
use_directory_urls: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the reader's own, so that the site fetches nothing from elsewhere
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - same-dir
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Start:
      - docs/guide.md
      - docs/walkthrough.md
      - docs/parameters.md
      - docs/command.md
      - docs/files.md
      - docs/switching.md
      - docs/moving-in.md
  - Learn boosting:
      - docs/tutorial.md
      - docs/playground.md
      - docs/classic-methods.md
      - docs/plots.md
  - Fit your task:
      - docs/text.md
      - docs/time.md
      - docs/intervals.md
      - docs/distributions.md
      - docs/counts.md
      - docs/additive.md
      - docs/ranking.md
      - docs/survival.md
      - docs/outputs.md
      - docs/custom-loss.md
  - Control the fit:
      - docs/accuracy.md
      - docs/structure.md
      - docs/constraints.md
      - docs/validation.md
  - Use the model:
      - docs/report.md
      - docs/explaining.md
      - docs/serving.md
      - docs/shipping.md
      - docs/tools.md
      - docs/model-format.md
  - Scale up:
      - docs/cluster.md
      - docs/gpu.md
  - API reference:
      - docs/api/newton.md
      - docs/api/additive.md
      - docs/api/classic.md
      - docs/api/methods.md
      - docs/api/losses.md
      - docs/api/functions.md
      - docs/api/plot.md
  - Look inside:
      - docs/architecture.md
      - docs/benchmarks.md
      - CONTRIBUTING.md
      - CHANGELOG.md
