"""Rows on a GPU. Nothing but `access` may be imported unless numba-cuda is installed."""
