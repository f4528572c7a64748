"""Compilation, threads and low-level tricks, behind plain names."""
