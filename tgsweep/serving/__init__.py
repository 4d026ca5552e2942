"""Predictions from a finished sweep."""
