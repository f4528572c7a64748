"""Derived features. Each file is one kind of `FeatureTransform`, which importing it makes known."""

from stagewise.features import arithmetic, calendar, ridge, target_encoding

__all__ = ["arithmetic", "calendar", "ridge", "target_encoding"]
