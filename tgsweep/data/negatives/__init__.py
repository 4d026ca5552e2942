"""Sampling negatives for training and evaluation."""
