"""Prints the trial counts and failures of a sweep folder."""

from collections import Counter, defaultdict
from datetime import timedelta

from rich import box
from rich.table import Table

from tgsweep.cli.console import console, say
from tgsweep.errors import listed
from tgsweep.store.contents import Contents
from tgsweep.store.damage import damaged_files, missing_files

_CAUSES_SHOWN = 5


def plain_table(*headers: str, names: int = 1) -> Table:
    """An empty table whose first `names` columns hold text, and the rest numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for place, header in enumerate(headers):
        table.add_column(header, justify="left" if place < names else "right", overflow="fold")
    return table


def print_status(contents: Contents) -> None:
    if remote_job := contents.folder.remote_job():
        say(f"{contents.manifest.name} is on the cluster, as job {remote_job.job}.")
        say(f"Follow it and bring it back with: {contents.folder.resume_command}")
        return
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for cell in contents.cells:
        counts[cell.heading, cell.model]["pending"] += cell.unproposed
    for trial in contents.trials:
        counts[trial.cell.heading, trial.cell.model][trial.state] += 1
    total = sum(counts.values(), Counter[str]())
    states = ("done", *["pruned"] * bool(total["pruned"]), "failed", "pending")
    table = plain_table("dataset", "model", *states, names=2)
    for names, count in counts.items():
        table.add_row(*names, *(f"{count[state]:,}" for state in states))
    unfinished = total["pending"] or not contents.folder.has_tables()
    stage = "running" if contents.folder.is_locked() else "stopped" if unfinished else "finished"
    say(f"{contents.manifest.name} is {stage}: " + ", ".join(f"{total[s]:,} {s}" for s in states))
    if stage == "running" and (left := contents.folder.seconds_left()):
        say(f"About {timedelta(seconds=round(left))} left")
    console.print(table)
    if stage == "stopped" and not total["failed"]:
        say(f"Continue with: {contents.folder.resume_command}")
    print_outdated(contents)
    print_failures(contents)
    if stage != "running":
        _print_damage(contents)


def _print_damage(contents: Contents) -> None:
    folder, groups = contents.folder, defaultdict[tuple[str, str], list[str]](list)
    for problem, names in ("Damaged", damaged_files(folder)), ("Missing", missing_files(contents)):
        for name in names:
            groups[problem, name.partition("/")[0]].append(name)
    for (problem, _), group in groups.items():
        say(f"{problem}: {listed(group)}; {folder.remedy(group[0])}", "red")


def print_outdated(contents: Contents) -> None:
    for line in contents.outdated:
        say(line, "yellow")


def print_failures(contents: Contents) -> None:
    causes = contents.failures()
    for cause, trials in causes[:_CAUSES_SHOWN]:
        models = ", ".join(dict.fromkeys(trial.cell.model for trial in trials))
        say(f"{len(trials)} failed ({models}): {cause}", "red")
        say(f"  traceback: {contents.folder.shown_path / 'trials' / trials[0].id}.json")
    if causes:
        say("A configuration with a failed seed is neither selected nor reported.")
        say(f"Try them again with: {contents.folder.resume_command}")
