"""Why a model predicts what it does. These need the model only, and know nothing of training."""
