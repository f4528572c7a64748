"""A fitted model's account of itself, as text."""

import textwrap
from collections.abc import Sequence
from typing import Any

from stagewise.model.model import Model

_WIDTH = 100


def describe_fit(name: str, model: Model) -> str:
    boosters = 1 + model.gating.gates if model.gating else 1
    rounds = model.rounds
    search = model.info.search
    diagnostics = model.info.diagnostics
    if search is None and model.rating:
        return "\n".join([f"{name}: {rounds:,} tables.", *describe_diagnostics(diagnostics)])
    if search is None:
        made_of = "one booster" if boosters == 1 else f"{boosters} boosters, the longest"
        return "\n".join([f"{name}: {made_of} of {rounds:,} rounds.", *describe_diagnostics(diagnostics)])
    candidates = search["candidates"]
    splits = search["splits"]
    width = max(len("candidate"), *(len(entry["name"]) for entry in candidates))
    kept = sum(entry["weight"] > 0 for entry in candidates) or 1
    first_estimate, *other_estimates = describe_estimates(model.info.metric, search)
    heading = f"{name}: {kept} of {len(candidates)} candidates kept, with {rounds:,} rounds in all."
    if model.rating:
        heading = f"{name}: {rounds:,} tables."
    elif boosters > 1:
        heading = (
            f"{name}: a set of trees for each of {boosters} kinds of row, the longest of {rounds:,} rounds."
        )
    lines = [
        heading,
        first_estimate,
        f"That is from {search['held_out_rows']:,} held-out rows in {splits} split{'s' * (splits > 1)}, "
        "which also chose the rounds and the weights.",
        f"  {'candidate':{width}}{'held out':>12}{'rounds':>8}{'weight':>8}",
        *(
            f"  {entry['name']:{width}}{entry['loss']:12.5g}{entry['rounds']:8}{entry['weight']:8.2f}"
            for entry in candidates
        ),
    ]
    if search["derived"]:
        listed = "; ".join(
            entry if entry.isprintable() else repr(entry) for entry in dict.fromkeys(search["derived"])
        )
        lines += textwrap.wrap(
            f"Derived features: {listed}.", _WIDTH, subsequent_indent="  ", max_lines=4, placeholder=" ..."
        )
    return "\n".join([*lines, *other_estimates, *describe_diagnostics(diagnostics)])


def describe_estimates(metric: str, search: dict[str, Any]) -> list[str]:
    """A sentence for each kind of new row. A file of format 1 has only the one estimate."""
    weighted = "weighted " if search.get("weighted") else ""
    return [
        f"Estimated {weighted}{metric} on {estimate['rows']}: {estimate['loss']:.5g}, "
        f"against {estimate['constant_loss']:.5g} for a constant."
        for estimate in search.get("estimates", [search | {"rows": "new rows"}])
    ]


def describe_diagnostics(diagnostics: Sequence[dict[str, Any]]) -> list[str]:
    return [
        textwrap.fill(diagnostic["message"], _WIDTH, initial_indent="- ", subsequent_indent="  ")
        for diagnostic in diagnostics
    ]
