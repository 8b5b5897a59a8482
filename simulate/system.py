"""The matrices of one phantom, assembled by DOLFINx."""

from typing import Any, NamedTuple

import dolfinx.mesh
import numpy as np
import scipy.sparse
import ufl
from dolfinx import fem
from mpi4py import MPI

from shearsim.meshes.domain import Domain
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.triangles import Triangles
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.forms import GEOMETRY, PER_CELL, forms_of


class System(NamedTuple):
    """M·ü + C·u̇ + K·u = g(t)·f, with two unknowns, x and z, at each node."""

    element: Any
    """The scalar Basix element."""
    cell_points_mm: np.ndarray
    """(cell, 6, 2): the geometry of each cell."""
    cell_nodes: np.ndarray
    """(cell, node of the element)."""
    young_kpa: np.ndarray
    """(cell,)."""
    stiffness: scipy.sparse.bsr_matrix
    mass: scipy.sparse.csr_matrix
    """For one component. It has the pattern of the stiffness's blocks."""
    dashpots: scipy.sparse.bsr_matrix
    fixed: np.ndarray
    """The nodes on fixed walls."""


def assemble(phantom: Phantom, experiment: Experiment, triangles: Triangles, degree: int) -> System:
    forms, material = forms_of(degree), experiment.material
    mesh = dolfinx.mesh.create_mesh(
        MPI.COMM_SELF, triangles.cells, ufl.Mesh(GEOMETRY), triangles.points_mm
    )
    vectors, scalars, per_cell = (
        fem.functionspace(mesh, element) for element in (forms.vector, forms.scalar, PER_CELL)
    )
    original = mesh.topology.original_cell_index
    young = np.where(triangles.inclusion[original], phantom.inclusion_kpa, phantom.background_kpa)
    fields = {forms.mu: fem.Function(per_cell), forms.lam: fem.Function(per_cell)}
    fields[forms.mu].x.array[per_cell.dofmap.list[:, 0]] = material.shear_modulus_kpa(young)
    fields[forms.lam].x.array[per_cell.dofmap.list[:, 0]] = material.lame_kpa(young)
    constants = {forms.rho: fem.Constant(mesh, material.density)}

    def matrix(form: Any, space: Any, edges: np.ndarray | None = None) -> Any:
        where = {} if edges is None else {fem.IntegralType.exterior_facet: [(1, edges.ravel())]}
        bound = fem.create_form(form, [space, space], mesh, where, fields, constants)
        return fem.assemble_matrix(bound).to_scipy()

    points = mesh.geometry.x[mesh.geometry.dofmaps[0], :2]
    element, cell_nodes = forms.scalar.basix_element, scalars.dofmap.list
    absorbing = _wall_edges(points, experiment.domain, "absorbing")
    cells, edges = _wall_edges(points, experiment.domain, "fixed").T
    return System(
        element,
        points,
        cell_nodes.copy(),
        young,
        matrix(forms.stiffness, vectors),
        matrix(forms.mass, scalars),
        matrix(forms.dashpots, vectors, absorbing),
        np.unique(cell_nodes[cells[:, None], np.array(element.entity_closure_dofs[1])[edges]]),
    )


def _wall_edges(cell_points: np.ndarray, domain: Domain, kind: str) -> np.ndarray:
    """(edge, 2): the cell and the local number of each edge on a wall of this kind."""
    ends = cell_points[:, [[1, 2], [0, 2], [0, 1]]]
    found = np.zeros(ends.shape[:2], bool)
    tolerance = 1e-12 * max(map(abs, domain.outer))
    for axis, position, wall in zip((0, 0, 1, 1), domain.outer, domain.walls, strict=True):
        if wall == kind:
            found |= np.all(np.abs(ends[..., axis] - position) < tolerance, axis=2)
    return np.argwhere(found).astype(np.int32)
