"""The structure that was found, and the kinds of new row that a model must therefore be validated for."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from stagewise.boosting.problem import Boundaries
from stagewise.model.gates import Gate, KnownLevel, WithinSpan
from stagewise.runtime.jit import Array


class Repeats(NamedTuple):
    kind: str  # "copies", "near copies" or "entities"
    groups: Array  # a code for each row
    group_count: int | None  # they are not counted in a vast table
    id_features: list[int]  # categories whose levels each belong to one group
    id_position: int | None = None  # of the feature that the groups were read from
    gate: Gate | None = None  # passed by another row of one of the groups


class Times(NamedTuple):
    ranks: Array  # for each row
    gate: WithinSpan | None  # None if only the rows' order tells the time
    is_sorted: bool


class Regime(NamedTuple):
    """A kind of new row, and the holdout that stands for it."""

    name: str
    boundaries: Boundaries
    hidden_features: list[int]  # such rows have none of their levels
    max_edges: Mapping[int, float]  # as in `Structure`, if such rows are later than the training rows
    gate: Gate | None = None  # a row that passes it belongs to a later regime


class Structure(NamedTuple):
    given: Boundaries
    copies: Repeats | None = None
    entities: Repeats | None = None  # these have the copies within them
    times: Times | None = None
    leaks: Mapping[int, float] = {}  # the share of the target that a feature alone explains, by its position
    # For each feature that rises with time, the value from which the latest rows share a bin.
    max_edges: Mapping[int, float] = {}

    @property
    def id_category(self) -> int | None:
        """The position of the categorical feature by which a known entity is recognised."""
        gate = self.entities.gate if self.entities else None
        return gate.position if isinstance(gate, KnownLevel) else None

    def regimes(self, allows: Callable[[Gate], bool]) -> list[Regime]:
        """From the rows that are least like the training rows to those that are most like them."""
        date_gate = _allowed_gate(self.times, allows)
        times = self.times
        if times and not times.is_sorted and date_gate is None:
            times = None  # it may be a date of birth, so it must not be the only holdout

        regimes = []
        entity_gate = _allowed_gate(self.entities, allows)
        if entity_gate:
            regimes.append(self._regime("new entities", self.entities, times)._replace(gate=entity_gate))
        # A lone booster cannot serve both. If an id is among the features, it serves the known ones.
        if entity_gate or self.id_category is not None:
            name, repeats = "known entities", self.copies
        elif self.entities:
            name, repeats = "new entities", self.entities
        else:
            name, repeats = "new rows", self.copies

        regimes.append(self._regime(name, repeats, times)._replace(gate=date_gate))
        if date_gate:
            regimes.append(self._regime(f"{name} in the same span of dates", repeats, None))
        return regimes

    def _regime(self, name: str, repeats: Repeats | None, times: Times | None) -> Regime:
        boundaries = self.given
        if repeats:
            boundaries = boundaries._replace(groups=repeats.groups)
        if times:
            boundaries = boundaries._replace(times=times.ranks)
        if self.given.is_declared and self.given.groups is not None:
            name = "new groups"
        if boundaries.times is not None:
            name += " at later dates" if times and times.gate else " at later times"
        hidden_features = repeats.id_features if repeats else []
        return Regime(name, boundaries, hidden_features, {} if boundaries.times is None else self.max_edges)


def _allowed_gate(found: Repeats | Times | None, allows: Callable[[Gate], bool]) -> Gate | None:
    if found is None or found.gate is None or not allows(found.gate):
        return None
    return found.gate
