"""What a job will cost, found without solving anything."""

import math
from typing import NamedTuple

import numpy as np

from shearsim.datasets.metadata import metadata_files
from shearsim.datasets.store import Store
from shearsim.simulate.limits import least_resolutions, unknowns
from shearsim.simulate.resolution import PUSHES

# Fitted on one core of an AMD EPYC (Zen 3); see docs/benchmarks.md.
_SETUP_S_PER_UNKNOWN = 4e-6
_TERM_S_PER_UNKNOWN = 4.2e-8
_STORE_S_PER_VALUE = 1.5e-8
_BASE_BYTES, _BYTES_PER_UNKNOWN = 400e6, 3500
_STORED_BYTES_PER_VALUE = 1.45
_SAMPLED = 40


class Estimate(NamedTuple):
    sample_s: float
    """The mean time for a sample on one core."""
    memory_bytes: float
    """The most that one solver process, and its share of the writer, needs."""
    stored_bytes: float
    files: int


def estimate(store: Store) -> Estimate:
    """Solves that refine more than once take longer than this says."""
    recipe, seconds, largest = store.recipe, [], 0.0
    groups = math.ceil(recipe.push.count / PUSHES)
    values = sum(math.prod(shape) for shape in store.fields.values())
    for index in np.linspace(0, store.count - 1, min(store.count, _SAMPLED)).astype(int):
        seconds.append(values * _STORE_S_PER_VALUE)
        for resolution in least_resolutions(*store.scene(int(index))):
            size = unknowns(recipe, resolution)
            terms = groups * resolution.terms * np.dtype(resolution.dtype).itemsize / 4
            seconds[-1] += size * (_SETUP_S_PER_UNKNOWN + terms * _TERM_S_PER_UNKNOWN)
            largest = max(largest, size)
    return Estimate(
        float(np.mean(seconds)),
        # The writer holds up to three shards.
        _BASE_BYTES + largest * _BYTES_PER_UNKNOWN + values * 60 * (1 + _STORED_BYTES_PER_VALUE),
        store.count * values * _STORED_BYTES_PER_VALUE,
        len(store.shards) * (len(store.fields) + 1) + len(metadata_files(store)) + 1,
    )
