"""Where the rows are during training: in this process, on a GPU, or in shards."""
