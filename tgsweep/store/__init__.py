"""The sweep folder."""
