"""What a cell's search proposes, prunes and selects, on objectives that need no training."""

import math
import random
from statistics import fmean
from types import SimpleNamespace

import pytest

from tgsweep.settings import digest
from tgsweep.store.schema import Cell, DatasetEntry
from tgsweep.sweep.config.loading import load_config
from tgsweep.sweep.progress import Progress
from tgsweep.sweep.search.cell_search import CellSearch

RANGES = {"lr": {"low": 1e-5, "high": 1e-1, "log": True}, "dropout": {"low": 0, "high": 0.5}}


def peak(params, seed, epoch, best=(-3.5, 0.1)):
    """A learning curve that rises to a smooth peak, with noise for each seed."""
    merit = -((math.log10(params["lr"]) - best[0]) ** 2) / 4 - (params["dropout"] - best[1]) ** 2
    noise = random.Random(digest([params["lr"], params["dropout"], seed])).gauss(0, 0.03)
    return merit + noise - 1 / (epoch or params["epochs"])


def rate(params, seed, epoch):
    return params["lr"]


def searched(search, objective=peak, params=RANGES, seeds=3, cell=None):
    """Runs a search, and returns its cell, its jobs and the cells that it saved."""
    content = {"models": [{"name": "tgn", "params": {"epochs": 20, **params}}], "search": search}
    config = load_config({"datasets": {"generator": "conversations"}, "seeds": seeds, **content})[1]
    dataset = DatasetEntry.model_construct(name=config.datasets[0].name, checksum="")
    planned = config.search.configurations(config.models[0])
    cell = cell or Cell(
        key="",
        dataset=dataset,
        model="tgn",
        seeds=config.seeds,
        planned=planned,
        protocols=[],
        validation={},
    )
    values, jobs, saved = {}, [], []
    folder = SimpleNamespace(save_cell=lambda cell: saved.append(cell.model_copy(deep=True)))
    results = SimpleNamespace(value=lambda trial, epoch=None: values.get((trial, epoch)))
    for stage in CellSearch(cell, config, folder, results, Progress(0, 0)).stages:
        jobs.append(stage)
        for job in stage:
            values[job.spec.id, job.epochs] = objective(job.spec.params, job.spec.seed, job.epochs)
    training = [job for stage in jobs[: -1 if cell.selected is not None else None] for job in stage]
    return SimpleNamespace(cell=cell, jobs=training, saved=saved)


def points(search):
    return [each.params for each in search.cell.configurations]


def stops(search):
    return {each.params["lr"]: each.pruned_at for each in search.cell.configurations}


def test_tpe_draws_only_its_first_four_configurations_at_random():
    usual, other = points(searched("tpe", seeds=1)), points(searched("tpe", rate, seeds=1))

    assert usual[:4] == other[:4]
    assert all(usual[start : start + 4] != other[start : start + 4] for start in (4, 8, 12, 16))


def test_tpe_finds_better_configurations_than_a_random_search():
    def merit(sampler, seed):
        cell = searched({"sampler": sampler, "seed": seed}, seeds=1).cell
        return fmean(peak(cell.selected_params, seed, 10**9) for seed in range(200))

    tpe, drawn = (fmean(merit(each, seed) for seed in range(8)) for each in ("tpe", "random"))

    assert tpe > drawn


@pytest.mark.parametrize("pruner", [None, "median", "halving"])
def test_more_seeds_reuse_every_trial_of_tpe_and_all_count_in_the_selection(pruner):
    one, three, five = (searched({"sampler": "tpe", "pruner": pruner}, seeds=n) for n in (1, 3, 5))

    assert points(one) == points(three) == points(five)
    assert {job.spec.id for job in three.jobs} < {job.spec.id for job in five.jobs}
    means = {
        place: fmean(peak(each.params, seed, 20) for seed in range(5))
        for place, each in enumerate(five.cell.configurations)
        if not each.pruned_at
    }
    assert five.cell.selected == max(means, key=means.get)


def test_the_seed_that_guides_tpe_does_not_select_alone():
    search = searched("tpe", lambda params, seed, _: params["lr"] * (-1 if seed else 1))

    assert search.cell.selected_params["lr"] == min(stops(search))


@pytest.mark.parametrize("pruner", [None, "median", "halving"])
def test_a_configuration_that_fails_with_a_later_seed_cannot_win(pruner):
    def fragile(params, seed, epoch):
        return None if seed == 2 and params["lr"] > 1e-3 else params["lr"]

    search = searched({"sampler": "tpe", "pruner": pruner}, fragile)

    assert search.cell.selected_params["lr"] == max(lr for lr in stops(search) if lr <= 1e-3)
    assert searched({"sampler": "tpe", "pruner": pruner}, lambda *_: None).cell.selected is None


@pytest.mark.parametrize("order", range(4))
def test_halving_keeps_the_same_configurations_in_any_order(order):
    rates = sorted(range(1, 10), reverse=order == 1)
    if order > 1:
        random.Random(order).shuffle(rates)

    search = searched({"pruner": "halving"}, rate, {"lr": rates})

    assert stops(search) == dict.fromkeys(range(1, 7), 3) | {7: 9, 8: 9, 9: None}
    assert len(search.jobs) == 3 * (9 + 3 + 1)


def test_halving_keeps_ties_and_spares_what_has_no_epochs_to_save():
    def capped(params, seed, epoch):
        return min(params["lr"], 2)

    tied = searched({"pruner": "halving"}, capped, {"lr": [3, 1, 2]})
    short = searched({"pruner": "halving"}, rate, {"lr": [3, 1, 2], "epochs": 3})

    assert (stops(tied), tied.cell.selected) == ({1: 3, 2: None, 3: None}, 0)
    assert [job.epochs for job in short.jobs] == [None] * 9


def test_median_stops_what_falls_behind_the_finished():
    settings = {"pruner": "median", "round": 3, "first_rung": 10}

    search = searched(settings, rate, {"lr": [0.5, 0.6, 0.4, 0.3, 0.9, 0.55]})

    assert ([lr for lr, at in stops(search).items() if at], search.cell.selected) == ([0.3], 4)


@pytest.mark.parametrize("pruner", [None, "median", "halving"])
def test_a_resumed_search_retraces_itself_and_rewrites_nothing(pruner):
    first = searched({"sampler": "tpe", "pruner": pruner})

    again = searched({"sampler": "tpe", "pruner": pruner}, cell=first.saved[-1])

    assert (again.jobs, again.cell, again.saved) == (first.jobs, first.cell, [])
