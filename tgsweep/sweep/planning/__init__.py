"""Expanding a config into the sweep's cells."""
