"""The load vector of a push, f = ∫ A₀·exp(−(x−x₀)²/2σx² − (z−z₀)²/2σz²)·v_z.

The quadrature follows the push and not the cells, so that a push far narrower than a cell keeps
its strength. A load is thus the transpose of a set of probes.
"""

import functools
import math

import numpy as np
from scipy.special import roots_legendre

from shearsim.simulate.experiment import Experiment
from shearsim.simulate.probes import grid_probes
from shearsim.simulate.resolution import Resolution, looseness
from shearsim.simulate.system import System

# Under 1e-6 of the force lies further out than this many standard deviations.
_FOOTPRINT = 5.0
_rule = functools.cache(roots_legendre)


def push_load(
    system: System, experiment: Experiment, resolution: Resolution, x_mm: float
) -> np.ndarray:
    """(node,): the z-components of the push at `x_mm`, scaled to give displacement in µm."""
    push, outer = experiment.push, experiment.domain.outer
    on_line = np.abs(system.cell_points_mm[..., 0] - x_mm).min(axis=1) < 3 * push.sigma_x_mm
    # The waves are shortest in the softest tissue that the push acts on.
    softest_kpa = system.young_kpa[on_line].min(initial=np.inf)
    step_mm = resolution.sizes.zones[0].size_mm / resolution.degree
    step_mm *= math.sqrt(min(softest_kpa / system.background_kpa, 1))
    # Far away, the points' forces blur into the Gaussian. Probes among them need a finer rule.
    if np.abs(experiment.tracking.lateral_mm).min() < _FOOTPRINT * push.sigma_x_mm:
        step_mm *= looseness(experiment) / 2
    x, x_weights = _gaussian(x_mm, push.sigma_x_mm, outer.left, outer.right, step_mm)
    z, z_weights = _gaussian(
        push.z_mm, push.sigma_z_mm, outer.top, outer.bottom, step_mm * resolution.sizes.stretch
    )
    # N/m³ is 1e-6 kPa/mm, and a mm is 1000 µm.
    weights = push.force_n_m3 * 1e-3 * np.outer(z_weights, x_weights)
    cells, shares = grid_probes(system, z, x)
    shares *= weights.reshape(-1, 1)
    return np.bincount(system.cell_nodes[cells].ravel(), shares.ravel(), system.nodes)


def _gaussian(
    centre: float, sigma: float, low: float, high: float, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points no further apart than `step`, and weights that include the Gaussian."""
    low, high = max(low, centre - _FOOTPRINT * sigma), min(high, centre + _FOOTPRINT * sigma)
    points, weights = _rule(math.ceil(math.hypot(20, np.pi / 2 * (high - low) / step)))
    points = (low + high) / 2 + (high - low) / 2 * points
    return points, (high - low) / 2 * weights * np.exp(-(((points - centre) / sigma) ** 2) / 2)
