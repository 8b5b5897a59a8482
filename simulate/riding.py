"""The motion of points that ride on the tissue."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from shearsim.simulate.frames import Discretisation
from shearsim.simulate.probes import Probes, point_probes
from shearsim.simulate.resolution import PUSHES
from shearsim.simulate.system import System


def through_nodes(system: System, x_mm: np.ndarray, z_mm: np.ndarray) -> tuple[Probes, csr_array]:
    """Probes at the nodes about these points, and the (point, node) weights that spread them.

    There are far more points than nodes, so the series is summed at the nodes.
    """
    cells, weights = point_probes(system, z_mm, x_mm)
    used, cells = np.unique(cells, return_inverse=True)
    _, first, nodes = np.unique(system.cell_nodes[used], return_index=True, return_inverse=True)
    size = weights.shape[1]
    rows = np.arange(0, weights.size + 1, size)
    spread = csr_array((weights.astype(np.float32).ravel(), nodes[cells].ravel(), rows))
    return Probes(used[first // size], np.eye(size)[first % size]), spread


def displacements(
    solved: Discretisation, x_mm: np.ndarray, z_mm: np.ndarray, time_ms: np.ndarray
) -> Iterator[np.ndarray]:
    """For each push in turn, (point, x or z, time) in µm."""
    experiment = solved.experiment
    mirrored = (x_mm < 0) & experiment.domain.axisymmetric
    at_nodes, spread = through_nodes(solved.system, np.where(mirrored, -x_mm, x_mm), z_mm)
    for group in experiment.push.groups(PUSHES):
        pick = np.ix_(range(len(at_nodes.cells)), range(len(group)), [0, 1])
        movie = solved.movie(group, at_nodes, pick, time_ms)
        for nodal in np.ascontiguousarray(movie.transpose(2, 1, 3, 0), np.float32):
            motion = (spread @ nodal.reshape(len(nodal), -1)).reshape(len(x_mm), 2, -1)
            motion[mirrored, 0] *= -1
            yield motion
