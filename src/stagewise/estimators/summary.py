"""A fitted model's account of itself, as text."""

import textwrap
from typing import Any


def describe_fit(name: str, rounds: int, metric: str, search: dict[str, Any] | None) -> str:
    if search is None:
        return f"{name}: one booster of {rounds:,} rounds."
    candidates, splits = search["candidates"], search["splits"]
    width = max(len("candidate"), *(len(each["name"]) for each in candidates))
    kept = sum(each["weight"] > 0 for each in candidates) or 1
    lines = [
        f"{name}: {kept} of {len(candidates)} candidates kept, with {rounds:,} rounds in all.",
        f"Estimated {metric} on new rows: {search['loss']:.5g}, "
        f"against {search['constant_loss']:.5g} for a constant.",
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
            f"Derived columns: {listed}.", 100, subsequent_indent="  ", max_lines=4, placeholder=" ..."
        )
    return "\n".join(lines)
