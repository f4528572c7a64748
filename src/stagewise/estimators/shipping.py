class Shipping:
    """A fitted estimator in other programs' formats."""
