"""The wave over the whole domain, on its mesh."""

from typing import NamedTuple

import numpy as np

from shearsim.meshes.phantom import Phantom
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.forms import placed
from shearsim.simulate.probes import probes_at
from shearsim.simulate.solve import converge

_CHECKED_PIXELS = 80


class Field(NamedTuple):
    points_mm: np.ndarray
    """(cell, node, 2): evenly spaced nodes, in the order of VTK's Lagrange triangle."""
    modulus_kpa: np.ndarray
    """(cell,): the mean over each."""
    motion: np.ndarray
    """(time, cell, node, 2): x and z of the tracked quantity."""


def whole_field(phantom: Phantom, experiment: Experiment, push: int) -> Field:
    """Solve one push again, with the accuracy held over the domain and not just at the probes."""
    x_mm, domain = float(experiment.push.positions_mm[push]), experiment.domain
    everywhere = experiment.replace(
        push={"count": 1, "x_mm": x_mm},
        tracking={
            "offset_mm": -x_mm,
            "lateral_pixels": _CHECKED_PIXELS,
            "lateral_step_mm": domain.width_mm / _CHECKED_PIXELS,
            "top_mm": 0,
            "axial_pixels": _CHECKED_PIXELS,
            "axial_step_mm": domain.depth_mm / _CHECKED_PIXELS,
            "components": "both",
            "lost_ms": 0,
        },
    )
    _, solved = converge(phantom, everywhere)
    system, degree = solved.system, solved.resolution.degree
    local = _vtk_lattice(degree) / degree
    cells = len(system.cell_nodes)
    probes = probes_at(system, np.arange(cells).repeat(len(local)), np.tile(local, (cells, 1)))
    movie = solved.movie(np.array([x_mm]), probes, np.ix_(range(cells * len(local)), [0], [0, 1]))
    return Field(
        placed(local, system.cell_points_mm),
        system.young_kpa,
        movie.reshape(-1, cells, len(local), 2),
    )


def _vtk_lattice(degree: int) -> np.ndarray:
    """Vertices, then each edge in turn, then the inside as a smaller triangle."""
    if degree <= 0:
        return np.zeros((int(degree == 0), 2))
    along = range(1, degree)
    rim = [(0, 0), (degree, 0), (0, degree)]
    rim += [(i, 0) for i in along] + [(degree - i, i) for i in along]
    rim += [(0, degree - i) for i in along]
    return np.vstack([rim, _vtk_lattice(degree - 3) + 1])
