"""The problems that the solver takes on. They can be told without meshing."""

import math

from shearsim.base import InputError
from shearsim.meshes.phantom import Phantom
from shearsim.simulate.calibration import is_calibrated
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.resolution import (
    PUSHES,
    REFINEMENT,
    Resolution,
    derive,
    least_viscosity,
    reach_mm,
)

MAX_UNKNOWNS = 2_000_000
MAX_TERMS = 20_000
LEAST_PA_S = 0.25
MAX_SERIES_VALUES = 500_000_000


def most_terms(experiment: Experiment, resolution: Resolution) -> int:
    """The length past which a series is given up."""
    pushes, frames, *grid = experiment.shape
    components = 1 + (experiment.tracking.components == "both")
    per_term = min(pushes, PUSHES) * math.prod(grid) * components + 4 * frames
    return min(MAX_TERMS, 10 * resolution.terms + 500, MAX_SERIES_VALUES // per_term)


def unknowns(experiment: Experiment, resolution: Resolution) -> float:
    return resolution.sizes.cell_count(experiment.domain.outer) * resolution.degree**2


def excess(experiment: Experiment, resolution: Resolution) -> str | None:
    """What these settings would take past a limit, and how to avoid it."""
    if not (count := unknowns(experiment, resolution)) <= MAX_UNKNOWNS:
        return (
            f"the mesh would have {count:.2g} unknowns, and the limit is {MAX_UNKNOWNS:,}; "
            "loosen solver.accuracy, shrink the domain, or raise the lowest modulus"
        )
    if resolution.terms > (limit := most_terms(experiment, resolution)):
        return (
            f"the time series would have {resolution.terms:,} terms, and the limit is {limit:,}; "
            "loosen solver.accuracy, lower tracking.frames, or track fewer pixels"
        )
    return None


def least_resolutions(phantom: Phantom, experiment: Experiment) -> list[Resolution]:
    """The solves that this phantom is sure to need."""
    refinements = [1.0] if is_calibrated(phantom, experiment) else [1.0, REFINEMENT]
    return [derive(phantom, experiment, refinement) for refinement in refinements]


def check_solvable(phantom: Phantom, experiment: Experiment) -> None:
    travel_mm, nearest_mm = 2 * reach_mm(phantom, experiment), experiment.nearest_mm
    if not experiment.steady_hz and travel_mm < (nearest_mm - 3 * experiment.push.widths_mm[0]) / 5:
        raise InputError(
            f"with background_kpa {phantom.background_kpa:g}, a shear wave travels {travel_mm:.2g} "
            f"mm within the record, but the nearest probe is {nearest_mm:g} mm from the push; "
            "check the modulus's unit, or raise tracking.frames"
        )
    if any(experiment.steady_hz) and least_viscosity(phantom, experiment) < LEAST_PA_S * (1 - 1e-9):
        raise InputError(
            "with so little viscosity, a lesion echoes for too long to solve for; give "
            f"inclusion_pa_s, background_pa_s and any other region's pa_s {LEAST_PA_S} or more"
        )
    if fault := excess(experiment, least_resolutions(phantom, experiment)[-1]):
        raise InputError(
            f"with background_kpa {phantom.background_kpa:g} and inclusion_kpa "
            f"{phantom.inclusion_kpa:g}, {fault}"
        )
