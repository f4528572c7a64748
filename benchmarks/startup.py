"""The wait before a first fit and prediction: with an empty kernel cache, and then with a full one."""

import os
import subprocess
import sys
import tempfile

PROGRAM = """
import time
began = time.perf_counter()
import numpy as np
from stagewise import BoostClassifier
imported = time.perf_counter()
X = np.random.default_rng(0).normal(size=(5000, 8))
BoostClassifier(n_estimators=2).fit(X, X[:, 0] > 0).predict(X)
print(f"imports {imported - began:.2f} s, then fit and predict {time.perf_counter() - imported:.2f} s")
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        for start in ("first", "second", "third"):
            print(f"{start} start:", flush=True)
            subprocess.run(
                [sys.executable, "-c", PROGRAM], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
            )
