"""Turning columns into events, facts and features."""
