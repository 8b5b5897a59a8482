"""Classical speed estimators as modulus maps on a recipe's label grid."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from shearsim.datasets.recipe import Recipe
from shearsim.imaging.movies import mean_frequency_khz
from shearsim.imaging.phase_velocity import LPVI
from shearsim.imaging.time_of_flight import TimeOfFlight
from shearsim.simulate.experiment import Tracking
from shearsim.train.grid import Grid

# These, and the defaults of LPVI, were chosen on validation splits of `paper`, at 11 dB.
_AVERAGE_MM = 3.1
_LOW_KHZ, _HIGH_KHZ = 1.0, 1.5
_FIT_MM = 2.1
_MEDIAN_MM = 1.0
# The mean frequency of its waves is hardly ever below this.
_SHARP_KHZ = 0.38


def prepared(movies: np.ndarray, recipe: Recipe) -> np.ndarray:
    """A recipe's movies as displacement with a peak of one, since the estimators square it."""
    if recipe.lost_range_ms[1] and recipe.tracking.quantity == "displacement":
        # The jump from the lost frames' zeros would be timed as a wave.
        first = np.argmax(movies.any(axis=(0, 2, 3)) & (recipe.tracking.time_ms >= 0))
        movies = movies[:, np.arange(recipe.tracking.frames).clip(first)]
    if recipe.tracking.quantity == "velocity":
        movies = np.cumsum(movies, axis=1)
    return movies / np.abs(movies).max()


def time_of_flight_map(movies: np.ndarray, recipe: Recipe) -> np.ndarray:
    """(axial, map_lateral) in kPa, from (push, time, axial, lateral). NaN if nothing is timed."""
    tracking = recipe.tracking
    rows = _odd(_AVERAGE_MM / tracking.axial_step_mm)
    smooth = ndimage.uniform_filter1d(movies, rows, axis=-2)
    lines = min(max(_odd(_FIT_MM / tracking.lateral_step_mm), 3), tracking.lateral_pixels)
    lower = _band_scale(movies, tracking)
    method = TimeOfFlight(low_khz=lower * _LOW_KHZ, high_khz=lower * _HIGH_KHZ, lines=lines)
    axes = tracking.time_ms, tracking.lateral_mm
    return _map(lambda chosen: method.speed_map(smooth[..., chosen, :], *axes), recipe)


def lpvi_map(movies: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Likewise, by local phase velocity."""
    tracking, usual = recipe.tracking, LPVI()
    lower = min(0.35 * tracking.frame_rate_khz / usual.high_khz, _band_scale(movies, tracking))
    method = LPVI(low_khz=lower * usual.low_khz, high_khz=lower * usual.high_khz)
    axes = tracking.time_ms, tracking.axial_mm, tracking.lateral_mm
    return _map(lambda chosen: method.speed_map(movies, *axes, chosen), recipe)


CLASSICAL = {"time_of_flight": time_of_flight_map, "lpvi": lpvi_map}


def _band_scale(movies: np.ndarray, tracking: Tracking) -> float:
    """A wide push, or viscosity, leaves no wave in the usual band, only the push's near field."""
    rows = round(1 / tracking.axial_step_mm)
    mean_khz = mean_frequency_khz(movies, tracking.frame_rate_khz, rows)
    return float(np.clip((mean_khz / _SHARP_KHZ) ** 1.5, 0.02, 1))


def _map(speed_at: Callable[[np.ndarray], np.ndarray], recipe: Recipe) -> np.ndarray:
    """The pushes merge as slowness, in which timing errors are symmetric."""
    grid, material = Grid.of(recipe), recipe.material
    # Both methods average over depth, so neighbouring rows differ little and only some are timed.
    step = _odd(_odd(_AVERAGE_MM / grid.axial_step_mm) / 6)
    chosen = np.arange(step // 2, grid.axial_pixels + step // 2, step)
    speed = speed_at(chosen.clip(max=grid.axial_pixels - 1))
    slowness = 1 / speed.repeat(step, axis=-2)[:, : grid.axial_pixels]
    timed = np.isfinite(slowness)
    if not timed.any():
        return np.full((grid.axial_pixels, grid.map_pixels), np.nan)
    total, weight = (
        grid.merge(np.stack([grid.on_columns(one, push) for push, one in enumerate(values)]))
        for values in (np.where(timed, slowness, 0), timed.astype(float))
    )
    # A pixel that no push timed takes the nearest one that was.
    nearest = tuple(ndimage.distance_transform_edt(weight < 1e-6, return_indices=True)[1])
    size = _odd(_MEDIAN_MM / grid.axial_step_mm), _odd(_MEDIAN_MM / grid.map_step_mm)
    merged = ndimage.median_filter(total[nearest] / weight[nearest], size)
    return 2 * (1 + material.poisson_ratio) * material.density_kg_m3 / merged**2 / 1000


def _odd(count: float) -> int:
    return 2 * int(count / 2) + 1
