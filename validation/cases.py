"""Seeded random cases, and their errors against refined runs."""

import dataclasses
import math
import time
from typing import Any

import numpy as np

from shearsim import Phantom, load_recipe
from shearsim.base import AccuracyError, InputError
from shearsim.datasets.sampling import draw, phantom_at
from shearsim.meshes.domain import SIDES
from shearsim.simulate.calibration import RANGES
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.frames import Discretisation
from shearsim.simulate.limits import unknowns
from shearsim.simulate.solve import converge

type Case = tuple[Phantom, Experiment]


def error(ours: np.ndarray, reference: np.ndarray) -> float:
    """Relative L2, in per cent, with no fitted scale."""
    return float(100 * np.linalg.norm(ours - reference) / np.linalg.norm(reference))


def uniform(young_kpa: float) -> Phantom:
    return Phantom(x_mm=0, z_mm=0, diameter_mm=0, inclusion_kpa=young_kpa, background_kpa=young_kpa)


def paper_case(index: int) -> Case:
    recipe = load_recipe("paper")
    return phantom_at(draw(recipe, 2027, index + 1), index), recipe


def corner_case(index: int) -> Case:
    recipe = load_recipe("paper")
    return recipe.corners()[index], recipe


def calibrated_case(index: int) -> Case:
    """Anywhere that one solve is trusted, with each range's ends drawn more often."""
    rng = np.random.default_rng([1, index])

    def within(low: float, high: float) -> float:
        return float(low + (high - low) * rng.beta(0.6, 0.6))

    v = {name: within(*ends) for name, ends in RANGES.items()}
    pushes, lines, rows = round(v["pushes"]), int(rng.integers(8, 17)), int(rng.integers(32, 80))
    left, *gaps = within(5, 12), *(within(8, 15) for _ in range(3))
    right = left + v["spacing_mm"] * (pushes - 1) + v["offset_mm"] + v["region_width_mm"]
    frames = np.clip(
        round(v["record_ms"] * v["frame_rate_khz"]),
        *(math.ceil(6.5 * v["frame_rate_khz"]), math.floor(10 * v["frame_rate_khz"])),
    )
    experiment = Experiment(
        domain={
            "width_mm": right + gaps[0],
            "depth_mm": gaps[1] + v["region_height_mm"] + gaps[2],
            "margin_mm": rng.choice([0, 0, 0, within(0, 30), 300]),
        },
        material={name: v[name] for name in ("poisson_ratio", "density_kg_m3")},
        push={name: v[name] for name in ("spacing_mm", "sigma_x_mm", "sigma_z_mm", "duration_ms")}
        | {"count": pushes, "x_mm": left}
        | {"z_mm": gaps[1] + v["region_height_mm"] / 2 + v["focus_off_centre_mm"]},
        tracking={
            "frames": frames + 1,
            "frame_rate_khz": v["frame_rate_khz"],
            "offset_mm": v["offset_mm"],
            "lateral_pixels": lines,
            "lateral_step_mm": v["region_width_mm"] / lines,
            "top_mm": gaps[1],
            "axial_pixels": rows,
            "axial_step_mm": v["region_height_mm"] / rows,
        },
        solver={"accuracy": v["accuracy"]},
    )
    window = experiment.window
    diameter = min(max(v["diameter_mm"], 0.01), window.right - window.left)
    centres = window.grown(-diameter / 2, -diameter / 2)
    moduli = {name: v[name] for name in ("inclusion_kpa", "background_kpa")}
    place = {"x_mm": within(*centres[:2]), "z_mm": within(*centres[2:])}
    return Phantom(diameter_mm=diameter, **place, **moduli), experiment


def far_case(index: int) -> Case:
    """Far from the defaults, in one to several ways at once."""
    rng = np.random.default_rng([2, index])

    def between(low: float, high: float) -> float:
        return float(low * (high / low) ** rng.beta(0.5, 0.5))

    def sometimes(value: Any, otherwise: Any, chance: float = 0.35) -> Any:
        return value if rng.random() < chance else otherwise

    width, depth = sometimes((between(22, 70), between(22, 60)), (38.0, 40.0))
    pushes, rate = sometimes(int(rng.choice([1, 2, 7, 16])), 4), sometimes(between(2, 20), 8.0)
    first, height = 0.16 * width, 0.525 * depth
    walls = sometimes(
        {side: rng.choice(["absorbing", "free", "fixed"]) for side in SIDES}, {}, 0.15
    )
    experiment = Experiment(
        domain={"width_mm": width, "depth_mm": depth, **walls},
        material={"poisson_ratio": sometimes(0.5 - between(1e-4, 0.2), 0.499, 0.2)},
        push={
            "count": pushes,
            "x_mm": first,
            "spacing_mm": 0.28 * width / max(pushes - 1, 1),
            "z_mm": depth / 2,
            "sigma_x_mm": sometimes(between(0.1, 3), 0.44),
            "sigma_z_mm": sometimes(between(1, 20), 8),
            "duration_ms": sometimes(between(0.05, 1), 0.4),
        },
        tracking={
            "frames": round(rate * sometimes(between(10, 50), 8.625, 0.25)) + 1,
            "frame_rate_khz": rate,
            "offset_mm": sometimes(rng.uniform(-3, 3), 4, 0.15),
            "top_mm": (depth - height) / 2,
            "axial_pixels": 42,
            "axial_step_mm": height / 42,
        },
    )
    diameter = sometimes(1.0, between(3, 12), 0.25)
    room = experiment.domain.box.grown(-diameter / 2, -diameter / 2)
    place = [rng.uniform(0.3, 0.7) * width, rng.uniform(0.3, 0.7) * depth]
    if rng.random() < 0.25:
        side = int(rng.integers(4))
        place[side // 2] = room[side] + (-1) ** side * between(0.01, 0.5)
    phantom = Phantom(
        x_mm=place[0],
        z_mm=place[1],
        diameter_mm=diameter,
        inclusion_kpa=sometimes(between(1, 300), between(8, 100), 0.6),
        background_kpa=sometimes(between(1, 300), between(10, 35), 0.6),
    )
    return phantom, experiment


def refined(phantom: Phantom, solved: Discretisation) -> np.ndarray:
    """A run with a higher degree, smaller cells, another s and a longer series."""
    used, experiment = solved.resolution, solved.experiment
    # A large run has already been refined once or more, and a further step costs minutes.
    small = unknowns(experiment, used) < 30_000
    resolution = dataclasses.replace(
        used,
        sizes=used.sizes.finer(1.5 if small else 1.1),
        degree=used.degree + 1,
        s=1.2 * used.s,
        terms=round(1.5 * used.terms),
        tail=experiment.solver.accuracy / 8 if small else used.tail / 2,
        dtype=np.float64 if small else used.dtype,
    )
    return Discretisation(phantom, experiment, resolution).tracked()


def measure(case: Case) -> dict[str, Any]:
    """The case's errors in per cent and its time, or why the solver stopped."""
    started = time.process_time()
    try:
        movie, solved = converge(*case)
    except (AccuracyError, InputError) as refusal:
        return {"stopped": str(refusal), "seconds": time.process_time() - started}
    seconds = time.process_time() - started
    reference = refined(case[0], solved)
    return {
        "error": error(movie, reference),
        "difference_error": error(np.diff(movie, axis=2), np.diff(reference, axis=2)),
        "accuracy": 100 * case[1].solver.accuracy,
        "seconds": seconds,
    }
