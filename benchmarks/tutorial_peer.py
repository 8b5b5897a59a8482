"""The `paper` recipe as DOLFINx tutorials would write it: degree 2, a uniform mesh, Newmark, MUMPS.

It is given two favours: its matrices are assembled once, and so is its factorisation.
"""

import dolfinx.mesh
import numpy as np
import ufl
from dolfinx import fem, geometry
from dolfinx.fem import petsc
from mpi4py import MPI
from petsc4py import PETSc

from shearsim import Phantom
from shearsim.meshes.sizes import Sizes, Zone
from shearsim.meshes.triangles import triangulate
from shearsim.simulate.forms import GEOMETRY
from validation.studies import PAPER


def solve(phantom: Phantom, size_mm: float, steps_per_frame: int, order: int) -> np.ndarray:
    """(push, time, axial, lateral) in µm."""
    material, push, tracking, outer = PAPER.material, PAPER.push, PAPER.tracking, PAPER.domain.outer
    cells = triangulate(phantom, outer, Sizes((Zone(outer, size_mm, 0),)))
    mesh = dolfinx.mesh.create_mesh(MPI.COMM_SELF, cells.cells, ufl.Mesh(GEOMETRY), cells.points_mm)
    young = fem.Function(fem.functionspace(mesh, ("DG", 0)))
    inside = cells.inclusion[mesh.topology.original_cell_index]
    young.x.array[:] = np.where(inside, phantom.inclusion_kpa, phantom.background_kpa)
    mu, lam = material.shear_modulus_kpa(1.0) * young, material.lame_kpa(1.0) * young
    dt = 1 / tracking.frame_rate_khz / steps_per_frame

    space = fem.functionspace(mesh, ("Lagrange", order, (2,)))
    u, v, n = ufl.TrialFunction(space), ufl.TestFunction(space), ufl.FacetNormal(mesh)
    rate, cs, cp = fem.Constant(mesh, 2 / dt), ufl.sqrt(mu), ufl.sqrt(lam + 2 * mu)
    strain, test = ufl.sym(ufl.grad(u)), ufl.sym(ufl.grad(v))
    mass = rate**2 * ufl.dot(u, v) * ufl.dx
    drag = rate * (cs * ufl.dot(u, v) + (cp - cs) * ufl.dot(u, n) * ufl.dot(v, n)) * ufl.ds
    elastic = (2 * mu * ufl.inner(strain, test) + lam * ufl.div(u) * ufl.div(v)) * ufl.dx
    M, C, A = (petsc.assemble_matrix(fem.form(a)) for a in (mass, drag, mass + drag + elastic))
    for matrix in M, C, A:
        matrix.assemble()
    solver = PETSc.KSP().create(mesh.comm)
    solver.setOperators(A)
    solver.setType("preonly")
    solver.getPC().setType("cholesky")
    solver.getPC().setFactorSolverType("mumps")

    focus, (x, z) = fem.Constant(mesh, 0.0), ufl.SpatialCoordinate(mesh)
    exponent = ((x - focus) / push.sigma_x_mm) ** 2 + ((z - push.z_mm) / push.sigma_z_mm) ** 2
    force = fem.form(push.force_n_m3 * 1e-3 * ufl.exp(-exponent / 2) * v[1] * ufl.dx)
    tree, field, out = (
        geometry.bb_tree(mesh, 2, padding=0.05),
        fem.Function(space),
        np.zeros(PAPER.shape),
    )
    shift = field.x.petsc_vec
    speed, side, middle = (shift.duplicate() for _ in range(3))
    for k, x_mm in enumerate(push.positions_mm):
        focus.value = x_mm
        load = petsc.assemble_vector(force)
        grid = np.meshgrid(PAPER.tracked_x_mm[k], tracking.axial_mm, 0)
        points = np.column_stack([axis.ravel() for axis in grid])
        found = geometry.compute_colliding_cells(
            mesh, geometry.compute_collisions_points(tree, points), points
        )
        owners = found.array[found.offsets[:-1]]
        shift.set(0)
        speed.set(0)
        for step in range((tracking.frames - 1) * steps_per_frame):
            # The same trapezoidal rule as in ngsolve_peer.
            M.mult(shift + speed, side)
            C.multAdd(shift, side, side)
            side.axpy(np.clip(push.duration_ms / dt - step, 0, 1), load)
            solver.solve(side, middle)
            middle.axpy(-1, shift)
            shift.axpy(2, middle)
            speed.axpby(2, -1, middle)
            if (step + 1) % steps_per_frame == 0:
                out[k, (step + 1) // steps_per_frame] = field.eval(points, owners)[:, 1].reshape(
                    out.shape[2:]
                )
    return out
