"""A static compression, K·u = 0, between two plates on which the tissue slides freely."""

import numpy as np

from shearsim.lanes import WIDTH
from shearsim.meshes.phantom import Phantom
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.factor import factorise
from shearsim.simulate.forms import placed
from shearsim.simulate.frames import Meshed, norm
from shearsim.simulate.probes import Probes, grid_probes, point_probes
from shearsim.simulate.resolution import Resolution
from shearsim.simulate.sweeps import solve_in_place

_STEP_MM = 1e-3


class Compression(Meshed):
    """Results are for a mean axial strain of one, as seen from the probe, which is the top plate.

    The tissue under the probe's middle does not slide.
    """

    def __init__(self, phantom: Phantom, experiment: Experiment, resolution: Resolution) -> None:
        super().__init__(phantom, experiment, resolution)
        system, matrices = self.system, self.system.stiffness()
        # The unknown is what must be added to u_z = −z, so it is zero on both plates.
        lifted, forces = np.zeros((system.nodes, 2)), np.zeros((system.nodes, WIDTH))
        lifted[system.cell_nodes, 1] = -placed(system.element.points, system.cell_points_mm)[..., 1]
        by_cell = matrices @ lifted[system.cell_nodes].reshape(len(matrices), -1, 1)
        np.add.at(forces[:, :2], system.cell_nodes, -by_cell.reshape(len(matrices), -1, 2))
        held = system.fixed()
        # Along x, one node keeps the tissue from sliding away as a whole.
        held[np.flatnonzero(held[:, 0])[1:], 0] = False
        system.hold(matrices, held)
        solve_in_place(factorise(system.cell_nodes, matrices, np.float64), forces.reshape(-1))
        self._nodal = lifted + forces[:, :2]
        self._nodal[:, 0] -= self.at(np.array([experiment.window.middle]), np.zeros(1))[0, 0]

    def at(self, x_mm: np.ndarray, z_mm: np.ndarray) -> np.ndarray:
        """(point, x or z): the displacement in mm."""
        return self._read(point_probes(self.system, z_mm, x_mm))

    def strain(self, z_mm: np.ndarray, x_mm: np.ndarray) -> np.ndarray:
        """(axial, lateral): −∂u_z/∂z."""
        rows = (z_mm[:, None] + np.array([-_STEP_MM, _STEP_MM])).ravel()
        u_z = self._read(grid_probes(self.system, rows, x_mm))[:, 1].reshape(len(z_mm), 2, -1)
        return (u_z[:, 0] - u_z[:, 1]) / (2 * _STEP_MM)

    def tracked(self) -> np.ndarray:
        """The strain at points spread over the window."""
        left, right, top, bottom = self.experiment.window
        shares = (np.arange(64) + 0.5) / 64
        return self.strain(top + (bottom - top) * shares, left + (right - left) * shares)

    @staticmethod
    def change(coarser: np.ndarray, finer: np.ndarray) -> float:
        """Strain jumps at an outline, where two meshes may put a point on either side."""
        errors = np.sort(np.abs(finer - coarser), axis=None)
        return norm(errors[: int(0.995 * len(errors))]) / norm(finer)

    def _read(self, probes: Probes) -> np.ndarray:
        nodal = self._nodal[self.system.cell_nodes[probes.cells]]
        return (probes.weights[:, None] @ nodal)[:, 0]
