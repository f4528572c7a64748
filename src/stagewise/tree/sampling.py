"""Which columns a node may split on."""

from typing import NamedTuple

from stagewise.runtime.hashing import mix, uniform
from stagewise.runtime.jit import Array, inline
from stagewise.tree.settings import TreeSettings


class ColumnCounts(NamedTuple):
    """Each is drawn from those of the one before."""

    tree: int
    level: int
    node: int


def column_counts(columns: int, settings: TreeSettings) -> ColumnCounts:
    tree = max(1, round(columns * settings.colsample_bytree))
    level = max(1, round(tree * settings.colsample_bylevel))
    return ColumnCounts(tree, level, max(1, round(level * settings.colsample_bynode)))


@inline
def _keep(allowed: Array, among: int, wanted: int, key: int) -> None:
    """Keep exactly `wanted` of the `among` allowed columns, by selection sampling."""
    for column in range(len(allowed) if wanted < among else 0):
        if allowed[column]:
            allowed[column] = uniform(mix(key, column)) * among < wanted
            among, wanted = among - 1, wanted - allowed[column]


@inline
def sample_columns(allowed: Array, counts: ColumnCounts, tree_key: int, depth: int, node_key: int) -> None:
    for column in range(len(allowed)):
        allowed[column] = True
    _keep(allowed, len(allowed), counts.tree, mix(tree_key, -2))
    _keep(allowed, counts.tree, counts.level, mix(tree_key, -3 - depth))
    _keep(allowed, counts.level, counts.node, mix(node_key, 2))
