"""Runs jobs on a device. It needs PyTorch, but not Ray, Optuna or MLflow."""
