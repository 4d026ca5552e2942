"""The consoles that all commands print to."""

import re
from typing import Any

from rich.console import Console
from rich.text import Text

# Control characters but for tab and newline, overrides of the direction of text, and stray bytes.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """Spells out the characters that a terminal would obey, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


class _PlainConsole(Console):
    """Shows strings as they are, without markup or escape codes: names come from users' files."""

    def __init__(self, stderr: bool = False) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, stderr=stderr)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escaped(text), **options)


console, _errors = _PlainConsole(), _PlainConsole(stderr=True)


def say(text: str, style: str | None = None, error: bool = False) -> None:
    """Prints a line and lets the terminal wrap it, so that a command in it can be copied."""
    (_errors if error else console).print(text, style=style, soft_wrap=True)
