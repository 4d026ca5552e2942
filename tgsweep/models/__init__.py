"""The model interface and the built-in models."""
