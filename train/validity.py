"""Whether an estimate can be trusted. One that cannot is withheld."""

from typing import Any, NamedTuple

import numpy as np

from shearsim.imaging.wave_checks import Signs
from shearsim.train.grid import Grid
from shearsim.train.settings import Valid

# A phantom at the end of a range may be estimated as lying this far past it.
_TOLERANCE = 1.1


class Estimate(NamedTuple):
    """One phantom's images, each (axial, map_lateral)."""

    modulus: np.ndarray
    """In kPa."""
    mask: np.ndarray | None = None
    first_stage: np.ndarray | None = None
    strangeness: float = 0.0
    """Above one, the network has seen nothing like these movies."""


def outside(modulus: Any, inside: Any, valid: Valid) -> dict[str, tuple[Any, Any]]:
    """For each range: the region's mean, and whether that is outside it.

    Images are arrays or tensors, and `inside` is 0 or 1. An empty region is not outside.
    """
    found = {}
    for name, region in ("background_kpa", 1 - inside), ("inclusion_kpa", inside):
        if limits := getattr(valid, name):
            area = region.sum((-2, -1))
            mean = (modulus * region).sum((-2, -1)) / (area + 1e-6)
            within = (mean >= limits[0] / _TOLERANCE) & (mean <= limits[1] * _TOLERANCE)
            found[name] = mean, ~within & (area > 0)
    return found


def fault(estimate: Estimate, movies: np.ndarray, grid: Grid, valid: Valid | None) -> str:
    """Why the estimate is not to be trusted, or nothing. A classical method has no `valid`."""
    signs = Signs.of(movies, grid.axial_step_mm, grid.lateral_mm)
    if signs.fault:
        return signs.fault
    if valid and signs.one_sided < (valid.one_sided or 0):
        return "the motion swings both ways alike; is it velocity, and not displacement?"
    if not np.isfinite(estimate.modulus).all():
        return "the method finds no wave speed"
    if valid is None:
        return ""
    modulus, mask = estimate[:2]
    if mask is None:
        modulus, mask = np.median(modulus, keepdims=True), np.zeros((1, 1))
    for name, (mean, beyond) in outside(modulus, mask.astype(float), valid).items():
        if beyond:
            low, high = getattr(valid, name)
            return (
                f"the {name.removesuffix('_kpa')} seems to be near {mean:.3g} kPa; "
                f"the model is valid from {low:.3g} to {high:.3g} kPa"
            )
    if not estimate.strangeness <= 1:
        return "the waves are unlike those that the model was trained on"
    return ""


def checked(
    estimate: Estimate, movies: np.ndarray, grid: Grid, valid: Valid | None
) -> tuple[np.ndarray, np.ndarray, str]:
    """The modulus, the mask and any fault. With a fault they are NaN and empty."""
    found, nothing = fault(estimate, movies, grid, valid), np.zeros(estimate.modulus.shape, bool)
    if found:
        return np.full(nothing.shape, np.nan, np.float32), nothing, found
    mask = nothing if estimate.mask is None else estimate.mask
    return estimate.modulus.astype(np.float32), mask, ""
