"""What is simulated: the material, the pushes, and where and when the motion is tracked.

The solver works in mm, ms and kPa, which makes density g/cm³ and speed m/s.
"""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, model_validator

from shearsim.base import Count, Model, Number, Positive
from shearsim.meshes.domain import Box, Domain

MAX_PUSHES = 256
MAX_KNOTS = 10_000
MAX_TRACKED_VALUES = 250_000_000
ACCURACY_RANGE = (1e-5, 0.1)


def _poisson(value: float) -> float:
    if not 0 <= value <= 0.49999:
        raise ValueError(f"{value:g} is outside 0..0.49999; at 0.5 the bulk modulus is infinite")
    return value


def _accuracy(value: float) -> float:
    if not ACCURACY_RANGE[0] <= value <= ACCURACY_RANGE[1]:
        raise ValueError("{:g} is outside {:g}..{:g} (0.01 is 1 %)".format(value, *ACCURACY_RANGE))
    return value


class Material(Model):
    """What the inclusion and the background share. Both are linear, elastic and isotropic."""

    poisson_ratio: Annotated[Number, AfterValidator(_poisson)] = 0.499
    """Poisson's ratio ν, from 0 to 0.49999."""
    density_kg_m3: Positive = 1000.0
    """Density ρ."""

    @property
    def density(self) -> float:
        return self.density_kg_m3 / 1000

    def shear_modulus_kpa[T: (float, np.ndarray)](self, young_kpa: T) -> T:
        return young_kpa / (2 * (1 + self.poisson_ratio))

    def lame_kpa[T: (float, np.ndarray)](self, young_kpa: T) -> T:
        nu = self.poisson_ratio
        return self.shear_modulus_kpa(young_kpa) * 2 * nu / (1 - 2 * nu)

    def shear_speed_m_s[T: (float, np.ndarray)](self, young_kpa: T) -> T:
        return (self.shear_modulus_kpa(young_kpa) / self.density) ** 0.5


class Push(Model):
    """A row of Gaussian body forces along +z, fired one at a time, each from rest."""

    count: Count = 4
    """How many pushes there are."""
    x_mm: Number = 6.25
    """Lateral position of the first push."""
    spacing_mm: Number = 3.5
    """From each push to the next."""
    z_mm: Number = 20.0
    """Focal depth."""
    sigma_x_mm: Positive = 0.44
    """The Gaussian's lateral standard deviation."""
    sigma_z_mm: Positive = 8.0
    """The Gaussian's axial standard deviation."""
    force_n_m3: Positive = 2e5
    """The force density at the focus."""
    duration_ms: Positive = 0.4
    """How long a push lasts."""
    waveform: tuple[Number, ...] = (1.0, 1.0)
    """The force's course, as factors at even steps from 0 to duration_ms, joined by lines."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.count > MAX_PUSHES:
            raise ValueError(f"count is {self.count}; the limit is {MAX_PUSHES}")
        if not 2 <= len(self.waveform) <= MAX_KNOTS or not any(self.waveform):
            raise ValueError(f"waveform needs 2 to {MAX_KNOTS} values, not all zero")
        return self

    @property
    def positions_mm(self) -> np.ndarray:
        return self.x_mm + self.spacing_mm * np.arange(self.count)

    @property
    def box(self) -> Box:
        """The line of foci."""
        x = self.positions_mm
        return Box(float(x.min()), float(x.max()), self.z_mm, self.z_mm)

    def kinks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The waveform as delayed steps and ramps: their times in ms, heights and slopes."""
        times = np.linspace(0, self.duration_ms, len(self.waveform))
        steps = np.zeros(len(times))
        steps[[0, -1]] = self.waveform[0], -self.waveform[-1]
        return times, steps, np.diff(np.diff(self.waveform) / times[1], prepend=0, append=0)

    def spectrum(self, omega: np.ndarray) -> np.ndarray:
        """The waveform's Fourier transform in ms, at frequencies in rad/ms other than zero."""
        times, steps, ramps = self.kinks()
        delays = np.exp(-1j * np.outer(omega, times))
        return (delays @ steps + delays @ ramps / (1j * omega)) / (1j * omega)


class Tracking(Model):
    """The region beside each push whose motion is recorded. Probes sit at the pixels' centres."""

    frames: Count = 70
    """How many frames are recorded. The first is at the push's start."""
    frame_rate_khz: Positive = 8.0
    """Frames per millisecond."""
    offset_mm: Number = 4.0
    """From a push to the left edge of its region."""
    lateral_pixels: Count = 10
    """Tracked lines in a region."""
    lateral_step_mm: Positive = 0.7
    """From each line to the next."""
    top_mm: Number = 9.5
    """Depth of a region's upper edge."""
    axial_pixels: Count = 168
    """Probes on a line."""
    axial_step_mm: Positive = 0.125
    """From each probe to the next."""
    components: Literal["axial", "both"] = "axial"
    """axial records u_z. both records u_x too, as `lateral_displacement`."""

    @model_validator(mode="after")
    def _records_motion(self) -> Self:
        if self.frames < 2:
            raise ValueError("frames must be 2 or more, as the first is at rest")
        return self

    @property
    def time_ms(self) -> np.ndarray:
        return np.arange(self.frames) / self.frame_rate_khz

    @property
    def record_ms(self) -> float:
        return (self.frames - 1) / self.frame_rate_khz

    @property
    def axial_mm(self) -> np.ndarray:
        return pixel_centres(self.top_mm, self.axial_step_mm, self.axial_pixels)

    @property
    def lateral_mm(self) -> np.ndarray:
        """Each line's offset from its push."""
        return pixel_centres(self.offset_mm, self.lateral_step_mm, self.lateral_pixels)


def pixel_centres(edge_mm: float, step_mm: float, count: int) -> np.ndarray:
    """Rounded, so that a centre equals its decimal value and can be selected by it."""
    return np.round(edge_mm + step_mm * (np.arange(count) + 0.5), 10)


class Solver(Model):
    """The mesh and the time series follow from this."""

    accuracy: Annotated[Number, AfterValidator(_accuracy)] = 0.01
    """The largest relative L2 error of a sample's displacement, from 1e-5 to 0.1."""


class Experiment(Model):
    """All that the solver needs besides the phantom. The defaults are those of `paper`."""

    domain: Domain = Domain()
    material: Material = Material()
    push: Push = Push()
    tracking: Tracking = Tracking()
    solver: Solver = Solver()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if math.prod(self.shape) > MAX_TRACKED_VALUES:
            raise ValueError(
                f"tracking: pushes × frames × pixels is {math.prod(self.shape):,}; "
                f"the limit is {MAX_TRACKED_VALUES:,}"
            )
        for what, box, lateral_keys, axial_keys in (
            ("push", self.push.box, "push.x_mm, spacing_mm or count", "push.z_mm"),
            (
                "probe",
                self.probe_box,
                "tracking.offset_mm, lateral_pixels or lateral_step_mm",
                "tracking.top_mm, axial_pixels or axial_step_mm",
            ),
        ):
            gaps = self.domain.box.clearances(box)
            if min(gaps) < 0:
                raise ValueError(
                    f"a {what} lies outside the domain ({self.domain.box}): they span {box}; "
                    f"change {lateral_keys if min(gaps[:2]) < 0 else axial_keys}"
                )
        return self

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """(push, time, axial, lateral)."""
        tracking = self.tracking
        return (self.push.count, tracking.frames, tracking.axial_pixels, tracking.lateral_pixels)

    @property
    def tracked_x_mm(self) -> np.ndarray:
        """(push, lateral): where each tracked line lies."""
        return np.round(self.push.positions_mm[:, None] + self.tracking.lateral_mm, 10)

    @property
    def probe_box(self) -> Box:
        x, z = self.tracked_x_mm, self.tracking.axial_mm
        return Box(float(x.min()), float(x.max()), float(z[0]), float(z[-1]))

    @property
    def window(self) -> Box:
        """The imaged window: all the regions together, to their pixels' outer edges."""
        half = self.tracking.lateral_step_mm / 2, self.tracking.axial_step_mm / 2
        return Box(*(round(edge, 9) for edge in self.probe_box.grown(*half)))
