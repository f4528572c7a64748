"""For the tools used with a booster: Optuna, MLflow and scikit-learn's scorers. See `docs/tools.md`."""
