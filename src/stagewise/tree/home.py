"""Where a fit's rows are kept."""

import dataclasses
from typing import Any, Protocol

from stagewise.data.binned import apply_binning
from stagewise.data.binning import Binning
from stagewise.runtime.jit import Array
from stagewise.runtime.team import Team
from stagewise.tree.rows import LocalRows, Rows
from stagewise.tree.sample import Sample


class Home(Protocol):
    def bin(self, binning: Binning, encoded: Any) -> Any:
        """The bins of a dense or CSC matrix, for a `Sample`."""

    def rows(self, binning: Binning, sample: Sample, start: Array) -> Rows: ...


@dataclasses.dataclass(frozen=True)
class LocalHome:
    team: Team

    def bin(self, binning: Binning, encoded: Any) -> Any:
        return apply_binning(binning, encoded, self.team)

    def rows(self, binning: Binning, sample: Sample, start: Array) -> Rows:
        return LocalRows(binning, sample, start, self.team)
