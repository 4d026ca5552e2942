"""One evaluator for every model: replay, ranks, metrics and slices."""
