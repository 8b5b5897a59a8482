"""Time of flight as a modulus map on a store's label grid, to stand beside the networks."""

import numpy as np
from scipy import ndimage

from shearsim.datasets.recipe import Recipe
from shearsim.imaging.time_of_flight import TimeOfFlight
from shearsim.train.grid import Grid

# These were chosen on the validation split of `paper`, at 11 dB.
_AVERAGE_MM = 3.1
_HIGH_KHZ = 1.5
_MEDIAN_MM = 1.0


def time_of_flight_map(movies: np.ndarray, recipe: Recipe) -> np.ndarray:
    """(axial, map_lateral) in kPa, from (push, time, axial, lateral). NaN if nothing is timed.

    The pushes merge as slowness, in which timing errors are symmetric.
    """
    grid, tracking, material = Grid.of(recipe), recipe.tracking, recipe.material
    rows = _odd(_AVERAGE_MM / grid.axial_step_mm)
    # Averaged rows differ little from their neighbours, so only some are timed.
    step = _odd(rows / 6)
    chosen = np.arange(step // 2, grid.axial_pixels + step // 2, step).clip(
        max=grid.axial_pixels - 1
    )
    smooth = ndimage.uniform_filter1d(movies, rows, axis=-2)[..., chosen, :]
    method = TimeOfFlight(high_khz=_HIGH_KHZ, lines=min(3, grid.lateral_pixels))
    speed = method.speed_map(smooth, tracking.time_ms, tracking.lateral_mm)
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
