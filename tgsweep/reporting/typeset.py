"""Phrases, and tables as Markdown and LaTeX. Names from users' files are always escaped."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "†": r"$^\dagger$",
    "≤": r"$\le$",
    "±": r"$\pm$",
    "·": r"$\cdot$",
    "\N{MINUS SIGN}": "$-$",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "|": r"\textbar{}",
    **{mark: f"{{{mark}}}" for mark in "[]*("},  # else a preceding \\ takes them as arguments
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
}
_METRICS = {"mrr": "MRR", "auroc": "AUROC", "ap": "AP"}
_TEXT_COLUMN = 40  # characters; LaTeX wraps a wider column
Place = tuple[int, int]  # a row and a column


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric.capitalize())


def listed(names: Sequence[str], most: int = 6) -> str:
    shown = [*names[:most], *[f"{len(names) - most:,} more"] * (len(names) > most)]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def as_latex(text: str) -> str:
    printable = "".join(filter(str.isprintable, " ".join(text.split())))
    return re.sub("-(?=-)", "-{}", printable.translate(str.maketrans(_LATEX)))


class Table(NamedTuple):
    """A table of the report, with cells that are already formatted."""

    name: str  # of its files; empty for one that is only on the page
    caption: str
    header: list[str]
    rows: list[list[str]]
    bold: Collection[Place] = ()
    names: int = 1  # leading columns that hold text; the others hold numbers
    tones: Mapping[Place, str] = MappingProxyType({})  # good, fair or bad, on the page

    @property
    def widths(self) -> list[int]:
        """The width of each column, in characters."""
        return [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]

    def markdown(self) -> str:
        header, *rows = (f"| {' | '.join(row)} |" for row in self._cells(as_markdown, "**%s**"))
        rule = "|---" * self.names + "|--:" * (len(self.header) - self.names) + "|"
        return "\n".join([as_markdown(self.caption), "", header, rule, *rows, ""])

    def latex(self) -> str:
        """The table as LaTeX, shrunk to the text's width. It needs booktabs and graphicx."""
        header, *rows = (" & ".join(row) + r" \\" for row in self._cells(as_latex, r"\textbf{%s}"))
        columns = "".join(
            "r" if place >= self.names else "l" if width <= _TEXT_COLUMN else "p{18em}"
            for place, width in enumerate(self.widths)
        )
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{as_latex(self.caption)}}}",
            rf"\label{{tab:{self.name}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def _cells(self, escaped: Callable[[str], str], bold: str) -> Iterator[list[str]]:
        for row, cells in enumerate([self.header, *self.rows], -1):
            yield [
                (bold if (row, column) in self.bold else "%s") % escaped(cell)
                for column, cell in enumerate(cells)
            ]
