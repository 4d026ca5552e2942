"""Result tables and significance tests, computed from a sweep folder."""
