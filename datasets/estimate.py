"""What a job will cost, found without solving anything."""

import math
from typing import NamedTuple

import numpy as np

from shearsim.datasets.metadata import metadata_files
from shearsim.datasets.scenes import Scene
from shearsim.datasets.store import Store
from shearsim.simulate.limits import least_resolutions, unknowns
from shearsim.simulate.resolution import PUSHES

# Fitted on one core of an AMD EPYC (Zen 3); see docs/benchmarks.md.
_SETUP_S_PER_UNKNOWN = 4e-6
_TERM_S_PER_UNKNOWN = 4.2e-8
_STORE_S_PER_VALUE = 1.5e-8
_BASE_BYTES, _BYTES_PER_UNKNOWN = 400e6, 3500
_STORED_BYTES_PER_VALUE, _STORED_BYTES_PER_RF = 1.45, 2.4
_VISCOUS_FACTOR = 1.25
# For a scatterer and a channel, and then for a scatterer and a frame.
_PAIR_S, _PAIR_S_PER_FRAME, _BYTES_PER_ECHO = 1e-8, 4.5e-10, 50
_TRACKING_S_PER_VALUE = 2e-7
# The cells that an outline's edge adds to those that the waves ask for.
_CELLS_PER_EDGE = 4
_SAMPLED, _OUTLINED = 40, 3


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
    edges = np.mean([_edges(store.scene(index)) for index in range(min(store.count, _OUTLINED))])
    factor = _VISCOUS_FACTOR if recipe.viscous else 1
    heard = [(recipe.scanner.scatterers(window), frames) for window, frames in recipe.records]
    echo_s = recipe.scanner.elements * sum(n * (_PAIR_S + f * _PAIR_S_PER_FRAME) for n, f in heard)
    echo_s += values * _TRACKING_S_PER_VALUE * bool(recipe.echoes)
    echo_bytes = max((n * (frames + 8) * _BYTES_PER_ECHO for n, frames in heard), default=0)
    # Many regions make the cells slow to count.
    sampled = min(store.count, _OUTLINED if len(store.scene(0).phantom.parts) > 5 else _SAMPLED)
    for index in np.linspace(0, store.count - 1, sampled).astype(int):
        seconds.append(values * _STORE_S_PER_VALUE + echo_s)
        for resolution in least_resolutions(*store.scene(int(index))):
            size = unknowns(recipe, resolution) + _CELLS_PER_EDGE * edges * resolution.degree**2
            terms = groups * resolution.terms * np.dtype(resolution.dtype).itemsize / 4
            seconds[-1] += factor * size * (_SETUP_S_PER_UNKNOWN + terms * _TERM_S_PER_UNKNOWN)
            largest = max(largest, size)
    return Estimate(
        float(np.mean(seconds)),
        # The writer holds up to three shards.
        _BASE_BYTES
        + echo_bytes
        + largest * _BYTES_PER_UNKNOWN
        + values * 60 * (1 + _STORED_BYTES_PER_VALUE),
        store.count
        * values
        * (
            _STORED_BYTES_PER_RF
            if recipe.section and not recipe.harmonic
            else _STORED_BYTES_PER_VALUE
        ),
        len(store.shards) * (len(store.fields) + 1) + len(metadata_files(store)) + 1,
    )


def _edges(scene: Scene) -> int:
    """Along the outlines of any regions but a lone circle."""
    if scene.phantom.is_lone_circle:
        return 0
    from shearsim.meshes.layout import interfaces
    from shearsim.meshes.outlines import Outlines

    lines = interfaces(scene.phantom, scene.experiment.domain.outer)
    return len(Outlines(lines, least_resolutions(*scene)[-1].sizes).curved())
