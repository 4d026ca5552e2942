"""Scripts on top of tgsweep. Run them from the checkout, as in `python -m jobs.benchmark.step`."""
