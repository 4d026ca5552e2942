"""Saving the outcomes of jobs to a sweep folder."""

import time
from dataclasses import replace

from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.probes.catalog import ProbeTask
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import Record
from tgsweep.trial.spec import Job, Outcome


class JobResults:
    """Saves each job's outcome, and tells which jobs need not run again."""

    def __init__(self, folder: SweepFolder) -> None:
        self._folder = folder
        self._values: dict[tuple[str, int | None], float] = {}

    def value(self, trial: str, epoch: int | None = None) -> float | None:
        """A trial's best validation value by `epoch` (None: the end), once that job is done."""
        return self._values.get((trial, epoch))

    def is_done(self, job: Job) -> bool:
        trial, record = job.spec.id, self._folder.record(job.spec.id)
        if not (record and record.reaches(job.epochs)):
            return False
        if not (job.epochs or self._folder.has_checkpoint(trial)):
            return False
        if job.protocols:
            return not self._missing(job, record)
        if record.error:  # from a later job, which is tried again if it is still wanted
            self._folder.save_record(record.model_copy(update={"error": None}))
        self._cache_value(job, record)
        return True

    def ready_to_send(self, job: Job) -> Job:
        """Adds the checkpoint to start from, and drops the protocols that are already stored."""
        if not job.protocols:
            # Without its record, a checkpoint may be past the epoch at which the job must stop.
            paused = self._folder.record(trial := job.spec.id) is not None
            return replace(
                job, checkpoint=self._folder.paused_checkpoint(trial) if paused else None
            )
        missing = self._missing(job, self._trained(job)) or job.protocols
        return replace(job, protocols=missing, checkpoint=self._folder.checkpoint(job.spec.id))

    def seconds_spent(self, job: Job) -> float:
        """The time that a paused training has taken. After a failure, the count starts again."""
        record = None if job.protocols else self._folder.record(job.spec.id)
        if record and record.training_usage and not (record.error or record.reaches(None)):
            return record.training_usage.seconds
        return 0.0

    def save(self, job: Job, outcome: Outcome) -> Record:
        record = self._tested(job, outcome) if job.protocols else self._continued(job, outcome)
        self._folder.save_record(record)
        if record.reaches(None):
            self._folder.drop_paused_checkpoint(job.spec.id)
        if not (job.protocols or outcome.error) and record.reaches(job.epochs):
            self._cache_value(job, record)
        return record

    def _tested(self, job: Job, outcome: Outcome) -> Record:
        trial, record = job.spec.id, self._trained(job)
        for evaluation, predictions in outcome.evaluations:
            self._folder.save_predictions(trial, evaluation.protocol, predictions)
            record.evaluations[evaluation.protocol.key] = evaluation
        for probe_task, measurements in outcome.probe_tasks:
            self._folder.save_predictions(trial, probe_task, measurements)
            record.probe_tasks = sorted({*record.probe_tasks, probe_task.key})
        record.evaluation_usage = outcome.usage or record.evaluation_usage
        record.error = outcome.error
        return record

    def _continued(self, job: Job, outcome: Outcome) -> Record:
        trial, earlier = job.spec.id, self._folder.record(job.spec.id)
        if earlier and earlier.reaches(None) and self._folder.has_checkpoint(trial):
            return earlier  # another cell shares this trial, and its job got there first
        if outcome.usage and earlier:
            outcome.usage.seconds += (spent := self.seconds_spent(job))
            before = earlier.training_usage and earlier.training_usage.gpu
            if spent and before and outcome.usage.gpu:
                outcome.usage.gpu = outcome.usage.gpu.after(before)
        record = Record(spec=job.spec, finished=time.time(), training_usage=outcome.usage)
        record.training, record.error = outcome.training, outcome.error
        if outcome.error and earlier and not earlier.reaches(None):
            record.training = earlier.training  # as far as its checkpoint goes
        if outcome.checkpoint is not None:
            over = record.reaches(None)
            save = self._folder.save_checkpoint if over else self._folder.save_paused_checkpoint
            save(trial, outcome.checkpoint)
        return record

    def _cache_value(self, job: Job, record: Record) -> None:
        assert record.training
        values = [each.validation for each in record.training.curve[: job.epochs]]
        so_far = values if job.epochs else [record.validation]
        self._values[job.spec.id, job.epochs] = max(each for each in so_far if each is not None)

    def _trained(self, job: Job) -> Record:
        record = self._folder.record(job.spec.id)
        assert record, "only a trained trial is tested"
        return record

    def _missing(self, job: Job, record: Record) -> tuple[EvalProtocol | ProbeTask, ...]:
        return tuple(
            protocol
            for protocol in job.protocols
            if not record.is_evaluated(protocol)
            or not self._folder.has_predictions(job.spec.id, protocol)
        )
