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
from shearsim.meshes.shapes import Shape
from shearsim.meshes.sizes import Sizes, Zone
from shearsim.meshes.tissue import Tissue
from shearsim.simulate.experiment import Experiment

# Pushes that are solved together. Their x and z fill one register of `lanes`.
PUSHES = 4
# From one solve to the finer one that checks it. Smooth errors fall by its fourth power or more.
REFINEMENT = 1.35
# The phase across one cell, for each degree, at which the mesh stops carrying a wave.
_RADIANS_PER_DEGREE = 1.72
_GROWTH = 0.4
_DAMPED_PA_S = 0.5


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
    if experiment.steady_hz:
        return _steady(phantom, experiment, refinement)
    accuracy, record_ms = experiment.solver.accuracy, experiment.tracking.record_ms
    speed = experiment.material.shear_speed_m_s(phantom.background_kpa)
    omega, k, share = _spectrum(phantom, experiment, speed)
    beyond = np.cumsum(share[::-1])[::-1]

    def frequency_at(squared_error: np.ndarray, error: float) -> float:
        return float(np.interp(-2 * np.log(error), -np.log(squared_error + 1e-30), omega))

    # Cells spoil a wave in proportion to (k/cutoff)^(degree − ½), and at worst all of it.
    degree = _degree(accuracy)
    growing = abs(k) ** (2 * degree - 1)
    spoilt = np.cumsum(share * growing) / growing + beyond - share
    # An echo crosses the probes a second time, from further away, and the inclusion that sends it
    # shades the direct wave. Both raise the relative error.
    cutoff = frequency_at(spoilt, accuracy / (1 + 5.6 * _echo(phantom, experiment)))
    size_mm = _RADIANS_PER_DEGREE * degree / float(np.interp(cutoff, omega, abs(k)))
    # That allows for errors that build up along a wave's path, which viscosity cuts short.
    size_mm *= (
        1 + min(-np.interp(cutoff, omega, k.imag / abs(k)), 0.25) * looseness(experiment) ** 2
    )
    # Cells that only the domain limits would not shrink when refined, and would agree by default.
    size_mm = min(size_mm, _longest_mm(experiment))
    if any(tissue.variation for tissue in phantom.present):
        size_mm = min(size_mm * math.exp(-phantom.background_variation / 2), phantom.variation_mm)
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


def _degree(accuracy: float) -> int:
    return 5 + (accuracy < 3e-3) + (accuracy < 3e-4)


def least_viscosity(phantom: Phantom, experiment: Experiment) -> float:
    """In Pa·s, of any region at the highest frequency. Infinite if nothing can send an echo."""
    omega = np.array(np.pi * max(experiment.steady_hz) / 500)
    losses = [float(tissue.viscous_kpa(1j * omega).imag / omega) for tissue in phantom.present]
    return min(losses) if len(losses) > 1 else math.inf


def _steady(phantom: Phantom, experiment: Experiment, refinement: float) -> Resolution:
    """A first guess for a steady state, which is always checked."""
    accuracy, material, push = experiment.solver.accuracy, experiment.material, experiment.push
    omega, loose = np.pi * np.array(experiment.steady_hz) / 500, looseness(experiment)
    degree, window = _degree(accuracy), experiment.window
    widest_mm, stretch = _longest_mm(experiment) * loose, 1.0
    if omega.any():
        widest_mm, stretch = 4 * min(push.widths_mm) * loose**0.5, 1 + 0.7 * loose
        window = window.hull(push.box.grown(2 * push.widths_mm[0], 0))
    if any(tissue.variation for tissue in phantom.present):
        widest_mm = min(widest_mm, phantom.variation_mm)

    def wavenumbers(tissue: Tissue) -> np.ndarray:
        modulus = material.shear_modulus_kpa(tissue.kpa) + tissue.viscous_kpa(1j * omega)
        return omega * np.sqrt(material.density / modulus)

    def size_in(tissue: Tissue) -> float:
        return 1 / max(1 / widest_mm, np.abs(wavenumbers(tissue)).max() / (1.1 * degree * loose))

    size_mm = size_in(phantom.tissues[0])
    zones = [Zone(window, size_mm, _GROWTH * loose), *_part_zones(phantom, window, size_mm)]
    for shape, tissue in (phantom, phantom.tissues[1]), *((i, i) for i in phantom.inclusions):
        if shape.diameter_mm:
            zones += _inclusion_zones(shape, experiment, size_in(tissue), stretch)
    s, terms, dtype = 0.0, 1, np.float32 if omega.any() and accuracy > 3e-4 else np.float64
    if omega.any():
        # This puts the lowest and the highest frequency equally far from the series' singularities.
        s = math.sqrt(omega.min() * omega.max())
        # Waves echo between regions for longer as the viscosity falls.
        ringing = math.sqrt(max(_DAMPED_PA_S / least_viscosity(phantom, experiment), 1))
        terms = math.ceil(refinement * ringing * 10.5 / loose / math.atan(omega.min() / s))
        # A wave that hardly fades is carried as far as it can return from within the series.
        k = wavenumbers(phantom.tissues[0])
        reaches = terms * s / (omega**2 + s**2) * omega / np.abs(k)
        for number, reach in zip(k, reaches, strict=True):
            if -number.imag * reach < 0.5:
                zones.append(
                    Zone(window, 1.5 * degree * loose / stretch / abs(number), _GROWTH, reach)
                )
    sizes = Sizes(tuple(zones), stretch, 0.04 * loose**3).finer(refinement)
    return Resolution(
        sizes, degree, s, terms, accuracy / 2 / min(refinement, REFINEMENT) ** 2, dtype
    )


def _spectrum(phantom: Phantom, experiment: Experiment, speed: float) -> tuple[np.ndarray, ...]:
    """Frequencies in rad/ms, their wavenumbers, and the direct wave's share of power at each."""
    push = experiment.push
    narrow, wide = sorted(push.widths_mm)
    # The walls cut off a push that is wider than the domain.
    narrow = min(narrow, _longest_mm(experiment))
    # A plane wave leaves a lasting step, 1/ω. The push's length and the record's end undo it.
    slowest = speed / wide / 2 + 1 / experiment.tracking.record_ms
    omega = np.geomspace(
        min(slowest, 1 / push.duration_ms, speed / narrow) / 10, 7 * speed / narrow + slowest, 400
    )
    # Short waves last longest in the least viscous region.
    tissue = min(phantom.present, key=lambda one: one.viscosity_pa_s / one.kpa)
    stiffer = 1 + tissue.viscous_kpa(1j * omega) / experiment.material.shear_modulus_kpa(tissue.kpa)
    k = omega / speed / np.sqrt(stiffer)
    path_mm = min(experiment.nearest_mm, _longest_mm(experiment))
    power = np.abs(push.spectrum(omega)) ** 2 * np.exp(
        -(abs(k * narrow) ** 2) + 2 * k.imag * path_mm
    )
    power *= omega / (omega**2 + slowest**2)
    # A wave that spreads from a line is half a derivative sharper than a plane one.
    power *= omega ** (
        experiment.domain.axisymmetric + 2 * (experiment.tracking.quantity == "velocity")
    )
    return omega, k, power / power.sum()


def reach_mm(phantom: Phantom, experiment: Experiment) -> float:
    """From how far a shear wave can return within the record. Lesions are too small to count."""
    wide = (phantom.tissues[0], *phantom.layers, *phantom.regions, *phantom.polygons)
    speed = experiment.material.shear_speed_m_s(max(tissue.kpa for tissue in wide))
    return speed * experiment.tracking.record_ms / 2


def _longest_mm(experiment: Experiment) -> float:
    """The longest scale that the mesh is sized for, however long the waves."""
    return min(experiment.domain.width_mm, experiment.domain.depth_mm) / 6


def _echo(phantom: Phantom, experiment: Experiment) -> float:
    """The inclusion's reflection coefficient, times the share of the front that it meets."""
    inside, outside = math.sqrt(phantom.inclusion_kpa), math.sqrt(phantom.background_kpa)
    share = min(phantom.diameter_mm / (2 * experiment.push.widths_mm[1]), 1) ** 0.85
    # A soft inclusion casts no shade.
    return share * abs(inside - outside) / (inside + outside) * (1 if inside > outside else 0.7)


def looseness(experiment: Experiment) -> float:
    """1 at the default accuracy, and less at tighter ones, which allow fewer liberties."""
    return min(experiment.solver.accuracy / 0.01, 1) ** 0.25


def _sizes(phantom: Phantom, experiment: Experiment, size_mm: float) -> Sizes:
    push, nu = experiment.push, experiment.material.poisson_ratio
    # Walls that reflect send the waves back through every cell, and in every direction.
    liberty = looseness(experiment) * (set(experiment.domain.walls) <= {"absorbing", "axis"})
    sigma_x, sigma_z = push.widths_mm
    # A long push makes a front that varies slowly in depth.
    slender = min(sigma_z / sigma_x / 10, 1)
    # Foci that fire in turn tilt it.
    slender /= len(push.foci_mm)
    stretch = 1 + liberty * slender * (1 - _echo(phantom, experiment) / 3)
    size_mm /= stretch**0.3
    core = push.box.grown(2 * sigma_x, 0).hull(experiment.probe_box.grown(0, size_mm / 2))
    zones = [Zone(core, size_mm, _GROWTH)]
    # Further out, cells need only keep a wave from turning back. Past the distance from which a
    # shear wave, and then a pressure wave, could return within the record, they grow unbounded.
    sources = core.hull(push.box.grown(2 * sigma_x, 2 * sigma_z))
    reach = reach_mm(phantom, experiment)
    for faster in 1.0, math.sqrt((2 - 2 * nu) / (1 - 2 * nu)):
        zones.append(Zone(sources, faster * (1 + 1.1 * liberty) * size_mm, _GROWTH, faster * reach))
    zones += _near_field_zones(experiment, size_mm) + _corner_zones(experiment, size_mm)
    for shape, kpa in (phantom, phantom.inclusion_kpa), *((i, i.kpa) for i in phantom.inclusions):
        if shape.diameter_mm:
            inside_mm = _size_in(kpa, phantom, size_mm)
            zones += _inclusion_zones(shape, experiment, inside_mm, stretch)
    zones += _part_zones(phantom, sources, size_mm)
    return Sizes(tuple(zones), stretch, 0.02 * looseness(experiment) ** 3 * size_mm)


def _size_in(kpa: float, phantom: Phantom, size_mm: float) -> float:
    """Cells shrink with the wavelength in a soft region."""
    return 0.95 * min(math.sqrt(kpa / phantom.background_kpa), 1) ** 1.1 * size_mm


def _part_zones(phantom: Phantom, sources: Box, size_mm: float) -> list[Zone]:
    """For the soft layers, polygons and drawn regions, as far as they lie near the waves."""
    if not (phantom.layers or phantom.regions or phantom.polygons):
        return []
    from shearsim.meshes.layout import areas, rectangle

    zones, near, tissues = [], sources.grown(size_mm, size_mm), phantom.tissues
    for number, area in areas(phantom, near).items():
        tissue = tissues[number]
        if number > 1 and not isinstance(tissue, Shape) and tissue.kpa < phantom.background_kpa:
            left, top, right, bottom = area.intersection(rectangle(near)).bounds
            inside_mm = _size_in(tissue.kpa, phantom, size_mm)
            zones += [Zone(Box(left, right, top, bottom), inside_mm, _GROWTH / 2)] * (left < right)
    return zones


def _near_field_zones(experiment: Experiment, size_mm: float) -> list[Zone]:
    """Only probes close to a narrow push see its shape. The load is right on any mesh."""
    push = experiment.push
    sigma_x, sigma_z = push.widths_mm
    near_mm = 4 * min(sigma_x, sigma_z) * looseness(experiment) ** 0.5
    near_mm = max(near_mm, 0.7 * experiment.nearest_mm)
    beams = (beam for x in push.positions_mm if near_mm < size_mm for beam in push.beams(x))
    return [Zone(beam.grown(2 * sigma_x, 2 * sigma_z), near_mm, 0.5) for beam in beams]


def _corner_zones(experiment: Experiment, size_mm: float) -> list[Zone]:
    """The stress is singular where one kind of wall meets another."""
    domain = experiment.domain
    return [
        Zone(Box(x, x, z, z), size_mm * experiment.solver.accuracy**0.75, 0.8)
        for x, side in zip(domain.outer[:2], domain.walls[:2], strict=True)
        for z, end in zip(domain.outer[2:], domain.walls[2:], strict=True)
        if side not in (end, "axis")
    ]


def _inclusion_zones(
    shape: Shape, experiment: Experiment, size_mm: float, stretch: float
) -> list[Zone]:
    x, z, radius, box = shape.x_mm, shape.z_mm, shape.diameter_mm / 2, shape.box
    # A quadratic edge misses its arc by the fourth power of the angle.
    arc_mm = 0.8 * looseness(experiment) * radius / stretch
    zones = [Zone(Box(x, x, z, z), min(size_mm, arc_mm), 0.5, radius)]
    # Beside a wall, an edge must not bulge across the gap.
    nearest = (box.left, z), (box.right, z), (x, box.top), (x, box.bottom)
    for (x, z), gap in zip(nearest, experiment.domain.outer.clearances(box), strict=True):
        if 0 < gap < radius:
            zones.append(Zone(Box(x, x, z, z), math.sqrt(gap * radius) / stretch, _GROWTH))
    return zones
