from typing import Any

from stagewise.cuda.binned import bin_on_device
from stagewise.cuda.rows import DeviceRows
from stagewise.data.binning import Binning
from stagewise.runtime.jit import Array
from stagewise.tree.rows import Rows
from stagewise.tree.sample import Sample


class DeviceHome:
    def bin(self, binning: Binning, encoded: Any) -> Any:
        return bin_on_device(binning, encoded)

    def rows(self, binning: Binning, sample: Sample, start: Array) -> Rows:
        return DeviceRows(binning, sample, start)
