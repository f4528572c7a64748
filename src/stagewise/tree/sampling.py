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
            among, wanted = among - 1, wanted - int(allowed[column])


@inline
def _holds_paths(members: Array, group: Array, nodes: Array) -> bool:
    """Whether a set of columns has all those that were split on above a group's nodes."""
    for member in range(len(group)):
        index = group[member]
        while index:
            index = nodes[index].parent
            if not members[nodes[index].column]:
                return False
    return True


@inline
def _keep_interacting(allowed: Array, sets: Array, group: Array, nodes: Array) -> int:
    """Keep the columns that may join those above the group, and return their number."""
    for index in range(len(sets)):
        if _holds_paths(sets[index], group, nodes):
            for column in range(len(allowed)):
                allowed[column] |= 2 * sets[index, column]
    allowed[nodes[nodes[group[0]].parent].column] |= 2  # a column in no set may still meet itself
    kept = 0
    for column in range(len(allowed)):
        allowed[column] = allowed[column] == 3
        kept += int(allowed[column])
    return kept


@inline
def allow_columns(allowed: Array, counts: ColumnCounts, sets: Array, group: Array, nodes: Array) -> None:
    """Mark with 1 the columns that a group may split on. `sets` is [set of interacting columns, column]."""
    node, tree_key, among = nodes[group[0]], nodes[0].key, counts.level
    for column in range(len(allowed)):
        allowed[column] = 1
    _keep(allowed, len(allowed), counts.tree, mix(tree_key, -2))
    _keep(allowed, counts.tree, counts.level, mix(tree_key, -3 - node.depth))
    if len(sets) and group[0] != 0:
        among = _keep_interacting(allowed, sets, group, nodes)
    _keep(allowed, among, -(-among * counts.node // counts.level), mix(node.key, 2))
