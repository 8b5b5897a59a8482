"""Putting a recording on a recipe's grid, or finding the recipe that it already has."""

import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from shearsim.base import InputError, named
from shearsim.datasets.layouts import step_of
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.recordings import Recording

# Tissue is simulated this far to the sides of, and below, all that is pushed or tracked.
ROOM_MM = 6.25
# The longest steps that are interpolated over, as multiples of the grid's own.
_COARSEST = {"time": 1.61, "depth": 4.01, "lateral": 0.72}
_SPACING_TOLERANCE_MM = 0.02


def placed(recording: Recording, recipe: Recipe) -> Recipe:
    """A model's recipe, moved in depth to the recording's focus."""
    known, z = recording.acquisition, recording.axial_mm
    tracking, push = recipe.tracking, recipe.push
    _require_pushes(recording, recipe)
    if len(z) != tracking.axial_pixels or not np.allclose(z, tracking.axial_mm, atol=1e-3):
        known.require("focus_mm")
    duration_ms = known.push_duration_ms or push.duration_ms
    focus_mm = push.z_mm if known.focus_mm is None else known.focus_mm
    if (focus_mm, duration_ms) == (push.z_mm, push.duration_ms):
        return recipe
    shift = focus_mm - push.z_mm
    _require_cover("depths", "mm", z, tracking.axial_mm + shift, 0.5)
    return recipe.replace(
        domain={"depth_mm": recipe.domain.depth_mm + max(shift, 0)},
        push={"z_mm": focus_mm, "duration_ms": duration_ms},
        tracking={"top_mm": round(tracking.top_mm + shift, 9)},
    )


def _require_pushes(recording: Recording, recipe: Recipe) -> None:
    x, push = recording.push_x_mm, recipe.push
    wanted = push.positions_mm - push.x_mm
    if len(x) != push.count or np.abs(x - x[0] - wanted).max() > _SPACING_TOLERANCE_MM:
        found = ", ".join(f"{gap:g}" for gap in dict.fromkeys(np.diff(x).round(3)))
        raise InputError(
            f"the model takes {push.count} pushes"
            + f" with a spacing_mm of {push.spacing_mm:g}" * (push.count > 1)
            + f", and the recording has {len(x)}"
            + f" with {found}" * (len(x) > 1)
        )


def own_recipe(recording: Recording, like: Recipe, nearest_mm: float = 0) -> Recipe:
    """`like`, with the recording's own pushes and grid.

    Its lines are those that all the pushes have on their longer side, from `nearest_mm` out.
    """
    time, z, lateral, x, known = recording[1:6]
    spacing = round(float(np.diff(x).mean()), 6) if len(x) > 1 else like.push.spacing_mm
    if np.abs(x - x[0] - spacing * np.arange(len(x))).max() > _SPACING_TOLERANCE_MM:
        raise InputError("push_x_mm: the pushes must be evenly spaced")
    step, axial_step, frame_ms = step_of(lateral[0]), step_of(z), step_of(time)
    low, high = lateral[:, 0].max(), lateral[:, -1].min()
    lines = lateral[0, 0] + step * np.arange(round(np.ptp(lateral[0]) / step) + 1)
    lines = lines[(lines > low - 0.01 * step) & (lines < high + 0.01 * step)]
    lines = lines[(lines if high >= -low else -lines) > nearest_mm - 0.01 * step]
    if len(lines) < 2:
        raise InputError(f"the pushes share fewer than 2 lines, {nearest_mm:g} mm or more away")
    # Rounding must not carry a line under the push over to the other side.
    lines -= min(lines[0], 0) if high >= -low else max(lines[-1], 0)
    if z[0] < -1e-6:
        raise InputError(f"top_mm: the first row lies at a depth of {z[0]:g} mm, above the tissue")
    reach = np.add.outer([0, spacing * (len(x) - 1)], [0, *lines[[0, -1]]])
    focus_mm = float(z[0] + z[-1]) / 2 if known.focus_mm is None else known.focus_mm
    lost_ms = max(like.lost_range_ms[1], float(time[0]) if known.lost_ms else 0)
    return like.plain().replace(
        vary={"lost_ms": (0, lost_ms) if lost_ms else None},
        domain={
            "width_mm": max(round(np.ptp(reach) + 2 * ROOM_MM), like.domain.width_mm),
            "depth_mm": max(round(max(z[-1], focus_mm) + ROOM_MM), like.domain.depth_mm),
        },
        push={
            "count": len(x),
            "x_mm": round(ROOM_MM - reach.min(), 6),
            "spacing_mm": spacing,
            "z_mm": round(focus_mm, 6),
            "duration_ms": known.push_duration_ms or like.push.duration_ms,
        },
        tracking={
            "frames": int(time[-1] / frame_ms + 0.01) + 1,
            "frame_rate_khz": float(f"{1 / frame_ms:.4g}"),
            "offset_mm": round(lines[0] - step / 2, 10),
            "lateral_pixels": len(lines),
            "lateral_step_mm": step,
            "top_mm": round(z[0] - axial_step / 2, 6) + 1e-9 * (z[0] < 1e-6),
            "axial_pixels": round(np.ptp(z) / axial_step) + 1,
            "axial_step_mm": axial_step,
        },
        labels={"lateral_step_mm": min(step, like.labels.lateral_step_mm)},
    )


def blank_ms(recording: Recording, recipe: Recipe) -> float:
    """Until when the frames are zeros: before the push, and while lost if the recipe has that."""
    time, (least_ms, most_ms) = recording.time_ms, recipe.lost_range_ms
    # A trigger that fires early loses a frame more.
    most_ms -= min(*recipe.vary.trigger_ms or (0,), 0) if most_ms else 0
    return float(max(least_ms, min(time[0] - 0.5 * step_of(time), most_ms)))


def on_grid(recording: Recording, recipe: Recipe, strict: bool = True) -> np.ndarray:
    """The movies at the recipe's frames, rows and lines, by cubic splines.

    A recording that does not cover them is refused. If `strict`, so is one that is too coarse.
    """
    movies, time, z = recording[:3]
    tracking = recipe.tracking
    wanted = tracking.time_ms
    blank = wanted < blank_ms(recording, recipe) - 1e-9
    wanted = wanted[~blank]
    if time[0] > wanted[0] + 0.5 * step_of(time):
        if strict and time[0] > wanted[0] + 2.01 * max(step_of(time), 1 / tracking.frame_rate_khz):
            raise InputError(
                f"the first frame is {time[0]:g} ms after the push begins, and the model takes "
                f"frames from {wanted[0]:g} ms on; is push_ms right?"
            )
        # The tissue is at rest when the push begins.
        early = np.linspace(0, time[0], max(round(time[0] / step_of(time)), 1) + 1)[:-1]
        bridge = movies[:, :1] * (early / time[0]).astype(np.float32)[:, None, None]
        movies, time = np.concatenate([bridge, movies], 1), np.concatenate([early, time])
    with named("the record is too short: "):
        _require_cover("frames", "ms", time, wanted, 0.5)
    _require_cover("depths", "mm", z, tracking.axial_mm, 0.5)
    for lateral in recording.lateral_mm:
        with named("the offset from the push is not the model's: "):
            _require_cover("lines", "mm", lateral, tracking.lateral_mm, 0.05)
    # Rows that would be skipped are averaged in, which lowers the noise.
    if half := int(tracking.axial_step_mm / step_of(z) / 2):
        movies = ndimage.uniform_filter1d(movies, 2 * half + 1, axis=2, mode="nearest")
    movies = _along(movies, -2, z, tracking.axial_mm, "depth", strict)
    movies = _along(movies, -3, time, wanted, "time", strict)
    if blank.any():
        movies = np.pad(movies, [(0, 0), (int(blank.sum()), 0), (0, 0), (0, 0)])
    pushes = zip(movies, recording.lateral_mm, strict=True)
    return np.stack([_along(m, -1, x, tracking.lateral_mm, "lateral", strict) for m, x in pushes])


def _require_cover(what: str, unit: str, have: np.ndarray, want: np.ndarray, steps: float) -> None:
    slack = steps * step_of(have) + 1e-6
    if want[0] < have[0] - slack or want[-1] > have[-1] + slack:
        raise InputError(
            f"the model takes {what} from {want[0]:.4g} to {want[-1]:.4g} {unit}, "
            f"and the recording has {have[0]:.4g} to {have[-1]:.4g}"
        )


def _along(
    values: np.ndarray, axis: int, have: np.ndarray, want: np.ndarray, name: str, strict: bool
) -> np.ndarray:
    nearest = np.interp(want, have, np.arange(len(have))).round().astype(int)
    if np.abs(have[nearest] - want).max() <= 0.02 * (step := np.diff(want).min()):
        return values if len(want) == len(have) else values.take(nearest, axis)
    gap = np.diff(have[max(nearest[0] - 1, 0) : nearest[-1] + 2]).max()
    if strict and gap > _COARSEST[name] * step:
        unit = "ms" if name == "time" else "mm"
        raise InputError(
            f"the {name} steps of {gap:.3g} {unit} are too long to resample; the model takes its "
            f"own points, {step:.3g} {unit} apart, or steps up to {_COARSEST[name] * step:.2g}"
        )
    used = np.arange(max(nearest[0] - 8, 0), min(nearest[-1] + 9, len(have)))
    degree = 3 if len(used) > 3 else 1
    spline = make_interp_spline(have[used], values.take(used, axis), degree, axis=axis)
    return spline(want).astype(np.float32)
