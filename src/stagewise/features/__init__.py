"""Derived features. Each file is one kind of `FeatureTransform`, which importing it makes known."""

from stagewise.features import arithmetic, calendar, network, quantities, ridge, target_encoding, text, trend

__all__ = ["arithmetic", "calendar", "network", "quantities", "ridge", "target_encoding", "text", "trend"]
