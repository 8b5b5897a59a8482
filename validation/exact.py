"""A Gaussian push in an unbounded, uniform medium, in closed form.

In Fourier space the parts of the force across and along the wavevector k are two oscillators:

    û = f̂/ρ · [(ẑ − k̂·k̂_z)·S(cs·k, t) + k̂·k̂_z·S(cp·k, t)],   S(ω, t) = ∫ g(τ)·sin(ω(t − τ))/ω dτ.

The inverse transform is a quadrature in polar coordinates. Nothing of the solver is used.
"""

import functools
import math

import numpy as np
from scipy.special import erfc, roots_legendre

from shearsim.simulate.experiment import Experiment, Push


def unbounded(experiment: Experiment, young_kpa: float, most_k: float = np.inf) -> np.ndarray:
    """(2, time, axial, lateral): u_z and u_x in µm, in the region beside a push.

    `most_k`, in rad/mm, fades out the spectrum of a waveform that has nothing beyond half of it.
    """
    push, tracking, material = experiment.push, experiment.tracking, experiment.material
    nu, rho = material.poisson_ratio, material.density_kg_m3 / 1000
    cs = math.sqrt(young_kpa / (2 * (1 + nu)) / rho)
    cp = math.sqrt(young_kpa * (1 - nu) / ((1 + nu) * (1 - 2 * nu)) / rho)
    x, z = tracking.lateral_mm, tracking.axial_mm - push.z_mm
    radius = math.hypot(np.abs(x).max(), np.abs(z).max())
    shear_k = min(most_k, 6 / min(push.sigma_x_mm, push.sigma_z_mm))
    field = np.zeros((2, tracking.frames, len(z), len(x)))
    # A pressure wave needs k_z, of which a long push has little.
    for speed, top, is_shear in (
        (cs, shear_k, True),
        (cp, min(shear_k, 12 / push.sigma_z_mm), False),
    ):
        ks, dks = _rule(top, top * (speed * tracking.record_ms + radius))
        rings = np.empty((2, len(ks), len(z), len(x)))
        for i, k in enumerate(ks):
            # One quadrant, and of that only the angles at which the Gaussian is not yet zero.
            widest = math.asin(min(6 / (k * push.sigma_z_mm), 1))
            angle, weight = _rule(widest, 16 * math.ceil(k * widest * radius / 16 + 2))
            cos, sin = np.cos(angle), np.sin(angle)
            weight *= np.exp(
                -(k**2) * ((cos * push.sigma_x_mm) ** 2 + (sin * push.sigma_z_mm) ** 2) / 2
            )
            along_z, along_x = np.outer(z, k * sin), np.outer(k * cos, x)
            zz, xz = (cos**2, cos * sin) if is_shear else (sin**2, -cos * sin)
            rings[0, i] = np.cos(along_z) * (weight * zz) @ np.cos(along_x)
            rings[1, i] = np.sin(along_z) * (weight * xz) @ np.sin(along_x)
        response = _oscillator(push, speed * ks, tracking.time_ms) * ks * dks
        response *= erfc(10 * (ks / most_k - 0.7)) / 2
        field += np.einsum("tk,ckzx->ctzx", response, rings, optimize=True)
    strength = push.force_n_m3 * 1e-3 * 2 * np.pi * push.sigma_x_mm * push.sigma_z_mm
    return field * 4 * strength / (rho * (2 * np.pi) ** 2)


def _rule(top: float, radians: float) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre on 0..top, for an integrand that turns through so many radians."""
    points, weights = _legendre(math.ceil(0.4 * radians) + 24)
    return (points + 1) * top / 2, weights * top / 2


_legendre = functools.cache(roots_legendre)


def _oscillator(push: Push, omega: np.ndarray, time_ms: np.ndarray) -> np.ndarray:
    """(time, ω): S, summed over the waveform's steps and ramps."""
    total = np.zeros((len(time_ms), len(omega)))
    for delay, step, ramp in zip(*push.kinks(), strict=True):
        t = np.maximum(time_ms - delay, 0)[:, None]
        total += step * (1 - np.cos(omega * t)) + ramp * (t - np.sin(omega * t) / omega)
    return total / omega**2
