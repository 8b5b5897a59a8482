"""The load vector of a push, f = ∫ b(x, z)·v_z, where b is its force density.

The quadrature follows the push and not the cells, so that a push far narrower than a cell keeps
its strength. A load is thus the transpose of a set of probes.
"""

import functools
import itertools
import math

import numpy as np
from scipy.special import roots_legendre

from shearsim.meshes.domain import Box
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.probes import grid_probes
from shearsim.simulate.push import Push
from shearsim.simulate.resolution import Resolution, looseness
from shearsim.simulate.system import System

# Under 1e-6 of the force lies further out than this many standard deviations.
_FOOTPRINT = 5.0
_rule = functools.cache(roots_legendre)


def push_load(
    system: System, experiment: Experiment, resolution: Resolution, x_mm: float
) -> np.ndarray:
    """(focus, node): the z-components of the push at `x_mm`, scaled to give motion in µm."""
    push, domain, step_mm = experiment.push, experiment.domain, resolution.sizes.zones[0].size_mm
    reach_mm, step_mm = 3 * push.widths_mm[0], step_mm / resolution.degree
    points = np.moveaxis(system.cell_points_mm, 2, 0)
    beams = [beam.grown(reach_mm, np.inf) for beam in push.beams(x_mm)]
    on_line = np.any([beam.distance(*points) == 0 for beam in beams], axis=(0, 2))
    # The waves are shortest in the softest tissue that the push acts on.
    softest_kpa = system.young_kpa[on_line].min(initial=np.inf)
    step_mm *= math.sqrt(min(softest_kpa / system.background_kpa, 1))
    # Far away, the points' forces blur together. Probes among them need a finer rule.
    if experiment.nearest_mm < _FOOTPRINT * push.widths_mm[0]:
        step_mm *= looseness(experiment) / (1 if experiment.steady_hz else 2)
    steps = step_mm, step_mm * resolution.sizes.stretch
    loads = np.zeros((len(push.foci_mm), system.nodes))
    for (load, deeper_mm), offset_mm in itertools.product(
        zip(loads, push.foci_mm, strict=True), push.comb_mm
    ):
        x, z, forces = _forces(push, x_mm + offset_mm, deeper_mm, domain.outer, steps)
        # N/m³ is 1e-6 kPa/mm, and a mm is 1000 µm.
        forces *= 1e-3 * push.transmitted(z)[:, None] * (x if domain.axisymmetric else 1)
        cells, shares = grid_probes(system, z, x)
        shares *= forces.reshape(-1, 1)
        load += np.bincount(system.cell_nodes[cells].ravel(), shares.ravel(), system.nodes)
    return loads


def _forces(
    push: Push, x_mm: float, deeper_mm: float, outer: Box, steps: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grid's x and z, and (z, x) of the force that each of its points stands for."""
    if field := push.field:
        values = field.values
        x = x_mm + np.linspace(*field.offset_mm, values.shape[1])
        z = deeper_mm + np.linspace(*field.depth_mm, len(values))
        x, across = _sampled(x, outer.left, outer.right, steps[0])
        z, down = _sampled(z, outer.top, outer.bottom, steps[1])
        return x, z, down @ values @ across.T
    x, across = _gaussian(x_mm, push.sigma_x_mm, outer.left, outer.right, steps[0])
    z, down = _gaussian(push.z_mm + deeper_mm, push.sigma_z_mm, outer.top, outer.bottom, steps[1])
    return x, z, push.force_n_m3 * np.outer(down, across)


def _points(low: float, high: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's points and weights, no further apart than `step`."""
    points, weights = _rule(math.ceil(math.hypot(20, np.pi / 2 * (high - low) / step)))
    return (low + high) / 2 + (high - low) / 2 * points, (high - low) / 2 * weights


def _gaussian(
    centre: float, sigma: float, low: float, high: float, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points, and weights that include the Gaussian."""
    low, high = max(low, centre - _FOOTPRINT * sigma), min(high, centre + _FOOTPRINT * sigma)
    points, weights = _points(low, high, step)
    return points, weights * np.exp(-(((points - centre) / sigma) ** 2) / 2)


def _sampled(
    samples: np.ndarray, low: float, high: float, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Points, and (point, sample) weights.

    A spline through the points stands for the test function, so the force may be far rougher.
    """
    from scipy.interpolate import BSpline, make_interp_spline  # It is large, and seldom needed.

    low, high = max(low, samples[0]), min(high, samples[-1])
    points = _points(low, high, step / 2)[0]
    knots, (nodes, weights) = np.union1d(samples.clip(low, high), points), _rule(3)
    half = np.diff(knots)[:, None] / 2
    fine = (knots[:-1, None] + half * (1 + nodes)).ravel()
    hats = BSpline.design_matrix(fine, np.pad(samples, 1, "edge"), 1)
    spline = make_interp_spline(points, np.eye(len(points)))(fine)
    return points, (spline.T * (half * weights).ravel()) @ hats
