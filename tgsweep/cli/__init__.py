"""The `tgsweep` command, and what it prints."""

from tgsweep.cli.commands import app

__all__ = ["app"]
