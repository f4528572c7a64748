"""Training on a table in partitions: on a Dask cluster's workers, or from this machine's disk.

A *partition* is a piece of the caller's table, and a *shard* is some partitions that one process holds. The
*client* is the process that calls `fit`. It grows the trees, from histograms that the shards send it.
"""
