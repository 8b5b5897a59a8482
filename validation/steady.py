"""Harmonic motion and static strain beside their closed forms, and the MRF's bias field.

Run it to make their tables in docs/validation.md again, in about five minutes.
"""

import numpy as np
from scipy.special import roots_legendre

import shearsim
from shearsim.datasets.lesion_images import FAINT_DB
from shearsim.imaging.metrics import outline_scores
from shearsim.imaging.mrf import segment
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.tissue import Tissue
from shearsim.simulate.compression import Compression
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.frames import norm
from shearsim.simulate.harmonic import Vibration
from shearsim.simulate.resolution import PUSHES, derive
from shearsim.simulate.solve import refined
from tools.pages import write_table

TISSUES = {
    "18 kPa, lossless": Tissue(kpa=18),
    "8 kPa, lossless": Tissue(kpa=8),
    "8 kPa, 2 Pa·s": Tissue(kpa=8, pa_s=2),
    "30 kPa, 0.5 Pa·s": Tissue(kpa=30, pa_s=0.5),
    "12 kPa, a Maxwell arm": Tissue(kpa=12, maxwell=[{"shear_kpa": 6, "rate_per_s": 3000}]),
}


def harmonic_on_axis(experiment: Experiment, tissue: Tissue) -> np.ndarray:
    """(frequency, axial): u_z of `validation.exact` at p = iω, along the push.

    The path in k passes above the poles, which makes the waves go outwards.
    """
    push, material = experiment.push, experiment.material
    omega = np.pi * np.array(experiment.steady_hz)[:, None, None] / 500
    mu = material.shear_modulus_kpa(tissue.kpa) + tissue.viscous_kpa(1j * omega)
    bulk = tissue.kpa / (3 * (1 - 2 * material.poisson_ratio))
    knee, top = 0.15, 7 / push.sigma_x_mm
    t, dt = _panels(np.append([0, *np.geomspace(1e-4, knee, 16)], np.arange(2 * knee, top, knee)))
    k, dk = (
        t + 0.1j * np.tanh(t / knee),
        dt * (1 + 0.1j / knee / np.cosh(np.minimum(t / knee, 99)) ** 2),
    )
    k, dk = k[:, None], dk[:, None]
    # Only the angles at which the Gaussian is not yet zero.
    widest = np.arcsin(np.minimum(7 / (t[:, None] * push.sigma_z_mm), 1))
    share, weight = _panels(np.linspace(0, 1, 7))
    cos, sin, inertia = np.cos(widest * share), np.sin(widest * share), material.density * omega**2
    force = np.exp(-(k**2) * ((cos * push.sigma_x_mm) ** 2 + (sin * push.sigma_z_mm) ** 2) / 2)
    response = cos**2 / (mu * k**2 - inertia) + sin**2 / ((bulk + 4 / 3 * mu) * k**2 - inertia)
    summands = (response * force * k * dk * widest * weight).reshape(len(omega), -1)
    waves = np.cos(np.outer(k * sin, experiment.tracking.axial_mm - push.z_mm))
    strength = push.force_n_m3 * 1e-3 * 2 * np.pi * push.sigma_x_mm * push.sigma_z_mm
    return summands @ waves * strength / np.pi**2


def _panels(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (points, weights), half = roots_legendre(8), np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + points)).ravel(), (half * weights).ravel()


def _worst(found: np.ndarray, true: np.ndarray) -> float:
    """The relative L2 error at the worst frequency."""
    return max(norm(a - b) / norm(b) for a, b in zip(found, true, strict=True))


def _all_lines(solved: Vibration) -> np.ndarray:
    return np.concatenate(list(map(solved.on_axis, solved.experiment.push.groups(PUSHES))), axis=2)


def harmonic_error(tissue: Tissue, **changes) -> float:
    """Of the complex amplitudes on every line."""
    push = {"z_mm": 20, "attenuation_db_cm_mhz": 0}
    recipe = shearsim.load_recipe("harmonic", push=push).replace(**changes)
    keys = {f"background_{key}": value for key, value in tissue.model_dump().items()}
    phantom = Phantom(x_mm=19, z_mm=20, diameter_mm=0, inclusion_kpa=1, **keys)
    found = _all_lines(refined(Vibration, phantom, recipe)[1])
    return _worst(found, np.broadcast_to(harmonic_on_axis(recipe, tissue)[..., None], found.shape))


def eshelby(ratio: float, poisson_ratio: float) -> float:
    """The axial strain in a circle over that far away, under uniaxial stress in plane strain.

    `ratio` is of the moduli. The shear and the change of area are each scaled by their own factor.
    """
    kappa = 3 - 4 * poisson_ratio
    shear, area = (kappa + 1) / (1 + kappa * ratio), (kappa + 1) / (2 * ratio + kappa - 1)
    return (shear + (1 - 2 * poisson_ratio) * area) / (2 - 2 * poisson_ratio)


def strain_contrast(ratio: float, poisson_ratio: float = 0.499) -> float:
    """Of a circle of 2 mm in the recipe's block, from its middle and the window's corners."""
    recipe = shearsim.load_recipe("strain", material={"poisson_ratio": poisson_ratio})
    phantom = Phantom(x_mm=19, z_mm=20, diameter_mm=2, inclusion_kpa=20 * ratio, background_kpa=20)
    _, solved = refined(Compression, phantom, recipe)
    strain = solved.strain(np.array([6.0, 20, 34]), np.array([5.0, 19, 33]))
    return strain[1, 1] / strain[::2, ::2].mean()


def drawn_errors(name: str, count: int) -> np.ndarray:
    """Of a recipe's samples, against a far finer solve: on every line, or at every pixel."""
    errors = []
    for phantom, recipe in (shearsim.draw(name, index, seed=90) for index in range(count)):
        tight = recipe.replace(solver={"accuracy": 0.002})
        kind, resolution = (
            Vibration if recipe.harmonic else Compression,
            derive(phantom, tight, 1.5),
        )
        both = refined(kind, phantom, recipe)[1], kind(phantom, tight, resolution)
        if recipe.harmonic:
            errors.append(_worst(*map(_all_lines, both)))
        else:
            pixels = recipe.tracking.axial_mm, recipe.map_lateral_mm
            errors.append(Compression.change(*(one.strain(*pixels) for one in both)))
    return np.array(errors)


def known_bias(shape: tuple[int, int]) -> dict[str, np.ndarray]:
    """Of 16 dB from top to bottom with a hump, and of a factor of two in the strain."""
    z, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    fields = {"b_mode": -8 * z + 3 * np.cos(1.5 * x), "strain": 0.35 * np.sin(x - z / 2)}
    return {name: field - field.mean() for name, field in fields.items()}


def bias_errors(b_mode: np.ndarray, strain: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
    """How far the change in each estimated field is from the one put in, and the mask with it."""
    known, plain = known_bias(b_mode.shape), segment(b_mode, strain)
    found = segment(b_mode + known["b_mode"], strain * np.exp(known["strain"]))
    errors = {n: norm(found.bias[n] - plain.bias[n] - d) / norm(d) for n, d in known.items()}
    return errors, found.mask


def bias_rows(store: str) -> list[list]:
    data, rows = shearsim.open_store(store, chunks=None), []
    for index in np.flatnonzero(abs(data.inclusion_echo_db) <= FAINT_DB):
        b_mode, strain, truth = (data[name][index].values for name in ("b_mode", "strain", "mask"))
        errors, mask = bias_errors(b_mode, strain)
        dice = (outline_scores(one, truth)["dice"] for one in (mask, segment(b_mode, strain).mask))
        rows.append([100 * errors["b_mode"], 100 * errors["strain"], *dice])
    forms = ".0f", ".0f", ".3f", ".3f"
    return [[len(rows), *map(format, np.mean(rows, axis=0), forms)]]


if __name__ == "__main__":
    rows = [[name, f"{100 * harmonic_error(tissue):.2f}"] for name, tissue in TISSUES.items()]
    write_table("validation.md", "harmonic", ["tissue", "error at the worst frequency, %"], rows)
    rows = []
    for ratio, nu in (0.25, 0.499), (2, 0.499), (4, 0.499), (20, 0.499), (4, 0.3):
        ours, theirs = strain_contrast(ratio, nu), eshelby(ratio, nu)
        rows.append([ratio, nu, f"{ours:.4f}", f"{theirs:.4f}", f"{100 * (ours / theirs - 1):.2f}"])
    header = ["ratio of the moduli", "ν", "strain contrast", "Eshelby's", "difference, %"]
    write_table("validation.md", "eshelby", header, rows)
    rows = []
    for name in "harmonic", "strain":
        errors = 100 * drawn_errors(name, 16)
        rows.append([f"`{name}`", len(errors), f"{np.median(errors):.2f}", f"{errors.max():.2f}"])
    write_table("validation.md", "steady", ["recipe", "samples", "median, %", "worst, %"], rows)
