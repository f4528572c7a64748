"""Derived features. Each module below has one kind of `FeatureTransform`, which importing it registers."""

from stagewise.features import arithmetic, calendar, network, quantities, ridge, target_encoding, text, trend

__all__ = ["arithmetic", "calendar", "network", "quantities", "ridge", "target_encoding", "text", "trend"]
