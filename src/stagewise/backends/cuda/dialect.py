"""The one import of Numba's CUDA dialect."""

import numpy as np
from numba import config

SIMULATED = bool(config.ENABLE_CUDASIM)

# numba-cuda 0.30 looks up this name, which NumPy 2.5 dropped, when it loads its compiler.
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda  # noqa: E402

__all__ = ["SIMULATED", "cuda"]
