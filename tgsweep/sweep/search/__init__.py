"""Hyperparameter search and pruning, with Optuna."""
