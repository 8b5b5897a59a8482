"""A round push at the centre of a sphere in an unbounded medium, in closed form.

For a motion exp(pt), every wave is u_R = U(R)·cos θ, u_θ = −V(R)·sin θ, from f = exp(∓qR)/R:

    pressure: ∇∂f/∂z,    shear: q²f·ẑ − ∇∂f/∂z.

The push's own waves, a standing pair inside and an outgoing pair outside must agree at the surface
in motion and in traction. Nothing of the solver is used.
"""

import numpy as np

from shearsim.meshes.phantom import Phantom
from shearsim.meshes.tissue import Tissue
from shearsim.simulate.experiment import Experiment


def outside_sphere(phantom: Phantom, experiment: Experiment, most_omega: float) -> np.ndarray:
    """(time, axial, lateral) u_z in µm, at probes outside. The push must be smooth in time."""
    push, tracking, rho = experiment.push, experiment.tracking, experiment.material.density
    period, radius = 4 * tracking.record_ms, phantom.diameter_mm / 2
    p = 8 / period + 1j * np.arange(0, most_omega, 2 * np.pi / period)
    outer, inner = (_Medium(tissue, experiment, p) for tissue in phantom.tissues[:2])
    blurs = np.exp((inner.q * push.sigma_x_mm) ** 2 / 2)
    own = np.sum(inner.waves(radius) * blurs, axis=1) / (4 * np.pi * rho * p**2)
    standing = inner.waves(radius, -1) - inner.waves(radius)
    matrices = np.concatenate([outer.waves(radius), -standing], axis=1).transpose(2, 0, 1)
    amplitudes = np.linalg.solve(matrices, own.T[..., None])[:, :2, 0].T
    x, z = np.meshgrid(tracking.lateral_mm, tracking.axial_mm - push.z_mm)
    distance = np.hypot(x, z)[..., None, None]
    U, V = np.sum(outer.waves(distance)[:2] * amplitudes, axis=-2)
    along = (z**2 / (x**2 + z**2))[..., None]
    force = push.force_n_m3 * 1e-3 * (2 * np.pi) ** 1.5 * push.sigma_x_mm**3
    spectra = (U * along + V * (1 - along)) * force * push.spectrum(p / 1j)
    spectra[..., 0] /= 2
    return (
        np.einsum("tp,zxp->tzx", np.exp(np.outer(tracking.time_ms, p)), spectra).real * 2 / period
    )


class _Medium:
    def __init__(self, tissue: Tissue, experiment: Experiment, p: np.ndarray) -> None:
        nu = experiment.material.poisson_ratio
        self.mu = tissue.kpa / (2 * (1 + nu)) + tissue.viscous_kpa(p)
        self.lam = tissue.kpa / (3 * (1 - 2 * nu)) - 2 / 3 * self.mu
        self.q = p * np.sqrt(
            experiment.material.density / np.array([self.lam + 2 * self.mu, self.mu])
        )

    def waves(self, R: np.ndarray | float, sign: int = 1) -> np.ndarray:
        """(U, V, normal and shear traction; ...; pressure or shear; p). +1 is outgoing."""
        q, shear = sign * self.q, np.array([[0], [1]])
        f = np.exp(-q * R) / R
        f1 = -(q + 1 / R) * f
        f2 = q**2 * f - 2 * f1 / R
        f3 = q**2 * f1 - 2 * f2 / R + 2 * f1 / R**2
        # Each is that of ∇∂f/∂z, or for a shear wave that of q²f·ẑ less it.
        U, V, dU, dV = (
            np.where(shear, q**2 * whole - part, part)
            for whole, part in ((f, f2), (f, f1 / R), (f1, f3), (f1, f2 / R - f1 / R**2))
        )
        normal = self.lam * (dU + 2 * (U - V) / R) + 2 * self.mu * dU
        return np.array([U, V, normal, self.mu * (dV + (U - V) / R)])
