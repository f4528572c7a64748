"""Modules to import in place of `xgboost` and `lightgbm`. `docs/switching.md` describes them.

Both drive `stagewise.StepwiseFit`. The modules here hold what they share, and each package has the original
library's layout, names and defaults.
"""
