"""Neural models for continuous-time event streams."""
