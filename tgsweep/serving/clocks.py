"""How the times of a sweep's dataset were written, which version 0.1.0 did not record."""

from contextlib import suppress

import numpy as np

from tgsweep.data.loading import load
from tgsweep.data.tables.times import Clock
from tgsweep.errors import InputError
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import DatasetEntry
from tgsweep.sweep.config.loading import stored_config


def stored_clock(folder: SweepFolder, entry: DatasetEntry) -> Clock | None:
    """The manifest's clock or else the source's, if that still has the stored times."""
    if clock := folder.manifest().clocks.get(entry.title):
        return clock
    config, stored = stored_config(folder), folder.dataset(entry.checksum)
    with suppress(InputError, OSError):
        dataset = load(config.source(entry.name), entry.data_seed, config.rules)
        if np.array_equal(dataset.events.time, stored.events.time):
            return dataset.clock
    return None
