"""Rows kept in shards: on a Dask cluster's workers, or on this machine's disk."""
