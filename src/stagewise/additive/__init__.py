"""Additive models: a table of effects for each feature, and for some pairs of them (Lou et al., 2013)."""
