"""From a sweep folder to tables and significance tests."""
