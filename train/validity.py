"""Whether an estimate can be trusted. One that cannot is withheld."""

from typing import Any, NamedTuple

import numpy as np

from shearsim.imaging.wave_checks import Signs
from shearsim.train.grid import Grid
from shearsim.train.settings import Valid

# A phantom at the end of a range may be estimated as lying this far past it.
_TOLERANCE = 1.1
# A classical map's quartiles differ by 4 at most at 3 dB, and by 15 or more where noise is timed.
_SCATTER = 10


class Estimate(NamedTuple):
    """One phantom's images, each (axial, map_lateral)."""

    modulus: np.ndarray
    """In kPa."""
    mask: np.ndarray | None = None
    first_stage: np.ndarray | None = None
    strangeness: float = 0.0
    """Above one, the network has seen nothing like these movies."""


def outside(modulus: Any, inside: Any, grid: Grid, valid: Valid) -> dict[str, tuple[Any, Any]]:
    """For each limit that is set: what is measured, and whether that is past it.

    Images are arrays or tensors, and `inside` is 0 or 1. An empty region passes.
    """
    regions = {"background_kpa": 1 - inside, "inclusion_kpa": inside}
    areas = {name: region.sum((-2, -1)) for name, region in regions.items()}
    found = {
        n: ((modulus * r).sum((-2, -1)) / (areas[n] + 1e-6), areas[n]) for n, r in regions.items()
    }
    area = areas["inclusion_kpa"]
    diameter = (area * (4 * grid.axial_step_mm * grid.map_step_mm / np.pi)) ** 0.5
    verdicts = {}
    for name, (value, size) in (found | {"diameter_mm": (diameter, area)}).items():
        if limits := getattr(valid, name):
            within = (value >= limits[0] / _TOLERANCE) & (value <= limits[1] * _TOLERANCE)
            verdicts[name] = value, ~within & (size > 0)
    if valid.edge_contact is not None:
        sides = [inside[..., end].sum(-1) * grid.axial_step_mm for end in (0, -1)]
        sides += [inside[..., end, :].sum(-1) * grid.map_step_mm for end in (0, -1)]
        cut = [side > valid.edge_contact * diameter for side in sides]
        verdicts["edge_contact"] = diameter, cut[0] | cut[1] | cut[2] | cut[3]
    return verdicts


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
        low, high = np.quantile(estimate.modulus, [0.25, 0.75])
        return "the wave is too weak to time over much of the map" * bool(high > _SCATTER * low)
    modulus, mask = estimate[:2]
    if mask is None:
        modulus, mask = np.median(modulus, keepdims=True), np.zeros((1, 1))
    for name, (value, beyond) in outside(modulus, mask.astype(float), grid, valid).items():
        if beyond and name == "edge_contact":
            return "the lesion runs past the window's edge, and the model knows only whole ones"
        if beyond:
            (low, high), (what, _, unit) = getattr(valid, name), name.partition("_")
            unit = unit.replace("kpa", "kPa")
            return (
                f"the {what} seems to be near {value:.3g} {unit}; "
                f"the model is valid from {low:.3g} to {high:.3g} {unit}"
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
