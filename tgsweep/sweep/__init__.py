"""The config, the search, the Ray actors and the MLflow copy."""
