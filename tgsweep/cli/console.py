"""The console that all commands print to."""

from rich.console import Console

# No markup: names come from users' files, and stay text.
console = Console(markup=False, highlight=False, emoji=False)


def say(text: str, style: str | None = None) -> None:
    """Prints a line and lets the terminal wrap it, so that a command in it can be copied."""
    console.print(text, style=style, soft_wrap=True)
