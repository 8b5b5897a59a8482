"""From an accuracy to a mesh and a series, without solving anything.

A push sends out a wave whose spectrum is known in advance. The cells are sized so that what they
cannot carry of it is within the accuracy. The numbers here were fitted for the least time at a
given error, against refined runs; `calibration` says where they alone can be relied on.
"""

import math
from dataclasses import dataclass

import numpy as np

from shearsim.meshes.domain import Box
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.sizes import Sizes, Zone
from shearsim.simulate.experiment import Experiment

# Pushes that are solved together.
PUSHES = 4
# From one solve to the finer one that checks it. Smooth errors fall by its fourth power or more.
REFINEMENT = 1.35
# The phase across one cell, for each degree, at which the mesh stops carrying a wave.
_RADIANS_PER_DEGREE = 1.72
_GROWTH = 0.4


@dataclass(frozen=True)
class Resolution:
    """The numerical settings of one solve."""

    sizes: Sizes
    """The first zone has the size that the wave asks for in the background."""
    degree: int
    s: float
    """The Laguerre functions' scale, per ms."""
    terms: int
    """The least length of the series."""
    tail: float
    """The series goes on until its last fifth changes the frames by less than this share."""
    dtype: type


def derive(phantom: Phantom, experiment: Experiment, refinement: float = 1.0) -> Resolution:
    """The settings for the experiment's accuracy, made `refinement` times finer."""
    accuracy, record_ms = experiment.solver.accuracy, experiment.tracking.record_ms
    speed = experiment.material.shear_speed_m_s(phantom.background_kpa)
    omega, share = _spectrum(experiment, speed)
    beyond = np.cumsum(share[::-1])[::-1]

    def frequency_at(squared_error: np.ndarray, error: float) -> float:
        return float(np.interp(-2 * np.log(error), -np.log(squared_error + 1e-30), omega))

    # Cells spoil a wave in proportion to (ω/cutoff)^(degree − ½), and at worst all of it.
    degree = 5 + (accuracy < 3e-3) + (accuracy < 3e-4)
    growing = omega ** (2 * degree - 1)
    spoilt = np.cumsum(share * growing) / growing + beyond - share
    # An echo crosses the probes a second time, from further away, and the inclusion that sends it
    # shades the direct wave. Both raise the relative error.
    cutoff = frequency_at(spoilt, accuracy / (1 + 5.6 * _echo(phantom, experiment)))
    size_mm = _RADIANS_PER_DEGREE * degree * speed / cutoff
    # Cells that only the domain limits would not shrink when refined, and would agree by default.
    size_mm = min(size_mm, _longest_mm(experiment))
    # N terms hold frequencies up to ω at time t if N ≥ t(ω² + s²)/2s, which is least at s = ω.
    s = max(frequency_at(beyond, 3 * accuracy), 8 / record_ms)
    # Rounding acts like a change of ω² by ε·s², whose effect grows with the square of time.
    single = 4e-9 * (s * record_ms) ** 2 + 3e-5 < accuracy / 5
    return Resolution(
        _sizes(phantom, experiment, size_mm).finer(refinement),
        degree,
        s,
        math.ceil(refinement * (0.8 * s * record_ms + 8)),
        accuracy * max(0.8 / refinement**3, 0.3),
        np.float32 if single else np.float64,
    )


def _spectrum(experiment: Experiment, speed: float) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies in rad/ms, and the share of the direct wave's squared displacement at each."""
    push = experiment.push
    narrow, wide = sorted((push.sigma_x_mm, push.sigma_z_mm))
    # The walls cut off a push that is wider than the domain.
    narrow = min(narrow, _longest_mm(experiment))
    # A plane wave leaves a lasting step, 1/ω. The push's length and the record's end undo it.
    slowest = speed / wide / 2 + 1 / experiment.tracking.record_ms
    omega = np.geomspace(
        min(slowest, 1 / push.duration_ms, speed / narrow) / 10, 7 * speed / narrow + slowest, 400
    )
    power = np.abs(push.spectrum(omega)) ** 2 * np.exp(-((omega * narrow / speed) ** 2))
    power *= omega / (omega**2 + slowest**2)
    return omega, power / power.sum()


def _longest_mm(experiment: Experiment) -> float:
    """The longest scale that the mesh is sized for, however long the waves."""
    return min(experiment.domain.width_mm, experiment.domain.depth_mm) / 6


def _echo(phantom: Phantom, experiment: Experiment) -> float:
    """The inclusion's reflection coefficient, times the share of the front that it meets."""
    inside, outside = math.sqrt(phantom.inclusion_kpa), math.sqrt(phantom.background_kpa)
    share = min(phantom.diameter_mm / (2 * experiment.push.sigma_z_mm), 1) ** 0.85
    # A soft inclusion casts no shade.
    return share * abs(inside - outside) / (inside + outside) * (1 if inside > outside else 0.7)


def looseness(experiment: Experiment) -> float:
    """1 at the default accuracy, and less at tighter ones, which allow fewer liberties."""
    return min(experiment.solver.accuracy / 0.01, 1) ** 0.25


def _sizes(phantom: Phantom, experiment: Experiment, size_mm: float) -> Sizes:
    push, nu = experiment.push, experiment.material.poisson_ratio
    # Walls that reflect send the waves back through every cell, and in every direction.
    liberty = looseness(experiment) * (set(experiment.domain.walls) == {"absorbing"})
    # A long push makes a front that varies slowly in depth.
    slender = min(push.sigma_z_mm / push.sigma_x_mm / 10, 1)
    stretch = 1 + liberty * slender * (1 - _echo(phantom, experiment) / 3)
    size_mm /= stretch**0.3
    core = push.box.grown(2 * push.sigma_x_mm, 0).hull(experiment.probe_box.grown(0, size_mm / 2))
    zones = [Zone(core, size_mm, _GROWTH)]
    # Further out, cells need only keep a wave from turning back. Past the distance from which a
    # shear wave, and then a pressure wave, could return within the record, they grow unbounded.
    sources = core.hull(push.box.grown(2 * push.sigma_x_mm, 2 * push.sigma_z_mm))
    reach_mm = (
        experiment.material.shear_speed_m_s(phantom.background_kpa)
        * experiment.tracking.record_ms
        / 2
    )
    for faster in 1.0, math.sqrt((2 - 2 * nu) / (1 - 2 * nu)):
        zones.append(
            Zone(sources, faster * (1 + 1.1 * liberty) * size_mm, _GROWTH, faster * reach_mm)
        )
    zones += _near_field_zones(experiment, size_mm) + _corner_zones(experiment, size_mm)
    if phantom.diameter_mm:
        zones += _inclusion_zones(phantom, experiment, size_mm, stretch)
    return Sizes(tuple(zones), stretch)


def _near_field_zones(experiment: Experiment, size_mm: float) -> list[Zone]:
    """Only probes close to a narrow push see its shape. The load is right on any mesh."""
    push, nearest_mm = experiment.push, np.abs(experiment.tracking.lateral_mm).min()
    narrow = min(push.sigma_x_mm, push.sigma_z_mm)
    near_mm = float(max(4 * narrow * looseness(experiment) ** 0.5, 0.7 * nearest_mm))
    foci = (Box(x, x, push.z_mm, push.z_mm) for x in push.positions_mm if near_mm < size_mm)
    return [Zone(f.grown(2 * push.sigma_x_mm, 2 * push.sigma_z_mm), near_mm, 0.5) for f in foci]


def _corner_zones(experiment: Experiment, size_mm: float) -> list[Zone]:
    """The stress is singular where one kind of wall meets another."""
    domain = experiment.domain
    return [
        Zone(Box(x, x, z, z), size_mm * experiment.solver.accuracy**0.75, 0.8)
        for x, side in zip(domain.outer[:2], domain.walls[:2], strict=True)
        for z, end in zip(domain.outer[2:], domain.walls[2:], strict=True)
        if side != end
    ]


def _inclusion_zones(
    phantom: Phantom, experiment: Experiment, size_mm: float, stretch: float
) -> list[Zone]:
    x, z, radius, box = phantom.x_mm, phantom.z_mm, phantom.diameter_mm / 2, phantom.box
    slower = min(math.sqrt(phantom.inclusion_kpa / phantom.background_kpa), 1)
    # A quadratic edge misses its arc by the fourth power of the angle.
    arc_mm = 0.8 * looseness(experiment) * radius / stretch
    zones = [Zone(Box(x, x, z, z), min(0.95 * slower**1.1 * size_mm, arc_mm), 0.5, radius)]
    # Beside a wall, an edge must not bulge across the gap.
    nearest = (box.left, z), (box.right, z), (x, box.top), (x, box.bottom)
    for (x, z), gap in zip(nearest, experiment.domain.outer.clearances(box), strict=True):
        if gap < radius:
            zones.append(Zone(Box(x, x, z, z), math.sqrt(gap * radius) / stretch, _GROWTH))
    return zones
