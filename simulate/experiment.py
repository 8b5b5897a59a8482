"""What is simulated: the material, the pushes, and where and when the motion is tracked.

The solver works in mm, ms and kPa, which makes density g/cm³ and speed m/s.
"""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, model_validator

from shearsim.base import Count, Model, NotNegative, Number, Positive, off
from shearsim.meshes.domain import Box, Domain
from shearsim.simulate.push import Push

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
    """What the regions share. All are linear and isotropic."""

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


class Tracking(Model):
    """The region beside each push whose motion is recorded. Probes sit at the pixels' centres."""

    frames: Count = 70
    """How many frames are recorded."""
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
    quantity: Literal["displacement", "velocity"] = off("displacement")
    """displacement in µm, or particle velocity in mm/s. The arrays take this name."""
    delay_ms: Number = off(0.0)
    """From the push's start to the first frame. Below zero, the record begins at rest."""
    lost_ms: NotNegative = off(0.0)
    """Frames within this time of the push's start are lost. They hold zeros, and no noise."""

    @model_validator(mode="after")
    def _records_motion(self) -> Self:
        if self.frames < 2:
            raise ValueError("frames must be 2 or more, as the first is at rest")
        if self.record_ms <= self.lost_ms:
            raise ValueError(
                f"the last frame is at {self.record_ms:g} ms, so none shows motion; "
                "change frames, delay_ms or lost_ms"
            )
        return self

    @property
    def time_ms(self) -> np.ndarray:
        """Since the push began."""
        return self.delay_ms + np.arange(self.frames) / self.frame_rate_khz

    @property
    def lost(self) -> np.ndarray:
        """(time,), true for a frame that is lost."""
        return (self.time_ms > -1e-9) & (self.time_ms < self.lost_ms - 1e-9)

    @property
    def record_ms(self) -> float:
        """The time of the last frame."""
        return self.delay_ms + (self.frames - 1) / self.frame_rate_khz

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
    """The largest relative L2 error of a sample's movies, from 1e-5 to 0.1."""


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
        push, foci = self.push, self.push.box
        if self.domain.axisymmetric:
            if (push.count, push.x_mm, push.comb_mm) != (1, 0, (0,)):
                raise ValueError(
                    "an axisymmetric domain takes one beam, on the axis: "
                    "set push.count = 1 and push.x_mm = 0, with no comb_mm"
                )
            foci = foci._replace(left=0)
        if push.delays_ms[-1] >= self.tracking.record_ms:
            raise ValueError("push.foci_mm: the last focus fires after the last frame")
        for what, box, lateral_keys, axial_keys in (
            ("push", foci, "push.x_mm, spacing_mm, count or comb_mm", "push.z_mm or foci_mm"),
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
    def steady_hz(self) -> tuple[float, ...]:
        """The frequencies of a steady state, or zero alone if it is static. Empty for a push."""
        return ()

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
    def nearest_mm(self) -> float:
        """The least lateral distance from a beam to a line that tracks it."""
        x = self.tracking.lateral_mm
        return float(min(np.abs(x - x.clip(*beam[:2])).min() for beam in self.push.beams(0)))

    @property
    def probe_box(self) -> Box:
        x, z = self.tracked_x_mm, self.tracking.axial_mm
        return Box(float(x.min()), float(x.max()), float(z[0]), float(z[-1]))

    @property
    def window(self) -> Box:
        """The imaged window: all the regions together, to their pixels' outer edges."""
        half = self.tracking.lateral_step_mm / 2, self.tracking.axial_step_mm / 2
        return Box(*(round(edge, 9) for edge in self.probe_box.grown(*half)))
