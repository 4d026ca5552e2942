"""The interface that every way of reaching a cluster has."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.progress import Listener, OnTrial


class Launcher(ABC):
    """Runs a sweep folder's unfinished jobs on some Ray cluster."""

    description: str  # which cluster that is, for the first line of output

    @abstractmethod
    def run(self, folder: SweepFolder, listener: Listener, on_trial: OnTrial) -> None:
        """Returns when the folder on this machine holds every result."""

    def hints(self) -> Iterable[str]:
        """Messages that suggest a cluster which the user may have meant instead."""
        return ()

    def may_hold(self, folder: SweepFolder) -> bool:
        """Whether a folder that was sent to a cluster may be on this one."""
        return False
