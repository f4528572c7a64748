class Explaining:
    """Why a fitted estimator predicts what it does."""
