"""HTML from templates: a notebook's summary here, and the report in its own package."""

import functools

import jinja2
import numpy as np

from stagewise.explain.columns import number_for_people
from stagewise.model.model import Model
from stagewise.runtime.jit import Array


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


def summary_html(kind: str, target_name: str | None, model: Model, importances: Array) -> str:
    info = model.info
    labels = {"train": "Training", "validation": "Validation"}
    top = np.argsort(-importances, kind="stable")[:6]
    template = templates("stagewise.explain").get_template("summary.html")
    return template.render(
        kind=kind,
        target=target_name,
        rounds=model.rounds,
        width=model.schema.width,
        classes=None if model.classes is None else len(model.classes),
        metric=info.metric,
        search=info.search,
        diagnostics=info.diagnostics,
        losses={label: info.history[name][-1] for name, label in labels.items() if info.history.get(name)},
        columns=[
            (model.schema.name_of(column), importances[column]) for column in top if importances[column] > 0
        ],
    )
