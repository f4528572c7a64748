"""Finding the table in the rows of a CSV file or a sheet: below any title, and without empty rows."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from stagewise.files.blocks import Block, Row
from stagewise.files.header import find_header
from stagewise.files.reading import Reading, quoted

_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 2**16
_MIN_SAMPLE_ROWS = 20
_TOTAL = re.compile(r"\s*+((grand )?totals?|sum|summe|gesamt|合計|総計):?\s*", re.I)


def find_table(blocks: Iterator[Block], reading: Reading) -> tuple[list[str], Iterator[Block]]:
    """The columns' names, and at least one block of data. `blocks` begin after the rows to be skipped."""
    seen: list[Block] = []
    top: list[Row] = []
    for block in blocks:
        if not top and block.is_empty.all():
            continue
        seen.append(block if top else block[int(block.is_empty.argmin()) :])
        top += seen[-1][: _sample_rows(block) - len(top)].rows()
        if len(top) >= _sample_rows(block):
            break
    if not top:
        raise ValueError(f"{reading.name} is empty.")
    names, header_line = find_header(top, reading)
    below = [block[int(block.lines.searchsorted(header_line, "right")) :] for block in seen]
    body = _above_footer(itertools.chain(iter(below), blocks), reading)
    return names, _without_empty_rows(body, len(names), reading)


def _sample_rows(block: Block) -> int:
    """How many rows are looked at, at either end. Each cell of them becomes a Python object."""
    return min(_SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, _SAMPLE_CELLS // len(block.columns)))


def _filled_rows(block: Block) -> int:
    return len(block) - int(block.is_empty.sum())


def _above_footer(blocks: Iterator[Block], reading: Reading) -> Iterator[Block]:
    """Without the last rows that the user skips, or the empty rows at the end."""
    footer = reading.options.skip_footer or 0
    held: collections.deque[Block] = collections.deque()
    filled = 0
    for block in blocks:
        held.append(block)
        filled += _filled_rows(block)
        while filled - _filled_rows(held[0]) > footer + _sample_rows(block):
            filled -= _filled_rows(held[0])
            yield held.popleft()
    filled_lines = np.concatenate([block.lines[~block.is_empty] for block in held])
    last_line = filled_lines[-footer - 1] if filled > footer else 0
    if reading.options.skip_footer is None and filled:
        _refuse_total([block for block in held if _filled_rows(block)], reading)
    for block in held:
        end = int(block.lines.searchsorted(last_line, "right"))
        _count_empty_rows(int(block.is_empty[end:].sum()), reading)
        yield block[:end]


def _without_empty_rows(blocks: Iterator[Block], width: int, reading: Reading) -> Iterator[Block]:
    """An empty row that has cells, between others, is how a row of missing values is written."""
    for block in blocks:
        if not block.is_empty.any():
            yield block
            continue
        is_missing = block.is_empty & (block.widths >= min(width, 2))
        if reading.purpose.keeps_missing_rows:
            is_kept = ~block.is_empty | is_missing | (width == 1)
        elif width == 1:
            is_kept = ~block.is_empty | is_missing
        else:
            is_kept = ~block.is_empty
            if is_missing.any():
                line = block.lines[is_missing][0]
                reading.doubt(
                    "missing", f"Left out rows whose cells are all blank, the first on line {line}."
                )
        _count_empty_rows(int((~is_kept).sum()), reading)
        yield block.take(np.flatnonzero(is_kept))


def _count_empty_rows(count: int, reading: Reading) -> None:
    if count:
        reading.empty_rows += count
        total = reading.empty_rows
        reading.remark("empty", f"Left out {total:,} empty row{'s' * (total > 1)}.")


def _last_rows(block: Block, count: int) -> list[Row]:
    return block.take(np.flatnonzero(~block.is_empty)[-count:]).rows()


def _refuse_total(blocks: Sequence[Block], reading: Reading) -> None:
    [(line, cells)] = _last_rows(blocks[-1], 1)
    for position, cell in enumerate(cells):
        if not _TOTAL.fullmatch(str(cell)):
            continue
        *others, _ = (row for block in blocks for _, row in _last_rows(block, _sample_rows(block)))
        if others and all(row[position:][:1] != [cell] for row in others):
            raise ValueError(
                f"Line {line} of {reading.name} looks like a total, not data: it has {quoted(cell)}. "
                "Pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it."
            )
