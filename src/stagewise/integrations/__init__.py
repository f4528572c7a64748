"""For the tools round a booster: Optuna, MLflow and scikit-learn's scorers. See `docs/tools.md`."""
