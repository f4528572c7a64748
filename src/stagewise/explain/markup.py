"""HTML from templates: a notebook's summary here, and the report in its own package."""

import functools
from typing import Any

import jinja2

from stagewise.explain.columns import number_for_people


@functools.cache
def templates(package: str) -> jinja2.Environment:
    """Those in a package's `templates` folder. Whatever they are given is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number_for_people, "count": "{:,}".format, "percent": "{:.0%}".format}
    return environment


def summary_html(**facts: Any) -> str:
    return templates("stagewise.explain").get_template("summary.html").render(facts)
