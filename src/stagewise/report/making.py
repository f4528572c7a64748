"""The section on how the model was made."""

import collections
from typing import Any

from stagewise import plot
from stagewise.data.encodings import NUMBER
from stagewise.data.schema import names_of
from stagewise.estimators.summary import describe_estimates
from stagewise.explain.columns import number_for_people
from stagewise.model.forest import Forest
from stagewise.report.blocks import WHOLE, Block, Section, Table, chart

_TITLE, _MOST_LISTED = "How the model was made", 40
_OF_THE_RUN = {"callbacks", "n_jobs", "trace", "verbose", "warm_start"}  # these do not shape the model


def making_section(estimator: Any) -> Section:
    model, facts, search = estimator.model_, estimator._facts, estimator.search_
    has_more_trees = isinstance(model.terms, Forest) and len(model.terms) != model.rounds
    trees = f" ({len(model.terms):,} trees)" if has_more_trees else ""
    lead = f"{type(estimator).__name__}, with {model.rounds:,} rounds{trees}"
    lead += f", fitted to {facts.fingerprint['rows']:,} rows." if facts.fingerprint else "."
    blocks: list[Block] = []
    if facts.maker:
        lead += f" It was trained by {facts.maker}, whose file has no learning curves or record of its rows."
        return Section(_TITLE, lead, [_columns(estimator)])
    if estimator.diagnostics_:
        rows = [[diagnostic["kind"], diagnostic["message"]] for diagnostic in estimator.diagnostics_]
        blocks.append(Table("What the fit noticed", "", ["finding", "what it means"], rows, 2, width=WHOLE))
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
    return Section(_TITLE, lead, [*blocks, *_settings(estimator), _columns(estimator)])


def _candidates(search: dict[str, Any], metric: str) -> Table:
    return Table(
        "Candidates",
        "The boosters that were tried. The model is their sum, by these weights.",
        ["booster", f"held-out {metric}", "rounds", "weight"],
        [
            [each["name"], number_for_people(each["loss"]), f"{each['rounds']:,}", f"{each['weight']:.2f}"]
            for each in search["candidates"]
        ],
    )


def _settings(estimator: Any) -> list[Table]:
    defaults = type(estimator)().get_params(deep=False)
    given = {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if repr(value) != repr(defaults[name]) and name not in _OF_THE_RUN
    }
    rows = [
        [
            name,
            number_for_people(value) if isinstance(value, float) else str(value),
            "given" * (name in given),
        ]
        for name, value in (given | estimator.chosen_params_ | given).items()
    ]
    note = "Those of the leading candidate." if estimator.search_ else ""
    return [Table("Settings", note, ["parameter", "value", ""], rows, 3)] if rows else []


def _columns(estimator: Any) -> Table:
    schema, by_kind = estimator.model_.schema, collections.defaultdict(list)
    for position, name in enumerate(names_of(schema)):
        by_kind[schema.encodings.get(position, NUMBER).kind].append(name)
    by_kind["derived"] = (estimator.search_ or {}).get("derived", [])
    roles = estimator._facts.roles or {}
    by_kind |= {role.replace("_", " "): [name] for role, name in roles.items() if isinstance(name, str)}
    rows = [
        [
            kind,
            "; ".join(names[:_MOST_LISTED])
            + f" and {len(names) - _MOST_LISTED:,} more" * (len(names) > _MOST_LISTED),
        ]
        for kind, names in by_kind.items()
        if names
    ]
    return Table("Columns", "", ["kind", "names"], rows, 2)
