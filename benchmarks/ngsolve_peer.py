"""The `paper` recipe in NGSolve, as fast as we could make it: high order, graded mesh, Newmark."""

import ngsolve as ng
import numpy as np
from netgen.geom2d import SplineGeometry

from shearsim import Phantom
from validation.studies import PAPER


def solve(phantom: Phantom, size_mm: float, steps_per_frame: int, order: int) -> np.ndarray:
    """(push, time, axial, lateral) in µm."""
    ng.SetNumThreads(1)
    mesh = _mesh(phantom, size_mm)
    material, push, tracking = PAPER.material, PAPER.push, PAPER.tracking
    young = mesh.MaterialCF({"inclusion": phantom.inclusion_kpa}, default=phantom.background_kpa)
    mu, lam = material.shear_modulus_kpa(1.0) * young, material.lame_kpa(1.0) * young
    cs = material.shear_speed_m_s(phantom.background_kpa)
    cp = np.sqrt(material.lame_kpa(phantom.background_kpa) + 2 * cs**2)
    dt = 1 / tracking.frame_rate_khz / steps_per_frame

    space = ng.VectorH1(mesh, order=order)
    (u, v), n = space.TnT(), ng.specialcf.normal(2)
    mass = 4 / dt**2 * u * v * ng.dx
    drag = 2 / dt * (cs * u * v + (cp - cs) * (u * n) * (v * n)) * ng.ds("wall")
    strain, test = ng.Sym(ng.Grad(u)), ng.Sym(ng.Grad(v))
    elastic = (
        2 * mu * ng.InnerProduct(strain, test) + lam * ng.Trace(strain) * ng.Trace(test)
    ) * ng.dx
    # Static condensation, and products that skip the zeros between the components.
    A = ng.BilinearForm(mass + drag + elastic, symmetric=True, condense=True).Assemble()
    skeleton, one = (
        A.mat.Inverse(space.FreeDofs(True), inverse="sparsecholesky"),
        ng.IdentityMatrix(),
    )
    inverse = (one + A.harmonic_extension) @ skeleton @ (
        one + A.harmonic_extension_trans
    ) + A.inner_solve
    M, C = (
        ng.BilinearForm(form, check_unused=False).Assemble().mat.DeleteZeroElements(1e-12)
        for form in (mass, drag)
    )

    field = ng.GridFunction(space)
    shift = field.vec
    speed, side, middle = (shift.CreateVector() for _ in range(3))
    out = np.zeros(PAPER.shape)
    for k, x_mm in enumerate(push.positions_mm):
        across, down = (ng.x - x_mm) / push.sigma_x_mm, (ng.y - push.z_mm) / push.sigma_z_mm
        force = push.force_n_m3 * 1e-3 * ng.exp(-(across**2 + down**2) / 2)
        load = ng.LinearForm(force * v[1] * ng.dx(bonus_intorder=8)).Assemble().vec
        x, z = np.meshgrid(PAPER.tracked_x_mm[k], tracking.axial_mm)
        probes = mesh(x.ravel(), z.ravel())
        shift[:], speed[:] = 0, 0
        for step in range((tracking.frames - 1) * steps_per_frame):
            # The trapezoidal rule, solved for the step's middle: one product with M and one solve.
            # `speed` is the velocity times dt/2.
            middle.data = shift + speed
            side.data = M * middle + C * shift
            if (share := min(push.duration_ms / dt - step, 1)) > 0:
                side.data += share * load
            middle.data = inverse * side
            middle.data -= shift
            shift.data += 2 * middle
            speed *= -1
            speed.data += 2 * middle
            if (step + 1) % steps_per_frame == 0:
                out[k, (step + 1) // steps_per_frame] = field(probes)[:, 1].reshape(x.shape)
    return out


def _mesh(phantom: Phantom, size_mm: float) -> ng.Mesh:
    """Fine over the pushes and the window, finer in a soft inclusion, and coarse outside."""
    geometry = SplineGeometry()
    geometry.AddRectangle((0, 0), (38, 40), bc="wall", leftdomain=1, rightdomain=0)
    geometry.AddRectangle((2.5, 8.5), (28.5, 31.5), bc="seam", leftdomain=2, rightdomain=1)
    centre, radius = (phantom.x_mm, phantom.z_mm), phantom.diameter_mm / 2
    geometry.AddCircle(centre, radius, bc="seam", leftdomain=3, rightdomain=2)
    geometry.SetMaterial(3, "inclusion")
    geometry.SetDomainMaxH(2, size_mm)
    geometry.SetDomainMaxH(
        3, size_mm * min(np.sqrt(phantom.inclusion_kpa / phantom.background_kpa), 1)
    )
    mesh = ng.Mesh(geometry.GenerateMesh(maxh=2.5 * size_mm, grading=0.5))
    mesh.Curve(3)
    return mesh
