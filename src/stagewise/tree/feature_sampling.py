"""Which features a node may split on: feature sampling (Breiman, 2001), and interaction constraints."""

from typing import NamedTuple

from stagewise.runtime.hashing import splitmix, uniform
from stagewise.runtime.jit import Array, inline
from stagewise.tree.params import TreeParams


class SampleSizes(NamedTuple):
    """Each is drawn from those of the one before."""

    tree: int
    level: int
    node: int


def sample_sizes(features: int, params: TreeParams) -> SampleSizes:
    tree = max(1, round(features * params.colsample_bytree))
    level = max(1, round(tree * params.colsample_bylevel))
    return SampleSizes(tree, level, max(1, round(level * params.colsample_bynode)))


@inline
def _keep(allowed: Array, among: int, wanted: int, seed: int) -> None:
    """Keep exactly `wanted` of the `among` allowed features, by selection sampling."""
    for feature in range(len(allowed) if wanted < among else 0):
        if allowed[feature]:
            allowed[feature] = uniform(splitmix(seed, feature)) * among < wanted
            among -= 1
            wanted -= int(allowed[feature])


@inline
def _holds_paths(members: Array, group: Array, nodes: Array) -> bool:
    """Whether a set of features has all those that were split on above a group's nodes."""
    for member in range(len(group)):
        index = group[member]
        while index:
            index = nodes[index].parent
            if not members[nodes[index].feature]:
                return False
    return True


@inline
def _keep_interacting(allowed: Array, sets: Array, group: Array, nodes: Array) -> int:
    """Keep the features that may join those above the group, and return their number."""
    for index in range(len(sets)):
        if _holds_paths(sets[index], group, nodes):
            for feature in range(len(allowed)):
                allowed[feature] |= 2 * sets[index, feature]
    allowed[nodes[nodes[group[0]].parent].feature] |= 2  # a feature in no set may still follow itself
    kept = 0
    for feature in range(len(allowed)):
        allowed[feature] = allowed[feature] == 3
        kept += int(allowed[feature])
    return kept


@inline
def allow_for_tree(allowed: Array, sizes: SampleSizes, tree_seed: int) -> None:
    for feature in range(len(allowed)):
        allowed[feature] = 1
    _keep(allowed, len(allowed), sizes.tree, splitmix(tree_seed, -2))


@inline
def allow_features(allowed: Array, sizes: SampleSizes, sets: Array, group: Array, nodes: Array) -> None:
    """Mark with 1 the features that a group may split on. `sets` is [interaction set, feature]."""
    node = nodes[group[0]]
    tree_seed = nodes[0].seed
    among = sizes.level
    allow_for_tree(allowed, sizes, tree_seed)
    _keep(allowed, sizes.tree, sizes.level, splitmix(tree_seed, -3 - node.depth))
    if len(sets) and group[0] != 0:
        among = _keep_interacting(allowed, sets, group, nodes)
    _keep(allowed, among, -(-among * sizes.node // sizes.level), splitmix(node.seed, 2))
