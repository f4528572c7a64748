"""The automatic fit, built on plain boosters."""
