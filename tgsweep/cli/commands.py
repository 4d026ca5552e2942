"""The subcommands. Their docstrings are the help text, and lazy imports keep `--help` quick."""

import re
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, cast

import typer
from typer import Argument, Option

import tgsweep

if TYPE_CHECKING:
    from tgsweep.sweep.progress import Listener

app = typer.Typer(
    help="Fast, leak-free sweeps for link prediction on temporal graphs.\n\n"
    "Start with `tgsweep launch grid`. Exit status: 0 done, 1 some trials failed, 2 bad input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Folder = Annotated[Path, Argument(metavar="DIR", help="A sweep folder.")]
Address = Annotated[
    str | None,
    Option(
        metavar="RAY",
        help="A Ray head as host:port, its job server as http://host:8265, a file for `ray up` "
        "such as cluster.yaml, `slurm` or `local`. By default RAY_ADDRESS, else the cluster that "
        "this machine is a node of, else an embedded one.",
    ),
]
ColumnOption = Annotated[str | None, Option(metavar="C", help="A name, or a position from 0.")]
TimeFormat = Annotated[str | None, Option(metavar="PATTERN", help="As in %d/%m/%Y.")]
Tracking = Annotated[bool, Option(help="Copy the trials to MLflow.")]


@app.command()
def launch(
    config: Annotated[
        str, Argument(metavar="CONFIG", help="A YAML file, or a bundled config such as `grid`.")
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The sweep folder; sweeps/<config name>.")
    ] = None,
    data: Annotated[
        list[str] | None,
        Option(
            metavar="FILE", help="A path, glob or known name, in place of the config's datasets."
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="As in models.tgn.params.epochs=30."),
    ] = None,
    address: Address = None,
    mlflow: Tracking = True,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the config and data, and count the trials.")
    ] = False,
    estimate: Annotated[
        bool, Option("--estimate", help="A dry run that also times a few steps of each model.")
    ] = False,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="For --estimate: where training stops.")
    ] = None,
) -> None:
    """Train, select on validation, test the winners and compare them."""
    if epochs and not estimate:
        raise typer.BadParameter("it is for --estimate; see --set", param_hint="--epochs")
    given: dict[str, Any] = {"data": data or (), "overrides": overrides or ()}
    if not (dry_run or estimate):
        given |= {"out": out, "address": address, "mlflow": mlflow}
        _run(lambda listener: tgsweep.launch(config, **given, listener=listener))
    from tgsweep.cli.console import console
    from tgsweep.cli.preview import print_estimate, print_plan

    with _reporting_bad_input():
        print_plan(tgsweep.plan(config, **given))
        if estimate:
            with console.status("") as status:
                given["on_timing"] = lambda what: status.update(
                    console.render_str(f"Timing {what}")
                )
                found = tgsweep.estimate(config, **given, epochs=epochs)
            print_estimate(found, epochs)


@app.command()
def resume(folder: Folder, address: Address = None, mlflow: Tracking = True) -> None:
    """Finish a stopped sweep, and try its failed trials again."""
    _run(lambda listener: tgsweep.resume(folder, address=address, mlflow=mlflow, listener=listener))


@app.command()
def status(folder: Folder) -> None:
    """Show how far a sweep is and why trials failed, also while it runs."""
    from tgsweep.cli.summary import print_status

    with _reporting_bad_input():
        print_status(tgsweep.status(folder))


@app.command()
def report(
    folder: Folder,
    ties: Annotated[str | None, Option(help="expected, mean, optimistic or pessimistic.")] = None,
    metric: Annotated[str | None, Option(help="mrr, hits@1, hits@3, hits@10, auroc or ap.")] = None,
    pdf: Annotated[bool, Option("--pdf", help="Write the figures as PDF too.")] = False,
) -> None:
    """Rebuild report.html, the tables and the figures, also for an unfinished sweep."""
    from tgsweep.cli.console import say

    with _reporting_bad_input():
        try:
            sweep = tgsweep.report(folder, ties=cast(Any, ties), metric=cast(Any, metric), pdf=pdf)
        except OSError as error:
            raise tgsweep.InputError(error.strerror) from error
    say(str(sweep.contents.folder.shown_path / "report.html"))


@app.command()
def inspect(
    file: Annotated[str, Argument(metavar="FILE", help="A path, glob or known name.")],
    src: ColumnOption = None,
    dst: ColumnOption = None,
    time: ColumnOption = None,
    rel: ColumnOption = None,
    bipartite: Annotated[bool | None, Option("--bipartite/--no-bipartite")] = None,
    undirected: Annotated[bool | None, Option("--undirected/--directed")] = None,
    time_format: TimeFormat = None,
    first_year: Annotated[
        int | None, Option(metavar="YEAR", help="The earliest that two digits may stand for.")
    ] = None,
    skip_incomplete: Annotated[
        bool, Option("--skip-incomplete", help="Leave out rows that lack an id or a time.")
    ] = False,
    feature: Annotated[
        list[str] | None, Option(metavar="C", help="An edge feature; may be repeated.")
    ] = None,
    node_features: Annotated[list[str] | None, Option(metavar="FILE")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how a dataset is read, and what it holds."""
    import json

    from tgsweep.cli.preview import print_inspection

    def place(column: str) -> int | str:
        return int(column) if column.isdecimal() else column

    roles = {"src": src, "dst": dst, "time": time, "rel": rel}
    options = {
        "columns": {role: place(each) for role, each in roles.items() if each is not None} or None,
        "bipartite": bipartite,
        "undirected": undirected,
        "time_format": time_format,
        "first_year": first_year,
        "skip_incomplete": skip_incomplete or None,
        "features": list(map(place, feature)) if feature else None,
        "node_features": node_features or None,
    }
    given = {key: value for key, value in options.items() if value is not None}
    with _reporting_bad_input():
        try:
            found = tgsweep.inspect(file, **given)
        except tgsweep.InputError as error:
            raise tgsweep.InputError(_with_options(str(error))) from error
    if as_json:
        typer.echo(json.dumps(found.as_json(), indent=1))
    else:
        print_inspection(replace(found, cautions=list(map(_with_options, found.cautions))))


@app.command()
def check(
    model: Annotated[str, Argument(metavar="MODEL", help="A name, or file.py:Class.")],
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="One of its parameters.")
    ] = None,
) -> None:
    """Test a model for leaks, batch independence, state and seeds. Exit status 1 if it fails."""
    from tgsweep.cli.preview import print_check
    from tgsweep.sweep.config.loading import parse_override

    with _reporting_bad_input():
        params = dict(map(parse_override, overrides or ()))
        results = tgsweep.check(model, params, on_finding=print_check)
    raise typer.Exit(int((results["verdict"] != "passed").any()))


@app.command()
def predict(
    folder: Folder,
    sources: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]...", help="Ids; by default all.")
    ] = None,
    k: Annotated[int, Option("--top", "-k", help="Partners for each source.")] = 10,
    model: Annotated[str | None, Option(help="By default the best on validation.")] = None,
    dataset: Annotated[str | None, Option(help="Needed if there are several.")] = None,
    seed: Annotated[int | None, Option(help="By default the best on validation.")] = None,
    rel: Annotated[str | None, Option(help="The relation, if there are several.")] = None,
    after: Annotated[
        str | None, Option(metavar="FILE", help="Newer events, laid out as the dataset's.")
    ] = None,
    time: Annotated[str | None, Option(help="By default just after the last event.")] = None,
    time_format: TimeFormat = None,
    only_new: Annotated[bool, Option("--new", help="Leave out earlier partners.")] = False,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Write CSV; - for standard output.")
    ] = None,
) -> None:
    """Give the likeliest next partners of some sources, from the selected model."""
    from tgsweep.cli.console import say
    from tgsweep.cli.preview import print_partners
    from tgsweep.reduce.tables import as_csv

    with _reporting_bad_input():
        table = tgsweep.predict(
            folder, sources or None, k=k, model=model, dataset=dataset, seed=seed, relation=rel,
            after=after, time=time, time_format=time_format, only_new=only_new,
        )  # fmt: skip
        if out is None:
            print_partners(table)
            return
        if out == "-" and sys.stdout.isatty():
            say(as_csv(table).decode().rstrip())
            return
        try:
            write = sys.stdout.buffer.write if out == "-" else Path(out).write_bytes
            write(as_csv(table))
        except OSError as error:
            raise tgsweep.InputError(f"cannot write {out}: {error.strerror}") from error


@app.command("list")
def list_(
    what: Annotated[
        str | None,
        Argument(help="models, datasets, probes or configs; or a model, for its parameters."),
    ] = None,
) -> None:
    """Show all that a config can name."""
    from tgsweep.api.listing import KINDS
    from tgsweep.cli.console import say
    from tgsweep.cli.preview import print_frame

    with _reporting_bad_input():
        for kind in [what] if what else KINDS:
            table = tgsweep.available(kind)
            say(f"\n{kind}", "bold")
            print_frame(table, names=3)
    if what in (None, "models"):
        say("\n`tgsweep list MODEL` gives a model's defaults and search space.")


def _with_options(message: str) -> str:
    """Follows each setting that a message advises with the options of `inspect` that give it."""

    def options(setting: re.Match[str]) -> str:
        key, value = setting.groups()
        pairs = re.findall(r"(\w+): ([\w.]+)", value) if key == "columns" else [(key, value)]
        words = [
            word
            for name, given in pairs
            for word in (f"--{name.replace('_', '-')}", *[given.strip('"')] * (given != "true"))
        ]
        return f"{setting[0]} (here: {shlex.join(words)})"

    keys = "columns|bipartite|time_format|first_year|skip_incomplete"
    return re.sub(rf"`({keys}): ([^`]+)`", options, message)


def _run(start: Callable[["Listener"], "tgsweep.Sweep"]) -> NoReturn:
    """Runs a sweep with live progress, prints its results, and exits."""
    from tgsweep.cli.console import say
    from tgsweep.cli.live import LiveDisplay

    display = LiveDisplay()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with _reporting_bad_input(), display:
            sweep = start(display)
    except (KeyboardInterrupt, SystemExit, OSError, tgsweep.ClusterError) as stop:
        cause, code = "", 130 if isinstance(stop, KeyboardInterrupt) else 143
        if isinstance(stop, Exception):
            cause, code = f": {getattr(stop, 'strerror', None) or stop}", 1
        command = display.folder.resume_command if display.folder else "the same command"
        say(f"Stopped{cause}. Finished trials are kept; continue with: {command}", error=True)
        raise typer.Exit(code) from stop

    from tgsweep.cli.leaderboard import print_leaderboards
    from tgsweep.cli.summary import print_failures

    print_failures(sweep.contents)
    print_leaderboards(sweep.contents, sweep.tables, sweep.tracked)
    raise typer.Exit(1 if sweep.failed else 0)


@contextmanager
def _reporting_bad_input() -> Iterator[None]:
    try:
        yield
    except tgsweep.InputError as error:
        from tgsweep.cli.console import say

        say(f"Error: {error}", error=True)
        raise typer.Exit(2) from error
