"""Pushes that spread in 3D, against Duke's LS-DYNA movie and the QIBA digital phantoms."""

import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io
from scipy.optimize import least_squares
from scipy.special import hankel2

import shearsim
from shearsim.datasets.recipe import Recipe
from shearsim.imaging.time_of_flight import TimeOfFlight
from shearsim.meshes.phantom import Phantom
from validation.cases import uniform
from validation.exact import unbounded

# The part of Duke's movie that is clear of its walls: z 2..28 mm, r 0..13 mm, and 0.5 to 4 ms.
DUKE_PART = np.s_[1:9, 10:141, :66]
# Gaussians with the half-power widths, λF and 7λF², of foci at F/2 and F/3.5 for λ = 0.65 mm.
QIBA_FOCI = {"F/2": (0.55, 8.0), "F/3.5": (0.97, 24.0)}
QIBA_DURATIONS_MS = 0.167, 0.334
QIBA_HZ = np.arange(100, 401, 25)

type Source = Callable[[Phantom, Recipe], np.ndarray]


def ours(phantom: Phantom, recipe: Recipe) -> np.ndarray:
    return shearsim.solve(phantom, recipe)[recipe.tracking.quantity].values[0]


def exact(phantom: Phantom, recipe: Recipe) -> np.ndarray:
    return unbounded(recipe, phantom.tissues[0])[0]


def duke() -> tuple[np.ndarray, float]:
    """Our (time, axial, lateral) for DUKE_PART, and the seconds from the force's file to it."""
    r, z = np.linspace(0, 4.5, 226), np.linspace(1.5, 28.5, 541)[:, None]
    shape = np.exp(-((r / 2.5) ** 2) - ((z - 15) / 7.5) ** 2)
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "force.npy"), 1.25e6 * shape * (shape >= 0.05))
        started = time.perf_counter()
        recipe = shearsim.load_recipe(
            domain={"geometry": "axisymmetric", "width_mm": 15, "depth_mm": 30, "margin_mm": 300},
            material={"poisson_ratio": 0.45},
            push={"count": 1, "x_mm": 0, "duration_ms": 0.0505}
            | {"field": {"file": file, "offset_mm": (0, 4.5), "depth_mm": (1.5, 28.5)}},
            tracking={"frames": 8, "frame_rate_khz": 2, "delay_ms": 0.5}
            | {"offset_mm": -0.1, "lateral_pixels": 66, "lateral_step_mm": 0.2}
            | {"top_mm": 1.9, "axial_pixels": 131, "axial_step_mm": 0.2},
        )
    return ours(uniform(10), recipe), time.perf_counter() - started


def ls_dyna(folder: Path) -> np.ndarray:
    return scipy.io.loadmat(folder / "duke/res_sim_2016.mat")["arfidata"].transpose(2, 0, 1)[
        DUKE_PART
    ]


def qiba_speed_errors(case: int, source: Source, foci: dict = QIBA_FOCI) -> list[float]:
    """Per cent, for each focus and duration: time to peak velocity at the focal depth."""
    phantom, recipe = shearsim.draw("qiba", case)
    true, errors = recipe.material.shear_speed_m_s(phantom.background_kpa), []
    for (sigma_x, sigma_z), duration in itertools.product(foci.values(), QIBA_DURATIONS_MS):
        pushed = recipe.replace(
            push={"sigma_x_mm": sigma_x, "sigma_z_mm": sigma_z, "duration_ms": duration}
        )
        tracking = pushed.tracking
        movie = source(phantom, pushed)[:, tracking.axial_mm == recipe.push.z_mm]
        lines = tracking.lateral_mm >= 4
        estimator = TimeOfFlight(method="time_to_peak")
        speed = estimator.speed(movie[..., lines], tracking.time_ms, tracking.lateral_mm[lines])
        errors.append(100 * (speed.item() / true - 1))
    return errors


def qiba_dispersion(case: int, source: Source) -> tuple[np.ndarray, np.ndarray]:
    """(2, QIBA_HZ) of phase speed in m/s and attenuation in Np/m: as measured, and from G(t).

    Summed over depth, the shear wave is a·H₀(kr) at each frequency, and the near field of the
    pressure wave is almost constant. The two are fitted to the lines from 2 to 8 mm.
    """
    phantom, recipe = shearsim.draw("qiba", case)
    tracking, omega = recipe.tracking, 2 * np.pi * QIBA_HZ / 1000
    lines = tracking.lateral_mm <= 8
    velocity = np.diff(source(phantom, recipe).mean(axis=1)[:, lines].astype(float), axis=0)
    spectra = np.exp(-1j * np.outer(omega, tracking.time_ms[1:])) @ velocity
    found = np.array([_wavenumber(row, tracking.lateral_mm[lines]) for row in spectra])
    shear_kpa = recipe.material.shear_modulus_kpa(phantom.background_kpa)
    theory = omega / np.sqrt(shear_kpa + phantom.tissues[0].viscous_kpa(1j * omega))
    measured, expected = (np.array([omega / k.real, -1000 * k.imag]) for k in (found, theory))
    return measured, expected


def _wavenumber(values: np.ndarray, r_mm: np.ndarray) -> complex:
    def misfit(k: np.ndarray) -> np.ndarray:
        waves = np.column_stack([hankel2(0, complex(*k) * r_mm), np.ones(len(r_mm))])
        return (values - waves @ np.linalg.lstsq(waves, values)[0]).view(float)

    values = values / np.abs(values).max()
    slope = np.polyfit(r_mm[:8], np.unwrap(np.angle(values[:8])), 1)[0]
    return complex(*least_squares(misfit, [-slope, 0]).x)
