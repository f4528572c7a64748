"""Judging a model on a labelled table: its scores, and one HTML page that needs nothing else."""
