"""One HTML page about a model and a labelled table. It needs nothing else, and runs no script."""

from stagewise.runtime.extras import require_extra

require_extra("The report", "plot", "matplotlib")
