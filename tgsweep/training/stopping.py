"""The rules of early stopping."""

from collections.abc import Sequence

from tgsweep.models.configs import TrainedConfig
from tgsweep.training.summary import Epoch


def improves(epoch: Epoch, best: Epoch, config: TrainedConfig) -> bool:
    if config.stop_on == "loss":
        return epoch.loss < best.loss - config.tolerance
    assert epoch.validation is not None
    assert best.validation is not None
    if epoch.auroc is not None and best.auroc is not None:  # DyGLib's rule: neither gets worse
        return epoch.validation >= best.validation and epoch.auroc >= best.auroc
    return epoch.validation > best.validation + config.tolerance


def is_over(curve: Sequence[Epoch], best_epoch: int, config: TrainedConfig) -> bool:
    return len(curve) >= config.epochs or len(curve) - best_epoch >= config.patience
