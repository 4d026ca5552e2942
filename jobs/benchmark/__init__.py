"""Benchmarks. `python -m jobs.benchmark` runs them all."""
