"""Runs scikit-learn's own tests of its boosters, from its installed package, with our classes in their place.

Any arguments go to pytest.
"""

import sys
import tempfile

import pytest
import sklearn.ensemble

import stagewise as sw

CLASSES = (
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "AdaBoostClassifier",
    "AdaBoostRegressor",
)
MODULES = ("sklearn.ensemble.tests.test_gradient_boosting", "sklearn.ensemble.tests.test_weight_boosting")

if __name__ == "__main__":
    for name in CLASSES:
        setattr(sklearn.ensemble, name, getattr(sw, name))
    with tempfile.NamedTemporaryFile(suffix=".ini") as no_settings:
        options = ["-q", "--tb=line", "--disable-warnings", "-p", "no:cacheprovider", "-c", no_settings.name]
        pytest.main([*options, "--pyargs", *MODULES, *sys.argv[1:]])
