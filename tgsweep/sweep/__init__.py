"""Plans a sweep, runs it on Ray, and copies it to MLflow."""
