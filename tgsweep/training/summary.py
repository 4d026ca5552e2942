"""The record of a training run."""

from pydantic import BaseModel


class Epoch(BaseModel):
    """One point of a learning curve."""

    loss: float
    validation: float | None = None  # not measured when stopping on the loss
    auroc: float | None = None  # only DyGLib's stopping rule asks for it


class Training(BaseModel):
    """A run's learning curve, best epoch and cost."""

    validation: float | None = None  # of the kept epoch, once training is over; the search sees it
    best_epoch: int = 0  # from 1; 0 for a model without weights
    curve: list[Epoch] = []
    steps: int = 0
    seconds: float = 0.0  # in training steps alone
