"""Compilation, the thread pool and machine intrinsics."""
