"""The structure that was found, and the kinds of new row that a model must therefore be validated for."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from stagewise.dataset import Dataset
from stagewise.model.gates import Gate, KnownCategory, WithinSpan
from stagewise.runtime.jit import Array


class Repeats(NamedTuple):
    kind: str  # "copies", "near copies" or "entities"
    groups: Array  # a code for each row
    group_count: int | None  # they are not counted in a large table
    id_features: list[int]  # categorical features whose values each belong to one group
    id_position: int | None = None  # of the feature that the groups were read from
    gate: Gate | None = None  # passed by another row of one of the groups


class Times(NamedTuple):
    ranks: Array  # for each row
    gate: WithinSpan | None  # None if only the rows' order tells the time
    is_sorted: bool


class Regime(NamedTuple):
    """A kind of new row, and the holdout that stands for it."""

    name: str
    groups: Array | None
    times: Array | None
    hidden_features: list[int]  # such rows have none of their categories
    max_edges: Mapping[int, float]  # as in `Structure`, if such rows are later than the training rows
    gate: Gate | None = None  # a row that passes it belongs to a later regime


class Structure(NamedTuple):
    given: Dataset  # with the groups and times that the caller declared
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
        return gate.position if isinstance(gate, KnownCategory) else None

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
            name = "known entities"
            repeats = self.copies
        elif self.entities:
            name = "new entities"
            repeats = self.entities
        else:
            name = "new rows"
            repeats = self.copies

        regimes.append(self._regime(name, repeats, times)._replace(gate=date_gate))
        if date_gate:
            regimes.append(self._regime(f"{name} in the same span of dates", repeats, None))
        return regimes

    def _regime(self, name: str, repeats: Repeats | None, times: Times | None) -> Regime:
        groups = repeats.groups if repeats else self.given.groups
        ranks = times.ranks if times else self.given.times
        if self.given.has_declared_structure and self.given.groups is not None:
            name = "new groups"
        if ranks is not None:
            name += " at later dates" if times and times.gate else " at later times"
        hidden_features = repeats.id_features if repeats else []
        return Regime(name, groups, ranks, hidden_features, {} if ranks is None else self.max_edges)


def _allowed_gate(found: Repeats | Times | None, allows: Callable[[Gate], bool]) -> Gate | None:
    return found.gate if found and found.gate and allows(found.gate) else None
