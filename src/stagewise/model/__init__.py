"""What is saved and served. It knows nothing of training."""
