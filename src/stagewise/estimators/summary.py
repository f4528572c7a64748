"""A fitted model's account of itself, as text."""

import textwrap
from typing import Any

_WIDTH = 100


def describe_fit(
    name: str,
    boosters: int,
    rounds: int,
    metric: str,
    search: dict[str, Any] | None,
    diagnostics: list[dict[str, Any]],
) -> str:
    if search is None:
        made_of = "one booster" if boosters == 1 else f"{boosters} boosters, the longest"
        return "\n".join([f"{name}: {made_of} of {rounds:,} rounds.", *describe_diagnostics(diagnostics)])
    candidates, splits = search["candidates"], search["splits"]
    width = max(len("candidate"), *(len(each["name"]) for each in candidates))
    kept = sum(each["weight"] > 0 for each in candidates) or 1
    first_estimate, *other_estimates = describe_estimates(metric, search)
    heading = f"{name}: {kept} of {len(candidates)} candidates kept, with {rounds:,} rounds in all."
    if boosters > 1:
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
            f"  {each['name']:{width}}{each['loss']:12.5g}{each['rounds']:8}{each['weight']:8.2f}"
            for each in candidates
        ),
    ]
    if search["derived"]:
        listed = "; ".join(each if each.isprintable() else repr(each) for each in search["derived"])
        lines += textwrap.wrap(
            f"Derived columns: {listed}.", _WIDTH, subsequent_indent="  ", max_lines=4, placeholder=" ..."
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


def describe_diagnostics(diagnostics: list[dict[str, Any]]) -> list[str]:
    return [
        textwrap.fill(diagnostic["message"], _WIDTH, initial_indent="- ", subsequent_indent="  ")
        for diagnostic in diagnostics
    ]
