"""Growing one tree: rows, histograms, split search and the grower."""
