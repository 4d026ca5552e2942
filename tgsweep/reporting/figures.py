"""The report's charts, sized for a phone or one column of a paper."""

import io
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D

# Okabe and Ito's colours, which colour-blind readers can tell apart. When they run out, models that
# share a colour differ in their marker and their dashes.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#777777")
_MARKERS = {"o": "●○", "s": "■□", "^": "▲△", "D": "◆◇", "v": "▼▽", "*": "★☆"}  # filled, hollow
_DASHES = ("-", "--", ":", "-.")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # names stay text
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "svg.hashsalt": "tgsweep",
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
# In inches. The layout is worked out here, as matplotlib's own would draw everything twice.
_WIDTH, _PLOT_HEIGHT, _LEFT, _RIGHT, _LETTER, _LINE = 4.2, 2.1, 0.75, 0.2, 0.078, 0.19
_PANELS_ACROSS, _LONGEST_NAME, _MOST_MARKERS, _ALL_TICKS = 3, 26, 16, 6


@dataclass(frozen=True, eq=False)
class Figure:
    """A figure of the report. It is drawn later, possibly in another process."""

    name: str  # of its files; empty for one that is only on the page
    caption: str
    draw: Callable[[], dict[str, bytes]]  # a file for each format


class Axis(NamedTuple):
    """The label and scale of a chart's axis."""

    label: str
    log: bool = False
    dated: bool = False  # in seconds since 1970
    whole: bool = False  # ticks only at integers


class Plotter:
    """Draws charts, as files by format. A model has the same colour and marker in all of them."""

    def __init__(self, models: Sequence[str], references: Collection[str], pdf: bool) -> None:
        self._formats = ["svg", *["pdf"] * pdf]
        competitors = [each for each in models if each not in references]
        self._looks: dict[str, dict[str, Any]] = {}
        for place, (model, marker) in enumerate(zip(competitors, cycle(_MARKERS))):
            lap, colour = divmod(place, len(_COLOURS))
            look = {"color": _COLOURS[colour], "marker": marker, "ls": _DASHES[lap % len(_DASHES)]}
            self._looks[model] = {**look, "lw": 1.2, "ms": 4.5, "mfc": "white" if lap % 2 else None}

    def swatch(self, model: str) -> tuple[str, str]:
        """The model's colour, and its marker as a character."""
        if not (look := self._looks.get(model)):
            return "#000000", "―"
        return look["color"], _MARKERS[look["marker"]][bool(look["mfc"])]

    def lines(
        self, points: pd.DataFrame, x: Axis, y: Axis, marks: Mapping[str, float] | None = None
    ) -> dict[str, bytes]:
        """Plots the mean `y` at each `x`, with a line for each `model`, `dash` and `panel`.

        The last two columns are optional, as is `tick`, which labels the x axis. A name that is
        not a competitor is drawn in black, and a zero on a log scale is left out.
        """
        points = points.assign(**{name: "" for name in ("panel", "dash") if name not in points})
        styles = self._styles(points["model"].unique())
        dashes = dict(zip(filter(None, points["dash"].unique()), cycle(_DASHES)))
        legend = styles | {name: {"color": "grey", "ls": dash} for name, dash in dashes.items()}
        panels = list(points.groupby("panel", sort=False))
        tall = "tick" in points and points["tick"].str.contains("\n").any()
        with self._canvas(len(panels), legend, below=0.5 + 0.15 * tall) as (plots, files):
            for plot, (title, panel) in zip(plots, panels, strict=True):
                for (model, dash), line in panel.groupby(["model", "dash"], sort=False):
                    mean = line.groupby("x")["y"].mean()
                    dashed: dict[str, Any] = {"ls": dashes[dash]} if dash else {}
                    style = styles[str(model)] | dashed
                    every = math.ceil(len(mean) / _MOST_MARKERS)
                    values = mean.where(mean > 0) if y.log else mean
                    plot.plot(_placed(mean.index, x), values, markevery=every, **style)
                _label(plot, x, y)
                plot.set_title(_short(str(title), 48))
                if "tick" in panel:
                    ticks = panel.groupby("x")["tick"].first()
                    widest = max(len(part) for tick in ticks for part in tick.split("\n"))
                    if len(ticks) > _ALL_TICKS:
                        ticks = ticks.iloc[:: math.ceil(len(ticks) * (widest + 1) / 52)]
                    plot.set_xticks(ticks.index, ticks.tolist(), fontsize=8)
                _mark(plot, x, marks or {})
        return files

    def dots(self, points: pd.DataFrame, x: Axis, y: Axis) -> dict[str, bytes]:
        """Plots a marker at each row's `x` and `y`. A `line` column is drawn as steps."""
        styles = self._styles(points["model"].unique())
        with self._canvas(1, styles) as ([plot], files):
            for model, own in points.groupby("model", sort=False):
                style = styles[str(model)]
                if "line" in own:
                    plot.step(own["x"], own["line"], where="post", color=style["color"], lw=1.2)
                    own = own.iloc[:: math.ceil(len(own) / 200)]
                faint: dict[str, Any] = {"ms": 3, "alpha": 0.6, "mew": 0.5} if len(own) > 20 else {}
                plot.plot(own["x"], own["y"], **_unjoined(style) | faint)
            _label(plot, x, y)
        return files

    def ranks(self, ranks: pd.DataFrame) -> dict[str, bytes]:
        """Plots ranks [models, protocols] as lines. Models must be in the first column's order."""
        with self._rows(list(ranks.index), right=0.35) as (plot, files):
            for model, style in self._styles(ranks.index).items():
                plot.plot(range(ranks.shape[1]), ranks.loc[model], **style)
            plot.set_xticks(range(ranks.shape[1]), list(ranks.columns))
            plot.set_xlabel("protocol")
            for rank in range(1, len(ranks) + 1):
                plot.text(1.02, rank, str(rank), va="center", transform=plot.get_yaxis_transform())
        return files

    def strips(self, values: Mapping[str, Sequence[float]], x: Axis) -> dict[str, bytes]:
        """Plots a row for each model, with a marker at each of its values."""
        styles = self._styles(values)
        with self._rows(list(values)) as (plot, files):
            for row, (model, own) in enumerate(values.items(), 1):
                plot.plot(own, [row] * len(own), **_unjoined(styles[model]), alpha=0.75)
            plot.set_xlabel(x.label)
            plot.locator_params("x", nbins=4)
            plot.grid(axis="y", color="#e6e6e6", lw=0.6)
        return files

    @contextmanager
    def _rows(
        self, models: list[str], right: float = _RIGHT
    ) -> Iterator[tuple[Axes, dict[str, bytes]]]:
        names = [_short(model, 20) for model in models]
        left, height = 0.2 + _LETTER * max(map(len, names)), max(0.9, 0.24 * len(names))
        with self._canvas(1, {}, left, right, height) as ([plot], files):
            yield plot, files
            plot.set_yticks(range(1, len(names) + 1), names)
            plot.set_ylim(len(names) + 0.5, 0.5)

    def _styles(self, models: Collection[str]) -> dict[str, dict[str, Any]]:
        styles = {model: look for model, look in self._looks.items() if model in models}
        others = zip((each for each in models if each not in styles), cycle(_DASHES))
        return styles | {name: {"color": "black", "lw": 1.2, "ls": dash} for name, dash in others}

    @contextmanager
    def _canvas(
        self,
        panels: int,
        legend: Mapping[str, dict[str, Any]],
        left: float = _LEFT,
        right: float = _RIGHT,
        height: float = _PLOT_HEIGHT,
        below: float = 0.5,
    ) -> Iterator[tuple[list[Axes], dict[str, bytes]]]:
        """Yields the panels' axes, and a dict that receives the files when the block ends."""
        across, labels = min(_PANELS_ACROSS, panels), [_short(name) for name in legend]
        width, panel = across * _WIDTH, 0.3 + height + below
        columns = max(1, int(width / (0.55 + _LETTER * max(map(len, labels), default=0))))
        foot = _LINE * math.ceil(len(labels) / columns) + 0.1 * bool(labels)
        total, files = panel * math.ceil(panels / across) + foot, dict[str, bytes]()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # of glyphs
            canvas, plots = Canvas((width, total)), list[Axes]()
            for place in range(panels):
                row, column = divmod(place, across)
                x, y = column * _WIDTH + left, total - (row + 1) * panel + below
                box = (x / width, y / total, (_WIDTH - left - right) / width, height / total)
                plots.append(canvas.add_axes(box, sharey=next(iter(plots), None)))
            yield plots, files
            if labels:
                handles = [Line2D([], [], **style) for style in legend.values()]
                canvas.legend(
                    handles, labels, loc="lower center", ncols=columns, frameon=False,
                    borderaxespad=0.1, columnspacing=1, handletextpad=0.4, labelspacing=0.35,
                )  # fmt: skip
            for kind in self._formats:
                undated = {"Date": None} if kind == "svg" else {"CreationDate": None}
                canvas.savefig(file := io.BytesIO(), format=kind, metadata=undated)
                files[kind] = file.getvalue()


def _unjoined(style: dict[str, Any]) -> dict[str, Any]:
    return {"marker": "x", **style, "ls": "", "ms": 5.5}


def _short(name: str, most: int = _LONGEST_NAME) -> str:
    name = "".join(letter for letter in " ".join(name.split()) if letter.isprintable())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def _placed(values: Any, axis: Axis) -> Any:
    return values / 86_400 if axis.dated else values  # matplotlib counts days since 1970


def _label(plot: Axes, x: Axis, y: Axis) -> None:
    plot.set(xlabel=x.label, ylabel=y.label)
    plot.set(**{f"{name}scale": "log" for name, axis in (("x", x), ("y", y)) if axis.log})
    plot.minorticks_off()
    plot.grid(axis="y", color="#e6e6e6", lw=0.6)
    for drawn, axis in ((plot.xaxis, x), (plot.yaxis, y)):
        low, high = drawn.get_view_interval()
        if axis.dated:
            drawn.set_major_locator(locator := dates.AutoDateLocator("UTC", 2, 5))
            drawn.set_major_formatter(dates.ConciseDateFormatter(locator, "UTC", show_offset=False))
            continue
        if axis.log and high > 10 * low:
            subs = (1,) if high > 300 * low else (1, 3)
            drawn.set_major_locator(ticker.LogLocator(subs=subs, numticks=7))
        else:
            drawn.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=axis.whole))
        if axis.log or max(abs(low), abs(high)) < 1e6:
            drawn.set_major_formatter("{x:g}")


def _mark(plot: Axes, x: Axis, marks: Mapping[str, float]) -> None:
    """Draws labelled vertical lines. The labels alternate in height, so as not to overlap."""
    for turn, (name, place) in enumerate(sorted(marks.items(), key=lambda mark: mark[1])):
        plot.axvline(place := _placed(place, x), color="#555555", lw=0.8, ls=":", zorder=0)
        plot.update_datalim([(place, 0)], updatey=False)
        plot.autoscale_view()
        above = (place, 1.01 + 0.06 * (turn % 2))
        plot.annotate(
            name, above, xycoords=("data", "axes fraction"), ha="center", va="bottom", fontsize=8
        )
