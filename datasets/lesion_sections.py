"""The tables of the recipes that pair B-mode with an image of stiffness."""

import math
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from shearsim.base import InputError, Model, NotNegative, Number, Positive
from shearsim.datasets.ranges import Range, Vary
from shearsim.datasets.sections import Section, no_walls
from shearsim.meshes.domain import Box

if TYPE_CHECKING:
    from shearsim.datasets.recipe import Recipe

MAX_FREQUENCIES = 32
# The series' length goes as the root of this.
_WIDEST_BAND = 100
_POINTS_PER_CYCLE = 64
_TIMING = "duration_ms", "waveform", "vibration_hz", "comb_mm", "foci_mm", "interval_ms"


def _unused(name: str, table: Model, *keys: str) -> dict[str, bool]:
    fields = type(table).model_fields
    return {f"no {name}.{key}": getattr(table, key) == fields[key].default for key in keys}


def _images(recipe: "Recipe") -> dict[str, bool]:
    return _unused("tracking", recipe.tracking, "quantity", "delay_ms") | {
        'domain.geometry = "plane"': not recipe.domain.axisymmetric,
        "images of 16 × 16 pixels or more": (
            min(recipe.tracking.axial_pixels, len(recipe.map_lateral_mm)) >= 16
        ),
    }


class Harmonic(Section):
    """Makes a dataset of harmonic motion images. Each push is a scan line, tracked on its axis."""

    frequencies_hz: Annotated[
        tuple[Annotated[int, Field(gt=0)], ...], Field(min_length=1, max_length=MAX_FREQUENCIES)
    ] = tuple(range(100, 1001, 100))
    """Each gives an image. The drive repeats at their greatest common divisor."""
    drive: Literal["sines", "chirp"] = "sines"
    """sines sums them, each as strong as its frequency squared. chirp sweeps up through them."""
    median_mm: Annotated[NotNegative, Field(le=5)] = 1.5
    """The side of the median filter."""
    background_mm: Positive = 1.2
    """The lines within this of either side give the depth profile, so lesions keep out of them."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        hertz = self.frequencies_hz
        if min(np.diff(hertz), default=1) <= 0 or hertz[-1] > _WIDEST_BAND * self.period_hz:
            raise ValueError(
                f"frequencies_hz must rise, and be among the first {_WIDEST_BAND} multiples of "
                "one frequency"
            )
        if self.drive == "chirp" and len(hertz) < 2:
            raise ValueError("frequencies_hz: a chirp needs two or more")
        return self

    @property
    def period_hz(self) -> int:
        return math.gcd(*self.frequencies_hz)

    def force(self) -> np.ndarray:
        """One period, at even steps, from 0 to 1: radiation cannot pull."""
        orders = np.array(self.frequencies_hz) // self.period_hz
        turn = np.linspace(0, 2 * np.pi, _POINTS_PER_CYCLE * orders[-1], endpoint=False)
        if self.drive == "chirp":
            wave = np.sin(orders[0] * turn + np.ptp(orders) * turn**2 / (4 * np.pi))
        else:
            wave = np.sin(np.outer(turn, orders)) @ (orders**2 * (-1.0) ** orders)
        return (wave - wave.min()) / np.ptp(wave)

    def amplitudes(self) -> np.ndarray:
        """(frequency,): the complex amplitude of each in that force."""
        spectrum = 2 * np.fft.rfft(self.force(), norm="forward")
        return spectrum[np.array(self.frequencies_hz) // self.period_hz]

    def check(self, recipe: "Recipe") -> None:
        push, tracking = recipe.push, recipe.tracking
        periods = tracking.frames / tracking.frame_rate_khz * self.period_hz / 1000
        wanted = no_walls(recipe.domain) | _images(recipe) | _unused("push", push, *_TIMING)
        wanted |= _unused("vary", recipe.vary, "push_shift_mm", "trigger_ms") | {
            "one tracked line on each push: tracking.lateral_pixels = 1, lateral_step_mm = "
            "push.spacing_mm, and offset_mm = minus half of that": (
                tracking.lateral_pixels == 1
                and math.isclose(tracking.lateral_step_mm, push.spacing_mm)
                and not tracking.lateral_mm[0]
            ),
            "a background_mm from half of push.spacing_mm to a third of the window's width": (
                push.spacing_mm / 2 < self.background_mm <= push.count * push.spacing_mm / 3
            ),
            "frequencies_hz under half the frame rate": (
                self.frequencies_hz[-1] < 500 * tracking.frame_rate_khz
            ),
            f"tracking.frames that span whole periods of {1000 / self.period_hz:g} ms": (
                math.isclose(periods, round(periods), rel_tol=1e-6)
            ),
        }
        self._require(recipe, wanted)
        for variant in recipe.phantom.variants:
            for one in variant, *variant.inclusions:
                for x_mm in one.x_mm or ():
                    self.check_row(recipe, {"x_mm": x_mm, "diameter_mm": one.diameter_mm[1]})

    def check_row(self, recipe: "Recipe", row: dict[str, float]) -> None:
        room, radius = recipe.lesion_room, row["diameter_mm"] / 2
        if radius and abs(row["x_mm"] - room.middle) + radius > (room.right - room.left) / 2 + 1e-6:
            raise InputError(
                f"x_mm: a lesion must lie within {room.left:g}..{room.right:g} mm, as the outer "
                "lines are the background"
            )

    def records(self, recipe: "Recipe") -> list[tuple[Box, int]]:
        """B-mode, and then the lines. Six of their narrow beams take as long as a whole record."""
        lines = [(recipe.window, 2 * len(self.frequencies_hz) + 1)] * math.ceil(
            recipe.push.count / 6
        )
        return [(recipe.window, 1), *lines]


class Strain(Section):
    """Makes a dataset of strain images. The probe presses the tissue against a rigid base."""

    DRAWN = PARAMETERS = ("compression_percent",)

    compression_percent: Range[Annotated[Number, Field(ge=0.05, le=3)]] = (1.0, 2.0)
    """How far the probe shortens the tissue, from 0.05 to 3."""
    slope_mm: Annotated[Positive, Field(le=10)] = 1.5
    """The depth over which the tracked displacement's slope is fitted."""

    def check(self, recipe: "Recipe") -> None:
        push, tracking, domain = recipe.push, recipe.tracking, recipe.domain
        idle = sorted(set(type(push).model_fields) - {"count", "x_mm", "z_mm"})
        wanted = _images(recipe) | _unused("push", push, *idle)
        wanted |= _unused("tracking", tracking, "frames", "frame_rate_khz") | {
            'domain.top and bottom = "fixed", and left and right = "free"': (
                domain.walls == ("free", "free", "fixed", "fixed")
            ),
            "push.count = 1": push.count == 1,
            "no [vary]": recipe.vary == Vary(),
        }
        wanted |= _unused("domain", domain, "margin_mm")
        viscous = (key for key in recipe.phantom.used if key.endswith(("pa_s", "maxwell")))
        wanted |= {f"no phantom.{key}, as the tissue is at rest": False for key in sorted(viscous)}
        self._require(recipe, wanted)
        if self.slope_mm > (recipe.window.bottom - recipe.window.top) / 2:
            raise InputError("strain.slope_mm: it is more than half the window's depth")

    def records(self, recipe: "Recipe") -> list[tuple[Box, int]]:
        """Two frames. Moving the scatterers and beamforming take as long as three more."""
        return [(recipe.window, 1)] * 5
