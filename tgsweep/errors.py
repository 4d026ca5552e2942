"""Errors that the command explains instead of showing a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A bad config, file or folder. The command prints the message and exits with status 2."""


class DamagedFileError(InputError):
    """A file that a sweep folder should hold is missing, or is not as it was written."""


class ClusterError(RuntimeError):
    """Ray cannot go on. What has finished is kept, and the sweep can be resumed."""


class UnusableGpuError(ClusterError):
    """The installed PyTorch cannot use a GPU that Ray has found."""


class CaptureError(RuntimeError):
    """A step cannot be replayed as a CUDA graph, so its job has to run eagerly."""


class CaptureFailedError(CaptureError):
    """CUDA gave up a capture half way, which can leave the whole process unable to use it."""


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Prefixes an `InputError` with the file or setting that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


def listed(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and the number of the others."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def nearest(name: object, valid: Iterable[str]) -> str | None:
    """The valid name that `name` most plausibly misspells."""
    spellings = {choice.lower(): choice for choice in valid}
    close = get_close_matches(str(name).lower(), spellings, n=1, cutoff=0.5)
    return spellings[close[0]] if close else None


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """A message for a name that is not among the valid ones."""
    choices = list(valid)
    guess = nearest(name, choices)
    hint = f"; did you mean {guess!r}?" if guess else "."
    return f"unknown {kind} {name!r}{hint} Valid: {', '.join(choices) or 'none'}"
