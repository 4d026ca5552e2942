"""The progress of long evaluations, which workers leave in Ray's key-value store for the driver.

A CPU worker takes no call while it runs a job, so it cannot be asked.
"""

import json
from concurrent.futures import Future, wait

import ray
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from tgsweep.evaluation.progress import Reached, ReplayProgress
from tgsweep.trial.spec import Job, Outcome

_SECONDS_BETWEEN_REPORTS = 2.0
_NAMESPACE = b"tgsweep"


def report_until_done(job: Job, progress: ReplayProgress, outcome: Future[Outcome]) -> Outcome:
    store, reported = internal_kv_get_gcs_client(), False
    while not wait([outcome], _SECONDS_BETWEEN_REPORTS).done:
        if (reached := progress.read()) or reported:
            store.internal_kv_put(_key(job), json.dumps(reached).encode(), True, _NAMESPACE)
            reported = True
    if reported:
        store.internal_kv_del(_key(job), False, _NAMESPACE)
    return outcome.result()


def reports(jobs: list[Job]) -> list[tuple[Job, Reached]]:
    """What those of the running jobs that are in a long evaluation have reached."""
    stored = internal_kv_get_gcs_client().internal_kv_multi_get(list(map(_key, jobs)), _NAMESPACE)
    found = ((job, json.loads(stored.get(_key(job), "null"))) for job in jobs)
    return [(job, Reached(*reached)) for job, reached in found if reached]


def _key(job: Job) -> bytes:
    return f"{ray.get_runtime_context().get_job_id()}/{job.spec.id}".encode()
