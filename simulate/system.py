"""M·ü + C·u̇ + K·u = g(t)·f on one mesh, cell by cell.

DOLFINx numbers the nodes, and its compiled kernels give each cell's matrices. They are never summed
into global ones, which would take longer than the factorisation that they go into.
"""

import ctypes
from typing import Any

import dolfinx.mesh
import numpy as np
import ufl
from dolfinx import fem
from mpi4py import MPI

from shearsim.compiled import kernel
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.triangles import Triangles
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.forms import GEOMETRY, forms_of, placed
from shearsim.simulate.ordering import renumbered

# UFCx's tabulate_tensor: the result, coefficients, constants, points, the edge, and two unused.
_Tabulate = ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * 7)
# The (μ, λ, ρ) of a shear modulus that leaves the bulk modulus, λ + 2μ/3, as it is.
_DEVIATOR = np.array([1, -2 / 3, 0])


class System:
    """With n nodes in a cell, a vector matrix is (2n, 2n): x and z for each node in turn."""

    def __init__(self, phantom: Phantom, experiment: Experiment, cells: Triangles, degree: int):
        self._forms, self._domain = (
            forms_of(degree, experiment.domain.axisymmetric),
            experiment.domain,
        )
        mesh = dolfinx.mesh.create_mesh(
            MPI.COMM_SELF, cells.cells, ufl.Mesh(GEOMETRY), cells.points_mm
        )
        self.element = self._forms.scalar.basix_element
        self.cell_nodes = renumbered(
            fem.functionspace(mesh, self._forms.scalar).dofmap.list, degree
        )
        self.nodes = int(self.cell_nodes.max()) + 1
        self._points = mesh.geometry.x[mesh.geometry.dofmaps[0]]
        self.cell_points_mm = self._points[..., :2].copy()
        self.background_kpa = phantom.background_kpa
        self.tissues, self.region = phantom.tissues, cells.region[mesh.topology.original_cell_index]
        young = np.array([tissue.kpa for tissue in self.tissues])[self.region]
        material = experiment.material
        self._materials = np.column_stack(
            np.broadcast_arrays(
                material.shear_modulus_kpa(young), material.lame_kpa(young), material.density
            )
        )
        self._factors = self._variation(phantom)
        self.young_kpa = young * self._factors.mean(axis=1)

    def stiffness(self, p: float = 0.0) -> np.ndarray:
        """(cell, 2n, 2n), for a motion exp(pt)."""
        viscous = np.array([tissue.viscous_kpa(p) for tissue in self.tissues])[self.region]
        materials = self._materials + np.outer(viscous, _DEVIATOR)
        return self._tabulate(self._forms.stiffness, 2, np.arange(len(materials)), materials)

    def deviator(self, cells: np.ndarray) -> np.ndarray:
        """(cell, 2n, 2n): the stiffness of a unit shear modulus, with no bulk modulus."""
        materials = np.broadcast_to(_DEVIATOR, self._materials.shape)
        return self._tabulate(self._forms.stiffness, 2, cells, materials)

    def mass(self) -> np.ndarray:
        """(cell, n, n), for either component."""
        return self._tabulate(self._forms.mass, 1, np.arange(len(self.region)), self._materials)

    def dashpots(self) -> tuple[np.ndarray, np.ndarray]:
        """For each edge on an absorbing wall: its cell, and (edge, 2n, 2n)."""
        cells, edges = self._wall_edges("absorbing")
        return cells, self._tabulate(self._forms.dashpots, 2, cells, self._materials, edges)

    def fixed(self) -> np.ndarray:
        """(node, 2), true on fixed walls, and for u_r on the axis."""
        on_edge = np.array(self.element.entity_closure_dofs[1])
        fixed = np.zeros((self.nodes, 2), bool)
        for kind, components in ("fixed", np.s_[:]), ("axis", np.s_[:1]):
            cells, edges = self._wall_edges(kind)
            fixed[self.cell_nodes[cells[:, None], on_edge[edges]], components] = True
        return fixed

    def hold(self, matrices: np.ndarray, held: np.ndarray) -> None:
        """Keep these (node, 2) unknowns at zero, by a penalty that is far beyond rounding."""
        cell, unknown = np.nonzero(held[self.cell_nodes].reshape(len(matrices), -1))
        matrices[cell, unknown, unknown] *= 1e20

    def _variation(self, phantom: Phantom) -> np.ndarray:
        """(cell, point). It fades out in the margin, whose cells are too large to hold it."""
        if not any(tissue.variation for tissue in self.tissues):
            return np.ones((len(self.region), len(self._forms.points)))
        x, z = np.moveaxis(placed(self._forms.points, self.cell_points_mm), 2, 0)
        fading = np.exp(-((self._domain.box.distance(x, z) / phantom.variation_mm) ** 2) / 2)
        return np.exp(fading * phantom.log_factor(self.region[:, None], x, z))

    def _wall_edges(self, kind: str) -> tuple[np.ndarray, ...]:
        """The cell and the local number of each edge on a wall of this kind."""
        ends, outer = self.cell_points_mm[:, [[1, 2], [0, 2], [0, 1]]], self._domain.outer
        found = np.zeros(ends.shape[:2], bool)
        for axis, position, wall in zip((0, 0, 1, 1), outer, self._domain.walls, strict=True):
            if wall == kind:
                found |= np.all(np.abs(ends[..., axis] - position) < 1e-12 * max(outer), axis=2)
        return np.nonzero(found)

    def _tabulate(
        self, form: Any, width: int, cells: np.ndarray, materials: np.ndarray, edges: Any = 0
    ) -> np.ndarray:
        size = width * self.element.dim
        out = np.zeros((len(cells), size, size))
        address = form.module.ffi.cast(
            "uintptr_t", form.ufcx_form.form_integrals[0].tabulate_tensor_float64
        )
        edges = np.full(len(cells), edges, np.int32)
        _each(
            _Tabulate(int(address)),
            out,
            self._factors[cells],
            materials[cells],
            self._points[cells],
            edges,
        )
        return out


@kernel
def _each(
    tabulate: Any,
    out: np.ndarray,
    factors: np.ndarray,
    materials: np.ndarray,
    points: np.ndarray,
    edges: np.ndarray,
) -> None:
    for i in range(len(out)):
        material, place, edge = materials[i].ctypes, points[i].ctypes, edges[i:].ctypes
        tabulate(
            out[i].ctypes.data, factors[i].ctypes.data, material.data, place.data, edge.data, 0, 0
        )
