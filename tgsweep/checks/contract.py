"""The checks that `tgsweep check` runs, through the real training loop and evaluator.

A check's function name is public, and its docstring is printed when it passes.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from tgsweep.checks import harness
from tgsweep.checks.harness import TEST_TIMES, ModelUnderTest, dataset, some_queries, stream
from tgsweep.checks.recording import record
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.errors import CaptureError
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.replay import observe_split
from tgsweep.evaluation.steps import MakePass, eager_pass, revealed_span, run_to_end
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.models.base import Model
from tgsweep.models.plugins.registry import entry_of
from tgsweep.models.plugins.user_models import describe
from tgsweep.training.capture import CapturedPasses
from tgsweep.training.loop import train
from tgsweep.trial.run import build_model

CHANGED_AT = 36
_ROUNDING = 1e-5  # where sums are taken in another order
_UNIX_TIME = 2810 * 604_800_000  # whole weeks, in seconds and in milliseconds
_ONLY_PAST = "Read events through the methods of `past` alone, never through its private fields."
_BATCH_NORM = ("running_mean", "running_var", "num_batches_tracked")


class CheckFailedError(Exception):
    """A model failed a check. The message gives the symptom and the usual fix."""


class CheckResult(NamedTuple):
    """The verdict of one check. `detail` says what passed, or why the check did not."""

    check: str
    verdict: Literal["passed", "failed", "skipped"]
    detail: str


def require(holds: object, explanation: str) -> None:
    if not holds:
        raise CheckFailedError(explanation)


def runs(tested: ModelUnderTest) -> None:
    """It trains, and gives finite scores against sampled negatives and against all nodes."""
    tested.scores_by_time(stream())


def future(tested: ModelUnderTest) -> None:
    """An event affects only later scores."""
    # State is updated after every timestamp, so that no lag could hide a leak.
    streams = (stream(), harness.rewired(CHANGED_AT))
    replays: dict[int | None, float] = {1: 0.0}
    if entry_of(tested.spec.model).load().versioned:  # later events change the order of its sums
        replays[None] = _ROUNDING
    for window, slack in replays.items():
        real, fake = (tested.scores_by_time(rows, window=window) for rows in streams)
        for time in range(TEST_TIMES[0], CHANGED_AT + 1):
            require(
                tested.agree(real[time], fake[time], slack),
                f"It peeks: changing the events from time {CHANGED_AT} on moved its scores for "
                f"time {time} by up to {np.abs(real[time] - fake[time]).max():.3g}. {_ONLY_PAST}",
            )
    first, second = (
        _score(model.train(), *some_queries(shard, until=CHANGED_AT + 1))
        for model, shard in map(tested.before_test, streams)
    )
    require(
        tested.agree(first, second),
        f"It peeks while it trains: later events moved its scores. {_ONLY_PAST}",
    )


def crowd(tested: ModelUnderTest) -> None:
    """The number of events at a time affects only later scores."""
    rows, more = stream(), stream(seed=1)
    real = tested.scores_by_time(rows)
    for time in (35, 36, 37):
        more["time"][:] = time
        fake = tested.scores_by_time({key: np.r_[rows[key], more[key][:70]] for key in rows})
        require(
            all(tested.agree(real[t], fake[t], _ROUNDING) for t in TEST_TIMES if t <= time),
            f"More events at time {time} moved scores for that time or before. {_ONLY_PAST}",
        )


def frozen(tested: ModelUnderTest) -> None:
    """Frozen history hides the whole evaluated split."""
    real = tested.scores_by_time(stream(), "frozen")
    fake = tested.scores_by_time(harness.rewired(TEST_TIMES[0]), "frozen")
    require(
        all(tested.agree(real[time], fake[time]) for time in TEST_TIMES),
        f"Under frozen history, the test split's events still moved its scores. {_ONLY_PAST}",
    )


def sealed(tested: ModelUnderTest) -> None:
    """The test split has no effect on training."""
    streams = (stream(), harness.rewired(TEST_TIMES[0]))
    real, fake = (tested.trained_on(dataset(rows)) for rows in streams)
    changed = _changed(harness.state_of(real), harness.state_of(fake))
    require(
        harness.validation_of(real) == harness.validation_of(fake) and not changed,
        "With other test events it trained to other weights or another validation value. Unless "
        f"`seeds` fails too, it reads the test split. {_ONLY_PAST}",
    )


def state(tested: ModelUnderTest) -> None:
    """Scoring changes nothing."""
    fix = "Change state in `observe` alone; the evaluator may ask in any order, and twice."

    def made(untrained: bool) -> tuple[Model, Shard]:
        """Builds the model. An untrained one may show a change that training has saturated."""
        model, shard = tested.before_test(stream())
        if untrained:
            model = build_model(tested.spec, shard)
            model.fit(revealed_span(shard.index, shard.spans["train"]))
        return model, shard

    for untrained, training in ((False, False), (False, True), (True, False)):
        model, shard = made(untrained)
        before = copy.deepcopy(model.train(training).state_dict())
        first = _score(model, *some_queries(shard))
        after_others, second = (_score(model, *some_queries(shard, seed)) for seed in (1, 0))
        changed = _changed(before, model.state_dict())
        changed = [key for key in changed if not (training and key.endswith(_BATCH_NORM))]
        require(not changed, f"`score` changed {', '.join(changed)}. {fix}")
        fresh = _score(made(untrained)[0].train(training), *some_queries(shard, 1))
        require(
            tested.agree(first, second) and tested.agree(after_others, fresh),
            f"Its scores depend on what it was asked before, so `score` keeps something. {fix}",
        )


def batch(tested: ModelUnderTest) -> None:
    """A score does not depend on the other queries or candidates."""
    for features in (0, 9):  # 9 is wider than a small model
        model, shard = tested.before_test(stream(features=features))
        past, queries = some_queries(shard)
        with torch.no_grad():
            together = model.score(past, queries)
            for row, score in enumerate(together[:, 0].tolist()):
                rows = slice(row, row + 1)
                src, rel, time = queries.src[rows], queries.rel[rows], queries.time[rows]
                single = Queries(src, rel, time, queries.candidates[rows, :1])
                alone = model.score(past.select(rows), single)
                require(
                    tested.agree(score, alone.item(), _ROUNDING),
                    f"A pair scored {score:.6g} in a batch and {alone.item():.6g} alone. Look for "
                    "a mean, maximum, softmax or random draw across queries or candidates: later "
                    "queries know the future, and the candidates differ by protocol.",
                )


def seeds(tested: ModelUnderTest) -> None:
    """A seed gives the same result again, and another seed differs only if it says so."""
    config, data = entry_of(tested.spec.model).config, dataset(stream())
    first, other = (tested.predict(data, spec=tested.seeded(seed)).score for seed in (0, 1))
    again = harness.predict(tested.seeded(0), data).score
    require(
        np.array_equal(first, again),
        "One seed gave two results. Draw random numbers with torch, which is seeded for you, and "
        "keep nothing in globals or class attributes.",
    )
    require(
        config.seeded or np.array_equal(first, other),
        "Its results depend on the seed, but it would be run only once. In its Config, set "
        "`seeded: ClassVar[bool] = True`.",
    )


def checkpoint(tested: ModelUnderTest) -> None:
    """Its checkpoint gives back the validation value that selected it."""
    data = dataset(stream())
    selected = harness.validation_of(tested.trained_on(data))
    restored = measure(tested.predict(data, "val"), "ap")
    require(
        tested.agree(restored, selected),
        f"Validation AP was {selected:.4f} in training, and {restored:.4f} from the "
        "checkpoint. Keep all that it learns or observes in parameters and buffers.",
    )


def reset(tested: ModelUnderTest) -> None:
    """`reset` forgets what it has observed."""
    model, shard = tested.before_test(stream())
    scores = []
    for _ in range(2):
        model.reset()
        run_to_end(observe_split(model, shard, shard.spans["train"]))
        scores.append(_score(model, *some_queries(shard)))
        run_to_end(observe_split(model, shard, shard.spans["val"]))
    require(
        tested.agree(scores[0], scores[1]),
        "After `reset`, the same events gave other scores, so an epoch would begin by knowing its "
        "future. Clear there all that `observe` changes.",
    )


def times(tested: ModelUnderTest) -> None:
    """Unix-sized times give the same scores as small ones."""
    real, late = (tested.predict(dataset(stream(), shift)) for shift in (0, _UNIX_TIME))
    require(
        tested.agree(real.rival_scores, late.rival_scores),
        "Adding a constant to all times moved its scores. Subtract times before making them "
        "floats, as `graph.elapsed` does: float32 spaces Unix times 128 s apart.",
    )


def chance(tested: ModelUnderTest) -> None:
    """It is at chance on pure noise."""
    # 400 events a timestamp, each row twice, and each timestamp spans several optimiser steps.
    rows = harness.random_rows(0, events=6000, nodes=150, times=30)
    doubled = {key: np.r_[column, column] for key, column in rows.items()}
    twice = harness.dataset_of(doubled, 150, (16, 20))
    steps = {"batch_size": 100} if "batch_size" in tested.spec.params else {}
    spec = tested.with_params(0, **steps)
    predictions = harness.predict(spec, twice, negatives=Negatives(count=5))
    auroc = measure(predictions, "auroc") or 0
    require(
        abs(auroc - 0.5) <= 0.025,  # 3.5 standard errors
        f"Its AUROC on random events is {auroc:.3f}, which takes knowing the answers. {_ONLY_PAST}",
    )


def capture(tested: ModelUnderTest) -> None:
    """If it says that it is `capturable`, replayed steps equal eager ones."""
    if not entry_of(tested.spec.model).load().capturable:
        return
    shard = Shard.build(dataset(stream()))
    quiet = {"dropout": 0.0} if "dropout" in tested.spec.params else {}
    longer = {"epochs": 4, "lr": 1e-3} if "epochs" in tested.spec.params else {}
    spec = tested.with_params(0, **quiet, **longer)
    eval_set = EvalSet.build(shard, "val", spec.validation.negatives)

    def losses(make_pass: MakePass) -> list[float]:
        work = train(build_model(spec, shard), shard, eval_set, spec.validation, 0, make_pass)
        return [epoch.loss for epoch in run_to_end(work)[0].curve]

    fix = (
        "Change buffers in place and keep no state in Python. Where `past.fixed_shapes` is true, "
        "read no value and let no shape depend on one. Or leave `capturable` out."
    )
    try:
        replayed = losses(CapturedPasses(record))
    except CaptureError as error:
        problem = f"It says `capturable`, but {error}, so it would run eagerly."
        raise CheckFailedError(f"{problem} {fix}") from error
    require(
        tested.agree(replayed, losses(eager_pass), 1e-4),
        f"Replayed as a CUDA graph would be, it trains differently. {fix}",
    )


_IN_ORDER = [runs, future, crowd, frozen, sealed, state, batch]
_IN_ORDER += [seeds, checkpoint, reset, times, chance, capture]
CHECKS: dict[str, Callable[[ModelUnderTest], None]] = {check.__name__: check for check in _IN_ORDER}


def run_checks(tested: ModelUnderTest) -> Iterator[CheckResult]:
    working = True
    for name, check in CHECKS.items():
        if not working:
            yield CheckResult(name, "skipped", "It has to run first.")
            continue
        try:
            check(tested)
            result = CheckResult(name, "passed", check.__doc__ or "")
        except CheckFailedError as failure:
            result = CheckResult(name, "failed", str(failure))
        except Exception as error:  # noqa: BLE001 - a user's model may fail in any way
            result = CheckResult(name, "failed", f"It raised {describe(error)}")
        working = check is not runs or result.verdict == "passed"
        yield result


def _score(model: Model, past: History, queries: Queries) -> Tensor:
    torch.manual_seed(0)  # for dropout
    return model.score(past, queries).detach().clone()


def _changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    def same(first: Any, second: Any) -> bool:
        if not (torch.is_tensor(first) and torch.is_tensor(second)):
            return first == second
        return first.shape == second.shape and torch.allclose(first, second, 0, 0, equal_nan=True)

    keys = before | after
    leaves = {key: (tree_leaves(before.get(key)), tree_leaves(after.get(key))) for key in keys}
    return [key for key, (a, b) in leaves.items() if len(a) != len(b) or not all(map(same, a, b))]
