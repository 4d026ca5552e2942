"""The ways to reach a Ray cluster and run a sweep on it."""
