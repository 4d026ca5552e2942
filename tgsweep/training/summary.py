"""What a training run leaves besides its weights."""

from pydantic import BaseModel


class Epoch(BaseModel):
    loss: float
    validation: float


class Training(BaseModel):
    validation: float  # of the kept epoch: the number that the search sees
    best_epoch: int = 0  # from 1; 0 for a model without weights
    curve: list[Epoch] = []
    steps: int = 0
    seconds: float = 0.0  # in training steps alone
