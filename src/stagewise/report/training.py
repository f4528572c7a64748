"""The section on how the model was made."""

import collections
from typing import Any

from stagewise import plot
from stagewise.data.encodings import NUMBER
from stagewise.data.schema import names_of
from stagewise.explain.columns import number_for_people
from stagewise.explain.summary import describe_estimates
from stagewise.files.reading import abridged
from stagewise.model.forest import Forest
from stagewise.report.blocks import Block, Section, Table, chart

_TRAINING_TITLE = "How the model was made"
_MAX_LISTED = 40
_RUN_PARAMETERS = {"callbacks", "n_jobs", "trace", "verbose", "warm_start"}  # these do not shape the model


def training_section(estimator: Any) -> Section:
    model = estimator.model_
    info = model.info
    search = estimator.search_
    has_more_trees = isinstance(model.terms, Forest) and len(model.terms) != model.rounds
    trees = f" ({len(model.terms):,} trees)" if has_more_trees else ""
    lead = f"{type(estimator).__name__}, with {model.rounds:,} rounds{trees}"
    lead += f", fitted to {info.fingerprint['rows']:,} rows." if info.fingerprint else "."
    blocks: list[Block] = []
    if info.maker:
        lead += f" It was trained by {info.maker}, whose file has no learning curves or record of its rows."
        return Section(_TRAINING_TITLE, lead, [_columns(estimator)])
    if any(estimator.history_.values()):
        note = "The leading candidate, during the search. " if search else ""
        if "validation" in estimator.history_:
            note += "A dot marks the best round on the validation rows."
        else:
            note += "No rows were held out, so this cannot show overfitting."
        blocks.append(chart("Learning curves", note, lambda ax: plot.learning_curves(estimator, ax=ax)))
    if search:
        lead += f" The fit was automatic, and held out {search['held_out_rows']:,} rows. "
        lead += " ".join(describe_estimates(estimator.metric_, search))
        blocks.append(_candidates(search, estimator.metric_))
    return Section(_TRAINING_TITLE, lead, [*blocks, *_settings(estimator), _columns(estimator)])


def _candidates(search: dict[str, Any], metric: str) -> Table:
    rows = [
        [tried["name"], number_for_people(tried["loss"]), f"{tried['rounds']:,}", f"{tried['weight']:.2f}"]
        for tried in search["candidates"]
    ]
    note = "The boosters that were tried. The model is their sum, by these weights."
    return Table("Candidates", note, ["booster", f"held-out {metric}", "rounds", "weight"], rows)


def _settings(estimator: Any) -> list[Table]:
    defaults = type(estimator)().get_params(deep=False)
    given = {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if repr(value) != repr(defaults[name]) and name not in _RUN_PARAMETERS
    }
    rows = []
    for name, value in (given | estimator.chosen_params_ | given).items():
        text = number_for_people(value) if isinstance(value, float) else str(value)
        rows.append([name, text, "given" * (name in given)])
    note = "Those of the leading candidate." if estimator.search_ else ""
    return [Table("Settings", note, ["parameter", "value", ""], rows, 3)] if rows else []


def _columns(estimator: Any) -> Table:
    schema = estimator.model_.schema
    by_kind = collections.defaultdict(list)
    for position, name in enumerate(names_of(schema)):
        is_text = position in estimator.model_.text_columns
        by_kind["text" if is_text else schema.encodings.get(position, NUMBER).kind].append(name)
    by_kind["derived"] = (estimator.search_ or {}).get("derived", [])
    roles = estimator.model_.info.roles or {}
    by_kind |= {role.replace("_", " "): [name] for role, name in roles.items() if isinstance(name, str)}
    rows = [[kind, abridged(names, _MAX_LISTED, "; ")] for kind, names in by_kind.items() if names]
    return Table("Columns", "", ["kind", "names"], rows, 2)
