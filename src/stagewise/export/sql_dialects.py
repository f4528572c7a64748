"""What the dialects of SQL differ in, beyond what sqlglot knows."""

from typing import NamedTuple

_MEGABYTE = 10**6


class Dialect(NamedTuple):
    seconds_since_1970: str  # of the date or time `x`, as a double
    max_characters: int = 64 * _MEGABYTE  # where the database has no limit, planning would take many minutes
    max_columns: int = 10_000
    nan_equals_itself: bool = True
    has_intervals: bool = False  # `seconds_since_1970` then gives their length
    merges_subqueries: bool = False  # its planner would copy each expression to every use
    ignores_case: bool = True  # even in a quoted name
    booleans_as_text: tuple[str, str] = ("false", "true")
    digits_as_text: int = 17  # that a double keeps in a column of text


DIALECTS = {
    "duckdb": Dialect("EPOCH(x)", has_intervals=True),
    "postgres": Dialect(
        "EXTRACT(EPOCH FROM x)",
        max_columns=1600,
        has_intervals=True,
        merges_subqueries=True,
        ignores_case=False,
    ),
    "sqlite": Dialect(
        "STRFTIME('%s', x) + (STRFTIME('%f', x) - STRFTIME('%S', x))",
        max_columns=2000,
        nan_equals_itself=False,
        merges_subqueries=True,
        booleans_as_text=("0", "1"),
        digits_as_text=15,
    ),
    "bigquery": Dialect("UNIX_MICROS(CAST(x AS TIMESTAMP)) / 1e6", _MEGABYTE, nan_equals_itself=False),
    "databricks": Dialect("UNIX_MICROS(CAST(x AS TIMESTAMP)) / 1e6", 16 * _MEGABYTE),
    "redshift": Dialect("EXTRACT(EPOCH FROM x)", 16 * _MEGABYTE, 1600),
    "snowflake": Dialect(
        "DATE_PART(EPOCH_MICROSECOND, CAST(x AS TIMESTAMP_NTZ)) / 1e6", _MEGABYTE, ignores_case=False
    ),
    "spark": Dialect("UNIX_MICROS(CAST(x AS TIMESTAMP)) / 1e6"),
    "trino": Dialect("TO_UNIXTIME(x)", _MEGABYTE, nan_equals_itself=False),
}
