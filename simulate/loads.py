"""The load vector of a push, f = ∫ A₀·exp(−(x−x₀)²/2σx² − (z−z₀)²/2σz²)·v_z.

The quadrature follows the push and not the cells, so that a push far narrower than a cell keeps
its strength. A load is thus the transpose of a set of probes.
"""

import functools
import math

import numpy as np
from scipy.special import roots_legendre

from shearsim.meshes.sizes import Sizes
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.probes import probe_matrix
from shearsim.simulate.system import System

# Under 1e-6 of the force lies further out than this many standard deviations.
_FOOTPRINT = 5.0
_rule = functools.cache(roots_legendre)


def push_load(system: System, experiment: Experiment, sizes: Sizes, x_mm: float) -> np.ndarray:
    """(node,): the z-components of the push at `x_mm`, scaled to give displacement in µm."""
    push, outer = experiment.push, experiment.domain.outer
    step_mm = float(sizes.at(np.array(x_mm), np.array(push.z_mm))) / system.element.degree
    # Far away, the points' forces blur into the Gaussian. Probes among them need a finer rule.
    if np.abs(experiment.tracking.lateral_mm).min() < _FOOTPRINT * push.sigma_x_mm:
        step_mm /= 3
    x, x_weights = _gaussian(x_mm, push.sigma_x_mm, outer.left, outer.right, step_mm)
    z, z_weights = _gaussian(
        push.z_mm, push.sigma_z_mm, outer.top, outer.bottom, step_mm * sizes.stretch
    )
    # N/m³ is 1e-6 kPa/mm, and a mm is 1000 µm.
    weights = push.force_n_m3 * 1e-3 * np.outer(z_weights, x_weights)
    return weights.ravel() @ probe_matrix(system, z, x)


def _gaussian(
    centre: float, sigma: float, low: float, high: float, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points no further apart than `step`, and weights that include the Gaussian."""
    low, high = max(low, centre - _FOOTPRINT * sigma), min(high, centre + _FOOTPRINT * sigma)
    points, weights = _rule(16 + math.ceil(np.pi / 2 * (high - low) / step))
    points = (low + high) / 2 + (high - low) / 2 * points
    return points, (high - low) / 2 * weights * np.exp(-(((points - centre) / sigma) ** 2) / 2)
