"""Writing SQL as Python arithmetic, on sqlglot's syntax trees. Every number is a double, and NULL is missing.

A value that is used more than once is given a name. The query is a chain of stages, each of which computes
the names that need only earlier ones, and passes on those that later stages read.
"""

import dataclasses
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sqlglot
from sqlglot import exp

from stagewise.export.sql_dialects import DIALECTS

_TERMS_IN_A_SUM = 64  # databases limit an expression's depth
_BRANCHES = 16  # of each CASE in a search: more would be slow, and fewer would nest too deeply for SQLite
_ALIAS = "t"


@dataclasses.dataclass(frozen=True)
class Sql:
    """An expression, and the names that it reads."""

    node: Any
    reads: frozenset[str] = frozenset()

    def __add__(self, other: "Operand") -> "Sql":
        return _binary(exp.Add, self, other)

    def __sub__(self, other: "Operand") -> "Sql":
        return _binary(exp.Sub, self, other)

    def __mul__(self, other: "Operand") -> "Sql":
        return _binary(exp.Mul, self, other)

    def __truediv__(self, other: "Operand") -> "Sql":
        return _binary(exp.Div, self, other, typed=True)

    def __le__(self, other: "Operand") -> "Sql":
        return _binary(exp.LTE, self, other)

    def __lt__(self, other: "Operand") -> "Sql":
        return _binary(exp.LT, self, other)

    def __gt__(self, other: "Operand") -> "Sql":
        return _binary(exp.GT, self, other)

    def __or__(self, other: "Sql") -> "Sql":
        return _binary(exp.Or, self, other)

    def equals(self, other: "Operand") -> "Sql":
        return _binary(exp.EQ, self, other)

    def is_null(self) -> "Sql":
        return Sql(exp.Is(this=self.node, expression=exp.Null()), self.reads)

    def is_in(self, integers: Iterable[int]) -> "Sql":
        return Sql(
            exp.In(this=self.node, expressions=[as_sql(number).node for number in integers]), self.reads
        )

    def cast(self, to: str = "DOUBLE") -> "Sql":
        return Sql(exp.Cast(this=self.node, to=exp.DataType(this=exp.DataType.Type[to])), self.reads)

    def filled(self, filler: float) -> "Sql":
        """With `filler` for NULL."""
        return Sql(exp.Coalesce(this=self.node, expressions=[as_sql(filler).node]), self.reads)


Operand = Sql | float | str | None
_PRECEDENCE = {exp.Or: 0, exp.Add: 2, exp.Sub: 2, exp.Mul: 3, exp.Div: 3}  # a comparison's is 1


def as_sql(value: Operand) -> Sql:
    if isinstance(value, Sql):
        return value
    if isinstance(value, str):
        return Sql(exp.Literal(this=checked_text(value), is_string=True))
    if value is None or isinstance(value, bool):
        return Sql(exp.convert(value))
    if isinstance(value, int):
        return Sql(exp.Literal(this=str(value), is_string=False))
    text = repr(max(-sys.float_info.max, min(float(value), sys.float_info.max)))
    return Sql(exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False))  # or it is a decimal


def checked_text(text: str) -> str:
    if "\0" in text:
        raise ValueError(
            f"SQL cannot hold the NUL character in {text!r}. Remove it from the data, and fit again."
        )
    return text


def _binary(kind: Any, left: Sql, right: Operand, **options: Any) -> Sql:
    """The brackets keep the order of the operations, and so their rounding."""
    right = as_sql(right)
    level = _PRECEDENCE.get(kind, 1)
    first = exp.Paren(this=left.node) if _PRECEDENCE.get(type(left.node), 4) < level else left.node
    second = exp.Paren(this=right.node) if _PRECEDENCE.get(type(right.node), 4) <= level else right.node
    return Sql(kind(this=first, expression=second, **options), left.reads | right.reads)


def call(function: Any, value: Sql, **arguments: Operand) -> Sql:
    """One of sqlglot's functions, such as `exp.Floor`. Any further arguments are constants."""
    return Sql(
        function(this=value.node, **{name: as_sql(item).node for name, item in arguments.items()}),
        value.reads,
    )


def character_at(text: str, position: Sql) -> Sql:
    """Positions count from 1."""
    return Sql(
        exp.Substring(this=as_sql(text).node, start=position.node, length=as_sql(1).node), position.reads
    )


def case(branches: Iterable[tuple[Operand, Operand]], default: Operand, subject: Sql | None = None) -> Sql:
    """The value of the first branch whose condition holds, or whose constant equals the subject."""
    pairs = [(as_sql(condition), as_sql(value)) for condition, value in branches]
    # PostgreSQL takes every constant for a decimal, unless one branch says otherwise.
    otherwise = as_sql(default).cast() if isinstance(default, float) else as_sql(default)
    if not pairs:
        return otherwise
    reads = otherwise.reads.union(
        *(part.reads for pair in pairs for part in pair), subject.reads if subject else ()
    )
    ifs = [exp.If(this=condition.node, true=value.node) for condition, value in pairs]
    return Sql(exp.Case(this=subject and subject.node, ifs=ifs, default=otherwise.node), reads)


def missing() -> Sql:
    return as_sql(None).cast()


def clipped(value: Sql, low: float, high: float) -> Sql:
    """LEAST and GREATEST differ between databases in what they make of NULL."""
    return case([(value < low, low), (value > high, high)], value)


def piecewise(value: Sql, edges: Sequence[float], pieces: Sequence[Operand]) -> Sql:
    """The piece whose position is the number of the rising edges below the value; the last for NULL."""
    step = -(-len(pieces) // _BRANCHES)
    parts = [
        pieces[first]
        if step == 1
        else piecewise(value, edges[first : first + step - 1], pieces[first : first + step])
        for first in range(0, len(pieces), step)
    ]
    return case(zip((value <= edge for edge in edges[step - 1 :: step]), parts[:-1], strict=False), parts[-1])


def looked_up(value: Sql, keys: Sequence[float], results: Sequence[Operand], default: Operand) -> Sql:
    """The result for the one of the rising keys that equals the value."""
    groups = [
        case(
            zip(keys[first : first + _BRANCHES], results[first : first + _BRANCHES], strict=True),
            default,
            value,
        )
        for first in range(0, max(1, len(keys)), _BRANCHES)
    ]
    return piecewise(value, keys[_BRANCHES - 1 : len(keys) - 1 : _BRANCHES], groups)


class Query:
    def __init__(self, dialect: str) -> None:
        if dialect not in DIALECTS:
            raise ValueError(f"dialect must be one of {', '.join(DIALECTS)}, not {dialect!r}.")
        self.name = dialect
        self.dialect = DIALECTS[dialect]
        self._definitions: dict[str, Sql] = {}
        self._stages: dict[str, int] = {}

    def column(self, name: str) -> Sql:
        """Of the caller's table, for the first stage. SQLite would take an unknown bare name for text."""
        return Sql(exp.Column(this=_quoted(name), table=exp.to_identifier(_ALIAS)))

    def named(self, value: Sql) -> Sql:
        if isinstance(value.node, exp.Column) and value.reads:
            return value
        name = f"v{len(self._definitions)}"
        self._definitions[name] = value
        self._stages[name] = 1 + max((self._stages[source] for source in value.reads), default=-1)
        return Sql(exp.column(name), frozenset([name]))

    def reduced(self, values: Sequence[Sql], combine: Callable[[Sequence[Sql]], Sql]) -> Sql:
        while len(values) > _TERMS_IN_A_SUM:
            firsts = range(0, len(values), _TERMS_IN_A_SUM)
            values = [self.named(combine(values[first : first + _TERMS_IN_A_SUM])) for first in firsts]
        return self.named(combine(values))

    def total(self, terms: Sequence[Sql]) -> Sql:
        return self.reduced(terms, functools.partial(functools.reduce, operator.add))

    def largest(self, values: Sequence[Sql]) -> Sql:
        def greatest(some: Sequence[Sql]) -> Sql:
            first, *others = (value.node for value in some)
            node = exp.Greatest(
                this=first, expressions=others, ignore_nulls=self.name in ("duckdb", "postgres")
            )
            return Sql(node, frozenset().union(*(value.reads for value in some))) if others else some[0]

        return self.reduced(values, greatest)

    def without_nan(self, value: Sql) -> Sql:
        if self.dialect.nan_equals_itself:
            # SQLite casts 'NaN' to 0, so if it were given this query, it would take every 0 for missing.
            nan = call(exp.Nullif, as_sql("NaN").cast(), expression=0.0)
            return call(exp.Nullif, value, expression=nan)
        return case([(value.equals(value), value)], None)

    def seconds(self, column: Sql) -> Sql:
        template = sqlglot.parse_one(self.dialect.seconds_since_1970, read=self.name)
        node = template.transform(lambda node: column.node.copy() if isinstance(node, exp.Column) else node)
        return Sql(node).cast()

    def check_distinct(self, name: str, others: Iterable[str]) -> None:
        """The database would take one of two such columns for both."""
        twins = [other for other in others if other != name and other.lower() == name.lower()]
        if twins and self.dialect.ignores_case:
            raise ValueError(
                f"The columns {name!r} and {twins[0]!r} differ only in case, which {self.name} ignores. "
                "Rename one of them, or its class, and fit again."
            )

    def check_length(self, characters: int) -> None:
        if characters > self.dialect.max_characters:
            raise ValueError(
                f"The query would have at least {characters:,} characters, and the limit for {self.name} is "
                f"{self.dialect.max_characters:,}. Fit with effort='low', or a low n_estimators or max_depth."
            )

    def finish(self, table: Sequence[str], results: Sequence[tuple[str, Sql]]) -> str:
        """One SELECT of these columns."""
        labels = [label for label, _ in results]
        for label in labels:
            self.check_distinct(label, labels)
        outputs = [(label, *self.named(value).reads) for label, value in results]
        wanted = {name for _, name in outputs}
        selections = []
        for stage in range(max(self._stages[name] for name in wanted), -1, -1):
            computed = {name for name in wanted if self._stages[name] == stage}
            selections.append(self._selection(wanted, computed))
            wanted = (wanted - computed).union(*(self._definitions[name].reads for name in computed))

        prefix = "step" if table[-1].lower().startswith("stage") else "stage"  # which must not hide the table
        source = exp.Table(**dict(zip(("this", "db", "catalog"), map(_quoted, table[::-1]), strict=False)))
        source.set("alias", exp.TableAlias(this=exp.to_identifier(_ALIAS)))
        stages = []
        for number, selection in enumerate(reversed(selections)):
            stage_query = self._with_optimization_fence(selection.from_(source, copy=False))
            stages.append((f"{prefix}_{number}", stage_query))
            source = exp.to_table(stages[-1][0])
        chain = exp.select("*").from_(source)
        for name, selection in stages:
            chain.with_(name, as_=selection, copy=False)
        columns = [exp.Alias(this=exp.column(name), alias=_quoted(label)) for label, name in outputs]
        query = exp.Select(expressions=columns).from_(chain.subquery("scores", copy=False), copy=False)
        text = query.sql(self.name, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
        self.check_length(len(text.encode()))
        return text

    def _selection(self, names: set[str], computed: set[str]) -> Any:
        if len(names) > self.dialect.max_columns:
            raise ValueError(
                f"The query needs {len(names):,} columns at once, and the limit for {self.name} is "
                f"{self.dialect.max_columns:,}. Fit on fewer columns, or with effort='low'."
            )
        columns = [
            exp.Alias(this=self._definitions[name].node, alias=exp.to_identifier(name))
            if name in computed
            else exp.column(name)
            for name in sorted(names, key=lambda name: int(name[1:]))
        ]
        return exp.Select(expressions=columns)

    def _with_optimization_fence(self, selection: Any) -> Any:
        """A subquery with an OFFSET is never merged."""
        if self.name == "sqlite":  # which takes no OFFSET without a LIMIT
            selection = selection.limit(-1, copy=False)
        return selection.offset(0, copy=False) if self.dialect.merges_subqueries else selection


def _quoted(name: str) -> Any:
    return exp.Identifier(this=checked_text(name), quoted=True)
