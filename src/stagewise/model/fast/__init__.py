"""Prediction from trees, tuned for speed. `reference.py`, one folder up, is the plain version.

`layout` restates the splits on bins, `bitmask` routes many rows at once, and `batch` and `one_row` predict.
"""
