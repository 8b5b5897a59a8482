"""The ultrasound scanner that watches the tissue."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from shearsim.base import Count, InputError, Model, Number, Positive
from shearsim.imaging.channels import Channels
from shearsim.imaging.iq import echo_us
from shearsim.meshes.domain import Box
from shearsim.simulate.experiment import pixel_centres

SAMPLES_PER_PERIOD = 4
MAX_ECHO_VALUES = 500_000_000
# The plane wave fades out within this distance of the array's ends.
_BEYOND_MM = 3.0


class Scanner(Model):
    """A linear array on z = 0, centred over the imaged window, that fires plane waves."""

    frequency_mhz: Annotated[Number, Field(ge=0.5, le=50)] = 5.0
    """The pulse's centre frequency. Echoes are sampled at four times it."""
    bandwidth: Annotated[Number, Field(ge=0.1, le=0.9)] = 0.6
    """The echo's width at −6 dB, as a share of that frequency, from 0.1 to 0.9."""
    elements: Annotated[Count, Field(ge=2, le=1024)] = 128
    """How many elements send and receive."""
    pitch_mm: Positive = 0.3
    """From each element to the next."""
    sound_m_s: Annotated[Number, Field(ge=1000, le=2000)] = 1540.0
    """The speed of sound."""
    snr_db: Annotated[Number, Field(ge=-60, le=100)] = 30.0
    """10·log10(mean square of a record's channel RF / variance of its thermal noise)."""
    scatterers_per_cell: Positive = 10.0
    """In a resolution cell. Speckle is fully developed from 10 up."""
    f_number: Annotated[Number, Field(ge=0.5, le=10)] = 1.5
    """The depth over the width of the receiving aperture."""
    kernel_mm: Annotated[Positive, Field(le=20)] = 1.0
    """The depth over which tracking sums."""

    @property
    def wavelength_mm(self) -> float:
        return self.sound_m_s / self.frequency_mhz / 1000

    @property
    def sampling_mhz(self) -> float:
        return SAMPLES_PER_PERIOD * self.frequency_mhz

    @property
    def sample_mm(self) -> float:
        """The depth from one sample to the next."""
        return self.wavelength_mm / SAMPLES_PER_PERIOD / 2

    @property
    def sigma_mhz(self) -> float:
        """Of the echo's Gaussian spectrum."""
        return self.bandwidth * self.frequency_mhz / math.sqrt(8 * math.log(2))

    @property
    def pulse_mm(self) -> float:
        """The depth that an echo spans at −6 dB."""
        return 2 * math.log(2) / math.pi * self.wavelength_mm / self.bandwidth

    @property
    def longest_step_um(self) -> float:
        """From frame to frame. The phase wraps at a quarter wavelength, and speckle needs room."""
        return 200 * self.wavelength_mm

    @property
    def scatterers_per_mm2(self) -> float:
        """A cell is as deep as the pulse, and as wide as an untapered beam, both at −6 dB."""
        return self.scatterers_per_cell / (self.pulse_mm * 1.2 * self.wavelength_mm * self.f_number)

    @property
    def width_mm(self) -> float:
        return self.elements * self.pitch_mm

    def elements_mm(self, centre_mm: float) -> np.ndarray:
        offsets = self.pitch_mm * (np.arange(self.elements) - (self.elements - 1) / 2)
        return np.round(centre_mm + offsets, 10)

    def rows_mm(self, top_mm: float, bottom_mm: float) -> np.ndarray:
        """The depths of beamformed RF."""
        return pixel_centres(top_mm, self.sample_mm, int((bottom_mm - top_mm) / self.sample_mm))

    def record(self, x_mm: np.ndarray, window: Box) -> tuple[Channels, int]:
        """The channels at `x_mm`, and how many samples they need to image a window."""
        top, bottom = self._depths(window)
        first, last = math.floor(top / self.sample_mm), math.ceil(bottom / self.sample_mm)
        channels = Channels(
            x_mm=x_mm.tolist(),
            sampling_mhz=self.sampling_mhz,
            frequency_mhz=self.frequency_mhz,
            start_us=echo_us(first * self.sample_mm, self.sound_m_s),
            sound_m_s=self.sound_m_s,
        )
        return channels, last - first + 1

    def heard(self, window: Box) -> Box:
        """The tissue whose echoes reach that record, from within 60° of the depth axis."""
        (top, bottom), centre = self._depths(window), window.middle
        half = self.width_mm / 2 + _BEYOND_MM
        top = max(2 / 3 * top - 2 * self.pulse_mm, self.wavelength_mm)
        return Box(centre - half, centre + half, top, bottom + 2 * self.pulse_mm)

    def scatterers(self, window: Box) -> float:
        """At most, for that record."""
        left, right, top, bottom = self.heard(window)
        return self.scatterers_per_mm2 * (right - left) * (bottom - top)

    def check(self, window: Box, frames: int) -> None:
        """Raise `InputError` if so many frames of this window cannot be made."""
        if window.right - window.left > self.width_mm + 1e-6:
            raise InputError(
                f"scanner: the array is {self.width_mm:g} mm wide, and the imaged window "
                f"{window.right - window.left:g} mm; raise elements or pitch_mm"
            )
        if window.top < (least := self.f_number * self.pitch_mm):
            raise InputError(f"tracking.top_mm: the array cannot focus above {least:g} mm")
        samples = self.elements * self._depths(window)[1] / self.sample_mm
        if (values := max(2 * self.scatterers(window), samples) * (frames + 8)) > MAX_ECHO_VALUES:
            raise InputError(
                f"scanner: a record of echoes would take {values:.2g} values, and the limit is "
                f"{MAX_ECHO_VALUES:,}; lower tracking.frames, the depth or frequency_mhz"
            )

    def _depths(self, window: Box) -> tuple[float, float]:
        """Half the shortest and the longest path, with room for a kernel."""
        room = self.kernel_mm / 2 + self.pulse_mm
        slant = (1 + math.hypot(1, 0.5 / self.f_number)) / 2
        return max(window.top - room, 0), (window.bottom + room) * slant
