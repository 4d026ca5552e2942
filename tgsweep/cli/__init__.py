"""The `tgsweep` command and its terminal output."""

from tgsweep.cli.commands import app

__all__ = ["app"]
