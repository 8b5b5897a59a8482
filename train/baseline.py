"""Time of flight as a modulus map on a store's label grid, to stand beside the networks."""

import numpy as np
from scipy import ndimage

from shearsim.datasets.recipe import Recipe
from shearsim.imaging.time_of_flight import TimeOfFlight
from shearsim.train.grid import Grid


def time_of_flight_map(
    movies: np.ndarray,
    recipe: Recipe,
    depth_mm: float = 2.1,
    high_khz: float = 1.0,
    lines: int = 3,
    median_mm: float = 2.0,
) -> np.ndarray:
    """(axial, map_lateral) in kPa, from (push, time, axial, lateral). NaN if nothing is timed.

    The pushes merge as slowness, in which timing errors are symmetric, and a median filter
    follows. The defaults were chosen on the validation split of `paper` at 11 dB.
    """
    grid, tracking, material = Grid.of(recipe), recipe.tracking, recipe.material
    rows = _odd(depth_mm / grid.axial_step_mm)
    method = TimeOfFlight(rows=rows, high_khz=high_khz, lines=min(lines, grid.lateral_pixels))
    slowness = 1 / method.speed_map(movies, tracking.time_ms, tracking.lateral_mm)
    timed = np.isfinite(slowness)
    if not timed.any():
        return np.full((grid.axial_pixels, grid.map_pixels), np.nan)
    total, weight = (
        grid.merge(np.stack([grid.on_columns(one, push) for push, one in enumerate(values)]))
        for values in (np.where(timed, slowness, 0), timed.astype(float))
    )
    # A pixel that no push timed takes the nearest one that was.
    nearest = tuple(ndimage.distance_transform_edt(weight < 1e-6, return_indices=True)[1])
    size = _odd(median_mm / grid.axial_step_mm), _odd(median_mm / grid.map_step_mm)
    merged = ndimage.median_filter(total[nearest] / weight[nearest], size)
    return 2 * (1 + material.poisson_ratio) * material.density_kg_m3 / merged**2 / 1000


def _odd(count: float) -> int:
    return 2 * int(count / 2) + 1
