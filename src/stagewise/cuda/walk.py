"""Adding a tree to the scores of binned rows, each of which walks down it."""

from stagewise.cuda.binned import DeviceBinned
from stagewise.cuda.block import threads_of
from stagewise.cuda.launch import device_kernel
from stagewise.runtime.jit import Array
from stagewise.tree.nodes import Tree
from stagewise.tree.partition import goes_right

# A test is one word, so that a step of a walk is one load: [left child: 32][byte column: 22][bin: 8][flags: 2].
_IS_PLAIN, _GAPS_RIGHT, _MOST_BYTES = 1, 2, 2**22


@device_kernel(threads=256)
def pack_tests(nodes: Array, columns: Array, tests: Array, count: int) -> None:
    for index in threads_of(count):
        node = nodes[index]
        test = int(node.left) << 32
        if (
            node.left
            and 0 <= columns[node.column].byte < _MOST_BYTES
            and not columns[node.column].categorical
        ):
            test |= columns[node.column].byte << 10 | int(node.bin) << 2 | _IS_PLAIN
            test |= 0 if node.missing_left else _GAPS_RIGHT
        tests[index] = test


@device_kernel(threads=256)
def add_tree(
    tree: Tree, tests: Array, columns: Array, binned: DeviceBinned, scores: Array, output: int
) -> None:
    for row in threads_of(scores.shape[1]):
        index, test = 0, tests[0]
        while test:
            if test & _IS_PLAIN:
                byte = (test >> 10) & (_MOST_BYTES - 1)
                bin = (binned.by_row[byte >> 5, row, (byte >> 3) & 3] >> (8 * (byte & 7))) & 0xFF
                is_right = (bin > (test >> 2) & 0xFF) | ((bin == 0) & (test & _GAPS_RIGHT != 0))
            else:
                node = tree.nodes[index]
                is_right = goes_right(row, node, tree.right_sets[index], columns[node.column], binned)
            index = ((test >> 32) & 0x7FFFFFFF) + is_right
            test = tests[index]
        scores[output, row] += tree.nodes[index].value
