"""Measures of predictions, for validation and for the command's scores."""
