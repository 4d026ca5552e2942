"""A job in, an outcome out. Needs PyTorch but not Ray, Optuna or MLflow."""
