"""A crew runs a fit's calls on every shard, and remembers enough of them to rebuild a lost one."""

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from stagewise.cluster.shard import TEAM, Call, Name, Request, substituted
from stagewise.runtime.team import Team


@dataclasses.dataclass(eq=False)
class _Step:
    """A call that made or changed a value. It lives as long as anything that came of it."""

    call: Call
    sources: list["_Step"]
    changes: dict[Hashable, "_Step"] = dataclasses.field(default_factory=dict)


class Kept:
    """A value of which each shard keeps its own part, for as long as this object lives."""

    def __init__(self, name: Name, step: _Step) -> None:
        self.name, self.step = name, step


class Crew:
    """Calls that need no answer wait to travel with the next one that does.

    A call's arguments may hold `Kept` values, or anything with one as `kept`, and a `Team`: each shard
    sees its own.
    """

    can_lose_shards = False

    def __init__(self, partitions: int) -> None:
        self.partitions = partitions
        self._numbers = itertools.count()
        self._steps: weakref.WeakValueDictionary[int, _Step] = weakref.WeakValueDictionary()
        self._waiting: list[Call] = []
        self._forgotten: list[Name] = []  # but not yet by the shards
        self._gone: set[Name] = set()

    def ask(self, rows: Kept | None, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """The answer of each shard that has any of the rows. They must all be read, each before the next."""
        self._waiting.append(_step(rows, function, arguments).call)
        return self.flush()

    def keep(self, rows: Kept | None, function: Callable[..., Any], *arguments: Any) -> Kept:
        """Have the shards keep the function's result. `flush` gives the shape and type of their arrays."""
        name = Name(next(self._numbers))
        self._steps[name.number] = step = _step(rows, function, arguments, name)
        self._waiting.append(step.call)
        kept = Kept(name, step)
        weakref.finalize(kept, self._forgotten.append, name)
        return kept

    def change(
        self, rows: Kept, function: Callable[..., Any], kept: Kept, *arguments: Any, until: Hashable = None
    ) -> None:
        """Call `function(kept, *arguments)` for its effect, which the next change with this `until` ends."""
        self._waiting.append(self.remember(rows, function, kept, *arguments, until=until))

    def remember(
        self, rows: Kept, function: Callable[..., Any], kept: Kept, *arguments: Any, until: Hashable = None
    ) -> Call:
        """As `change`, but only shards that are rebuilt will make the call."""
        step, number = _step(rows, function, (kept, *arguments)), next(self._numbers)
        step.sources.remove(kept.step)
        if self.can_lose_shards:
            self._steps[number] = kept.step.changes[until or number] = step
        return step.call

    def forget(self, name: Name) -> None:
        self._forgotten.append(name)

    def flush(self) -> Iterator[Any]:
        """Send what is waiting. The answers are the last call's."""
        forgotten = [self._forgotten.pop() for _ in range(len(self._forgotten))]
        calls, self._waiting = self._waiting, []
        self._gone.update(forgotten)
        return self._send(Request(calls, forgotten))

    def _from_scratch(self, latest: Request) -> Request:
        """What brings a new shard to where the others are after the latest request."""
        calls = [step.call for _, step in sorted(self._steps.items())]
        if not calls or calls[-1] is not latest.calls[-1]:
            calls.append(latest.calls[-1])
        return Request(calls, list(self._gone))

    # What a kind of crew provides.

    def _send(self, request: Request) -> Iterator[Any]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


def _step(
    rows: Kept | None, function: Callable[..., Any], arguments: tuple[Any, ...], kept_as: Name | None = None
) -> _Step:
    sources = [] if rows is None else [rows.step]

    def portable(argument: Any) -> Any:
        if isinstance(kept := getattr(argument, "kept", argument), Kept):
            sources.append(kept.step)
            return kept.name
        return TEAM if isinstance(argument, Team) else argument

    return _Step(
        Call(function, substituted(arguments, portable), None if rows is None else rows.name, kept_as),
        sources,
    )
