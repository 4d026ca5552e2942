"""The output of the commands that run no sweep, such as `inspect`, `check` and `predict`."""

from datetime import timedelta
from numbers import Integral
from typing import TYPE_CHECKING, Any

from tgsweep.api.preview import Plan
from tgsweep.cli.console import console, say
from tgsweep.cli.summary import plain_table
from tgsweep.data.inspection import Inspection

if TYPE_CHECKING:
    import pandas as pd

    from tgsweep.checks.contract import CheckResult
    from tgsweep.sweep.estimating import Estimate


def print_frame(frame: "pd.DataFrame", names: int) -> None:
    def formatted(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, Integral):
            return f"{value:,}"
        return f"{value:.5g}" if isinstance(value, float) else value

    table = plain_table(*frame.columns, names=names)
    for row in frame.to_dict("records"):
        table.add_row(*map(formatted, row.values()))
    console.print(table)


def print_plan(plan: Plan) -> None:
    for line in plan.datasets:
        say(line)
    for frame, names in ((plan.models, 2), (plan.probes, 1)):
        if len(frame):
            say("")
            print_frame(frame, names)
    say(f"\n{plan.trials:,} trials in all")


def print_estimate(estimate: "Estimate", epochs: int | None) -> None:
    table = estimate.table
    say("")
    print_frame(table.drop(columns="seconds").assign(work=table["seconds"].map(_duration)), 2)
    workers = " and ".join(f"{count} x {device}" for device, count in estimate.workers.items())
    stopping = f"after {epochs} epochs at most" if epochs else "only after all their epochs"
    say(
        f"\nAbout {_duration(estimate.seconds)} here ({workers}), for "
        f"{_duration(table['seconds'].sum())} of work, if trials stop {stopping}."
    )


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{float(f'{seconds / size:.2g}'):,.15g} {unit}"
    return f"{max(0.1, float(f'{seconds:.2g}')):g} s"


def print_inspection(found: Inspection) -> None:
    say(f"{found.name} is read as {'; '.join(found.read_as)}.\n")
    earliest = plain_table(*found.earliest[0], names=4)
    for event in found.earliest:
        earliest.add_row(*event.values())
    console.print(earliest, "", sep="\n")

    kind = "bipartite" if found.bipartite else "undirected" if found.undirected else "directed"
    unseen = found.listed_nodes - found.nodes
    span = timedelta(seconds=round(found.span)) if found.dated else f"{found.span:,.15g} units"
    facts = {
        "nodes": f"{found.nodes:,} ({found.sources:,} sources, {found.destinations:,} destinations"
        + f", and {unseen:,} more in no event" * bool(unseen)
        + f"), {kind}",
        "relations": f"{found.relations:,}" * (found.relations > 1),
        "events": f"{found.events:,}",
        "unique pairs": f"{found.unique_pairs:,}",
        "timestamps": f"{found.timestamps:,}",
        "span": f"{found.first_time} to {found.last_time}{' UTC' * found.dated} ({span})",
        "duplicates": f"{found.duplicates:,}",
        "self-loops": f"{found.self_loops:,}",
        "features": f"{found.edge_features} per event, {found.node_features} per node",
        "observation ratio": f"{found.observation_ratio:.4g}",
        "split": ", ".join(f"{size:,} {name}" for name, size in found.splits.items())
        + " queries" * (bool(found.splits) and sum(found.splits.values()) != found.events),
        "checksum": found.checksum,
    }
    for name, value in facts.items():
        if value:
            say(f"{name:<19}{value}")
    periods = plain_table("from", "events", "nodes", "pairs", "density", "new pairs")
    for start, *counts, density, share in found.over_time:
        periods.add_row(start, *(f"{each:,}" for each in counts), f"{density:.3g}", f"{share:.1%}")
    console.print("", periods, sep="\n")
    for caution in found.cautions:
        say(f"{caution}.", "yellow")


def print_check(result: "CheckResult") -> None:
    failed = result.verdict == "failed"
    verdict = result.verdict.upper() if failed else result.verdict
    say(f"{verdict:<8}{result.check:<12}{result.detail}", "red" if failed else None)


def print_partners(table: "pd.DataFrame") -> None:
    about = table.attrs
    seed = "" if about["seed"] is None else f" (seed {about['seed']})"
    say(f"{about['model']}{seed} on {about['dataset']}, for {about['time']}", "bold")
    print_frame(table, names=list(table.columns).index("dst") + 1)
    if table["tied"].any():
        say("Tied candidates are listed by id, so their order means nothing.")
