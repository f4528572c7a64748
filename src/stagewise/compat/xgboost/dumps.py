"""A model's trees, from XGBoost's JSON, as text or as a table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stagewise.runtime.extras import require_extra


def _nodes(tree: dict[str, Any], names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Under the names of XGBoost's table. A split's categories are those that lead to its `Yes`."""
    parts = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    sets = {node: tree["categories"][first : first + size] for node, first, size in parts}
    for node, left in enumerate(tree["left_children"]):
        condition = tree["split_conditions"][node]
        fields = {"Node": node, "Feature": "Leaf", "Gain": condition, "Cover": tree["sum_hessian"][node]}
        if left >= 0:
            right = tree["right_children"][node]
            fields |= {
                "Feature": names[tree["split_indices"][node]],
                "Split": np.nan if node in sets else condition,
                "Yes": right if node in sets else left,
                "No": left if node in sets else right,
                "Missing": left if tree["default_left"][node] else right,
                "Gain": tree["loss_changes"][node],
                "Category": sets.get(node),
            }
        yield fields


def _trees(document: dict[str, Any]) -> list[dict[str, Any]]:
    return document["learner"]["gradient_booster"]["model"]["trees"]


def as_frame(document: dict[str, Any], names: Sequence[str]) -> Any:
    require_extra("trees_to_dataframe", "examples", "pandas")
    import pandas as pd

    rows = []
    for index, tree in enumerate(_trees(document)):
        for node in _nodes(tree, names):
            links = {key: f"{index}-{node[key]}" for key in ("Yes", "No", "Missing") if key in node}
            rows.append(node | links | {"Tree": index, "ID": f"{index}-{node['Node']}"})
    columns = ["Tree", "Node", "ID", "Feature", "Split", "Yes", "No", "Missing", "Gain", "Cover", "Category"]
    return pd.DataFrame(rows, columns=columns)


def as_texts(document: dict[str, Any], names: Sequence[str], with_stats: bool) -> list[str]:
    return ["".join(_lines(list(_nodes(tree, names)), with_stats)) for tree in _trees(document)]


def _lines(nodes: list[dict[str, Any]], with_stats: bool) -> Iterator[str]:
    pending = [(nodes[0], 0)]
    while pending:
        node, depth = pending.pop()
        text = f"leaf={node['Gain']}"
        if "Yes" in node:
            codes = node["Category"]
            test = f"<{node['Split']}" if codes is None else f":{{{','.join(map(str, codes))}}}"
            text = f"[{node['Feature']}{test}] yes={node['Yes']},no={node['No']},missing={node['Missing']}"
            if with_stats:
                text += f",gain={node['Gain']}"
            pending += [
                (nodes[child], depth + 1) for child in sorted([node["Yes"], node["No"]], reverse=True)
            ]
        if with_stats:
            text += f",cover={node['Cover']}"
        yield "\t" * depth + f"{node['Node']}:{text}\n"
