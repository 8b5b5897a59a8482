"""A Gaussian push in an unbounded, uniform medium, in closed form.

In Fourier space the parts of the force across and along the wavevector k are two oscillators:

    û = f̂·[(ẑ − k̂·k̂_z)·S(μ) + k̂·k̂_z·S(κ + 4μ/3)],   S(m) = g(p)/(ρp² + k²·m(p)).

In time, S is a sum over its poles. The inverse transform is a quadrature in polar coordinates, with
Bessel functions about an axis. Nothing of the solver is used.
"""

import functools
import math

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import erfc, j0, j1, roots_legendre

from shearsim.meshes.tissue import Tissue
from shearsim.simulate.experiment import Experiment


def unbounded(experiment: Experiment, tissue: Tissue | float, most_k: float = np.inf) -> np.ndarray:
    """(2, time, axial, lateral): z and x of the tracked quantity, in the region beside a push.

    A number stands for an elastic tissue of that Young's modulus. `most_k`, in rad/mm, fades out
    the spectrum of a waveform that has nothing beyond half of it.
    """
    tissue = tissue if isinstance(tissue, Tissue) else Tissue(kpa=tissue)
    push, tracking, material = experiment.push, experiment.tracking, experiment.material
    nu, rho, about_axis = material.poisson_ratio, material.density, experiment.domain.axisymmetric
    mu, bulk = tissue.kpa / (2 * (1 + nu)), tissue.kpa / (3 * (1 - 2 * nu))
    shear, below = Polynomial([mu, tissue.pa_s]), Polynomial([1.0])
    for arm in tissue.maxwell:
        pole = Polynomial([arm.rate_per_s / 1000, 1])
        shear, below = shear * pole + Polynomial([0, arm.shear_kpa]) * below, below * pole
    cs = math.sqrt((mu + sum(arm.shear_kpa for arm in tissue.maxwell)) / rho)
    cp = math.sqrt(bulk / rho + 4 / 3 * cs**2)
    even, odd = (j0, j1) if about_axis else (np.cos, np.sin)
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
            weight *= k * cos if about_axis else 1
            along_z, along_x = np.outer(z, k * sin), np.outer(k * cos, x)
            zz, xz = (cos**2, cos * sin) if is_shear else (sin**2, -cos * sin)
            rings[0, i] = np.cos(along_z) * (weight * zz) @ even(along_x)
            rings[1, i] = np.sin(along_z) * (weight * xz) @ odd(along_x)
        modulus = shear if is_shear else bulk * below + 4 / 3 * shear
        response = _oscillator(experiment, ks, modulus / rho, below) * ks * dks
        response *= erfc(10 * (ks / most_k - 0.7)) / 2
        field += np.einsum("tk,ckzx->ctzx", response, rings, optimize=True)
    strength = push.force_n_m3 * 1e-3 * 2 * np.pi * push.sigma_x_mm * push.sigma_z_mm
    strength *= math.sqrt(np.pi / 2) * push.sigma_x_mm if about_axis else 1
    return field * 4 * strength / (rho * (2 * np.pi) ** 2)


def _rule(top: float, radians: float) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre on 0..top, for an integrand that turns through so many radians."""
    points, weights = _legendre(math.ceil(0.4 * radians) + 24)
    return (points + 1) * top / 2, weights * top / 2


_legendre = functools.cache(roots_legendre)


def _oscillator(
    experiment: Experiment, ks: np.ndarray, above: Polynomial, below: Polynomial
) -> np.ndarray:
    """(time, k): g(p)/(p² + k²·above/below), summed over the waveform's steps and ramps."""
    inertia, tracking = Polynomial([0, 0, 1]) * below, experiment.tracking
    poles = np.array([(inertia + k**2 * above).roots() for k in ks], complex).T
    residues = below(poles) / (inertia.deriv()(poles) + ks**2 * above.deriv()(poles))
    total = np.zeros((tracking.frames, len(ks)))
    for delay, step, ramp in zip(*experiment.push.kinks(), strict=True):
        pt = poles * np.maximum(tracking.time_ms - delay, 0)[:, None, None]
        once = np.expm1(pt)
        if tracking.quantity == "velocity":
            total += np.sum(residues * (step * once + ramp * once / poles), axis=1).real
        else:
            total += np.sum(residues * (step * once + ramp * (once - pt) / poles) / poles, 1).real
    return total
