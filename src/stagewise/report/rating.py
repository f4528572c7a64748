"""An additive model's section: each table as a chart, and in full."""

import functools

from stagewise.explain.columns import number_for_people
from stagewise.plot.rating_tables import RatingRows, draw_table, rating_tables
from stagewise.report.blocks import THIRD, WHOLE, Block, Section, Table, chart
from stagewise.report.scored_data import ScoredData

_MAX_CHARTS = 12
_MAX_ROWS = 20_000


def rating_section(data: ScoredData) -> Section:
    tables = rating_tables(data.estimator)
    blocks: list[Block] = [
        chart(_title(table), "", functools.partial(draw_table, table), THIRD, 3)
        for table in tables[:_MAX_CHARTS]
    ]
    scores = map(number_for_people, data.estimator.model_.base_score)
    outputs = data.estimator.output_names_
    bases = "; ".join(map("{} for {}".format, scores, outputs) if outputs else scores)
    lead = (
        f"This is the whole model. A row's raw score is the base, {bases}, plus one effect from each table. "
        "Shading and whiskers are 95% confidence intervals, and grey bars show the exposure."
    )
    rows = 0
    for table in tables:
        rows += len(table.rows)
        if rows > _MAX_ROWS:
            lead += (
                " Only the strongest tables are listed here; the command `stagewise table` writes them all."
            )
            break
        blocks.append(_in_full(table))
    return Section("The rating table", lead, blocks)


def _title(table: RatingRows) -> str:
    return " and ".join(table.features) + ("" if table.output is None else f": {table.output}")


def _in_full(table: RatingRows) -> Table:
    bands = ["band", "band_2"][: len(table.features)]
    numbers = [name for name in ("exposure", "effect", "low", "high", "relativity") if name in table.rows[0]]
    rows = [
        [
            *(row[name] for name in bands),
            *("" if row[name] is None else number_for_people(row[name]) for name in numbers),
        ]
        for row in table.rows
    ]
    header = [*table.features, *numbers]
    return Table(f"{_title(table)}: every row", "", header, rows, len(bands), width=WHOLE, is_folded=True)
