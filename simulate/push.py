"""The pushes: body forces along +z, in space and in time."""

import functools
import math
import zlib
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from shearsim.base import Count, Model, NotNegative, Number, Positive, off
from shearsim.meshes.domain import Box

MAX_PUSHES = 256
MAX_KNOTS = 10_000
MAX_BEAMS = 32
# Lines between so many points keep a sine's amplitude within 0.1 %.
_KNOTS_PER_CYCLE = 64

Offsets = Annotated[tuple[Number, ...], Field(min_length=1, max_length=MAX_BEAMS)]


class ForceField(Model):
    """A force density on an even grid. It is linear between the samples, and zero outside."""

    name: str
    offset_mm: tuple[Number, Number]
    depth_mm: tuple[Number, Number]
    columns: Count
    packed: str
    """(axial, lateral) float32 in N/m³, compressed and in hexadecimal."""

    @staticmethod
    def pack(values: np.ndarray) -> str:
        return zlib.compress(values.astype("<f4").tobytes()).hex()

    @property
    def values(self) -> np.ndarray:
        data = zlib.decompress(bytes.fromhex(self.packed))
        return np.frombuffer(data, "<f4").reshape(-1, self.columns).astype(float)


@functools.lru_cache(maxsize=4)
def _measured(field: ForceField) -> tuple[Box, float, float]:
    """The box of its strongest part, and the widths of a Gaussian that is as steep."""
    values, span, widths = field.values, [], []
    for lines, ends in (values.T, field.offset_mm), (values, field.depth_mm):
        axis, peaks = np.linspace(*ends, len(lines)), np.abs(lines).max(axis=1)
        span += axis[peaks >= 0.6 * peaks.max()][[0, -1]].tolist()
        steepness = (
            np.sum(np.diff(lines, axis=0) ** 2) / np.sum(lines**2) / (axis[1] - axis[0]) ** 2
        )
        widths.append(1 / math.sqrt(2 * steepness + (4 / (ends[1] - ends[0])) ** 2))
    return Box(*span), widths[0], widths[1]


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
    """The force density at the focus, before any attenuation."""
    duration_ms: Positive = 0.4
    """How long a push lasts, at each focus."""
    waveform: tuple[Number, ...] = (1.0, 1.0)
    """The force's course, as factors at even steps from 0 to duration_ms, joined by lines."""
    vibration_hz: Positive | None = off(None)
    """Multiplies the waveform by a sine of this frequency, as a vibrating needle would."""
    comb_mm: Offsets = off((0.0,))
    """Each push is a comb of beams that fire at once, at these lateral offsets."""
    foci_mm: Offsets = off((0.0,))
    """Each beam fires at these depths from z_mm in turn, as in a supersonic sequence."""
    interval_ms: Positive | None = off(None)
    """From the start of each of those foci to the next. By default, duration_ms."""
    attenuation_db_cm_mhz: NotNegative = off(0.0)
    """The force falls from z = 0 down, as the intensity of sound with this attenuation does."""
    frequency_mhz: Positive = off(5.0)
    """The frequency of that sound."""
    field: ForceField | None = off(None)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.count > MAX_PUSHES:
            raise ValueError(f"count is {self.count}; the limit is {MAX_PUSHES}")
        if not 2 <= len(self.waveform) <= MAX_KNOTS or not any(self.waveform):
            raise ValueError(f"waveform needs 2 to {MAX_KNOTS} values, not all zero")
        if self._sine_knots > MAX_KNOTS:
            raise ValueError(
                f"vibration_hz: the limit is {MAX_KNOTS // _KNOTS_PER_CYCLE} cycles in duration_ms"
            )
        return self

    @property
    def _sine_knots(self) -> float:
        return _KNOTS_PER_CYCLE * (self.vibration_hz or 0) * self.duration_ms / 1000

    @property
    def positions_mm(self) -> np.ndarray:
        return self.x_mm + self.spacing_mm * np.arange(self.count)

    def groups(self, size: int) -> list[np.ndarray]:
        """The positions, so many at a time."""
        return np.split(self.positions_mm, range(size, self.count, size))

    @property
    def delays_ms(self) -> np.ndarray:
        """When each of `foci_mm` begins."""
        return (self.interval_ms or self.duration_ms) * np.arange(len(self.foci_mm))

    @property
    def widths_mm(self) -> tuple[float, float]:
        """σx and σz, which set the waves' lengths."""
        return _measured(self.field)[1:] if self.field else (self.sigma_x_mm, self.sigma_z_mm)

    def beams(self, x_mm: float) -> list[Box]:
        """The foci of each beam of the push at `x_mm`."""
        core = _measured(self.field)[0] if self.field else Box(0, 0, self.z_mm, self.z_mm)
        top, bottom = core.top + min(self.foci_mm), core.bottom + max(self.foci_mm)
        return [Box(x_mm + x + core.left, x_mm + x + core.right, top, bottom) for x in self.comb_mm]

    @property
    def box(self) -> Box:
        """All the foci."""
        first, last = self.positions_mm[[0, -1]].tolist()
        return functools.reduce(Box.hull, self.beams(first) + self.beams(last))

    def transmitted(self, z_mm: np.ndarray) -> np.ndarray:
        """The share of the beam's intensity, and so of its force, that reaches these depths."""
        decibels = self.attenuation_db_cm_mhz * self.frequency_mhz * np.maximum(z_mm, 0) / 10
        return 10 ** (-decibels / 10)

    def kinks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The waveform as delayed steps and ramps: their times in ms, heights and slopes."""
        times, values = (
            np.linspace(0, self.duration_ms, len(self.waveform)),
            np.array(self.waveform),
        )
        if self.vibration_hz:
            parts = max(math.ceil(self._sine_knots / (len(times) - 1)), 2)
            knots, times = times, np.linspace(0, self.duration_ms, parts * (len(times) - 1) + 1)
            values = np.interp(times, knots, values) * np.sin(
                np.pi * self.vibration_hz * times / 500
            )
        steps = np.zeros(len(times))
        steps[[0, -1]] = values[0], -values[-1]
        return times, steps, np.diff(np.diff(values) / times[1], prepend=0, append=0)

    def spectrum(self, omega: np.ndarray) -> np.ndarray:
        """The waveform's Fourier transform in ms, at frequencies in rad/ms other than zero."""
        times, steps, ramps = self.kinks()
        delays = np.exp(-1j * np.outer(omega, times))
        return (delays @ steps + delays @ ramps / (1j * omega)) / (1j * omega)
