"""Seeded random cases, and their errors against refined runs."""

import dataclasses
import math
import time
from typing import Any

import numpy as np

from shearsim import Phantom, draw, load_recipe
from shearsim.base import AccuracyError, InputError
from shearsim.datasets.scenes import corners
from shearsim.meshes.domain import SIDES
from shearsim.simulate.calibration import RANGES, UNEVEN_RANGES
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
    return draw("paper", index, 2027)


def corner_case(index: int) -> Case:
    return corners(load_recipe("paper"))[index]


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


def realistic_case(index: int) -> Case:
    return draw("realistic", index, 2027)


def uneven_case(index: int) -> Case:
    """Anywhere that one solve is trusted for tissue that is viscous, varying or irregular."""
    rng = np.random.default_rng([3, index])
    phantom, experiment = calibrated_case(10_000 + index)
    # A quarter of the values are at their lowest, which turns most features off.
    v = {
        name: float(low + (high - low) * rng.beta(0.6, 0.6) * (rng.random() > 0.25))
        for name, (low, high) in UNEVEN_RANGES.items()
    }
    v |= {"spicules": round(v["spicules"]), "angle_deg": rng.uniform(0, 180), "seed": index}
    window, moved = experiment.window, rng.uniform(-0.3, 0.3, 2)
    v["diameter_mm"] = min(max(v["diameter_mm"], 0.01), window.right - window.left)
    centres = window.grown(-v["diameter_mm"] / 2, -v["diameter_mm"] / 2)
    for name, ends, shift in zip(("x_mm", "z_mm"), (centres[:2], centres[2:]), moved, strict=True):
        v[name] = float(ends[0] + (ends[1] - ends[0]) * rng.beta(0.6, 0.6) + shift)
    experiment = experiment.replace(
        domain={"margin_mm": 300},
        push={"attenuation_db_cm_mhz": v["attenuation_db_cm"] / 5},
        tracking={name: v[name] for name in ("delay_ms", "lost_ms")}
        | {
            "frames": round(
                (8.25 - v["delay_ms"] + rng.uniform(-1.5, 1.5)) * experiment.tracking.frame_rate_khz
            )
            + 1
        },
    )
    return phantom.replace(**{n: v[n] for n in v if n in Phantom.model_fields}), experiment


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


def rich_case(index: int) -> Case:
    """One to several of the features that always take a second solve."""
    rng = np.random.default_rng([4, index])

    def sometimes(value: Any, otherwise: Any, chance: float = 0.3) -> Any:
        return value if rng.random() < chance else otherwise

    def tissue() -> dict[str, Any]:
        arms = [{"shear_kpa": rng.uniform(1, 20), "rate_per_s": 10 ** rng.uniform(2, 4)}]
        return {
            "kpa": 5 * 30 ** rng.random(),
            "pa_s": sometimes(rng.uniform(0, 4), 0),
            "maxwell": sometimes(arms, []),
            "variation": sometimes(rng.uniform(0, 0.3), 0),
        }

    def shape(about_axis: bool) -> dict[str, Any]:
        return {
            "x_mm": 0 if about_axis else rng.uniform(10, 28),
            "z_mm": rng.uniform(10, 30),
            "diameter_mm": rng.uniform(2, 14),
            "aspect": sometimes(rng.uniform(0.2, 1), 1),
            "angle_deg": rng.uniform(0, 180),
            "roughness": sometimes(rng.uniform(0, 0.4), 0),
            "spicules": sometimes(int(rng.integers(17)), 0),
            "spicule_length": rng.uniform(0, 1.5),
        }

    about_axis, top = sometimes(True, False, 0.25), rng.uniform(3, 25)
    angles = np.sort(rng.uniform(0, 1, 5) + np.arange(5)) * 2 * np.pi / 5
    star = (
        rng.uniform(10, 28, 2) + rng.uniform(2, 7, (5, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    )
    layer = {
        "top_mm": top,
        "bottom_mm": top + rng.uniform(0.5, 10),
        "tilt_deg": rng.uniform(-20, 20),
    }
    phantom = Phantom(
        **shape(about_axis),
        **{f"inclusion_{key}": value for key, value in tissue().items()},
        **{f"background_{k}": v for k, v in (tissue() | {"kpa": rng.uniform(8, 40)}).items()},
        layers=sometimes([tissue() | layer], [], 0.4),
        polygons=sometimes([tissue() | {"points_mm": star.tolist()}], []),
        inclusions=sometimes([tissue() | shape(about_axis) for _ in range(2)], [], 0.4),
        seed=index,
    )
    push = sometimes({"foci_mm": (-6, 0, 6), "sigma_z_mm": 3, "duration_ms": 0.15}, {})
    push |= (
        {"count": 1, "x_mm": 0} if about_axis else sometimes({"count": 1, "comb_mm": (0, 14)}, {})
    )
    return phantom, Experiment(
        domain={
            "margin_mm": sometimes(0, 300),
            "geometry": "axisymmetric" if about_axis else "plane",
        },
        push=push | {"attenuation_db_cm_mhz": sometimes(0.5, 0)},
        tracking={"axial_pixels": 42, "axial_step_mm": 0.5, "lost_ms": sometimes(0.8, 0)}
        | {"quantity": sometimes("velocity", "displacement", 0.15)},
    )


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
