"""The ultrasound chain, from a solved phantom to what a scanner makes of it."""

import copy
import itertools
from typing import NamedTuple

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.noise import with_noise
from shearsim.datasets.scenes import Sample
from shearsim.datasets.streams import stream
from shearsim.imaging.beamforming import delay_and_sum
from shearsim.imaging.channels import Channels
from shearsim.imaging.iq import demodulate
from shearsim.imaging.tracking import loupas
from shearsim.meshes.domain import Box
from shearsim.meshes.phantom import Phantom
from shearsim.simulate.echoes import channel_rf
from shearsim.simulate.experiment import Tracking
from shearsim.simulate.frames import Discretisation
from shearsim.simulate.riding import displacements
from shearsim.simulate.scatterers import Scatterers, scatter

AT_REST_MS = -1.0


class Record(NamedTuple):
    rf: np.ndarray
    """(time, sample, channel), with thermal noise."""
    iq: np.ndarray
    channels: Channels
    power: float
    """The mean square of the RF without its noise."""


class Speckle:
    """The scatterers under the array while it images one window. `number` names their stream."""

    def __init__(self, sample: Sample, phantom: Phantom, window: Box, number: int = 0) -> None:
        self.sample, self.scanner, self.window = sample, sample.recipe.scanner, window
        self.db_cm_mhz, self.noise = phantom.background_db_cm_mhz, itertools.count(number)
        random = stream(sample.seed, "speckle", sample.index, number)
        self.scatterers = scatter(phantom, sample.recipe.domain, self.scanner, window, random)
        self.elements_mm = self.scanner.elements_mm(window.middle)
        self.step_mm, room = 2 * self.scanner.sample_mm, self.scanner.kernel_mm / 2
        self.z_mm = np.arange(window.top - room, window.bottom + room + self.step_mm, self.step_mm)

    def lit(self, scatterers: Scatterers) -> "Speckle":
        """With other scatterers. Its records take their noise in turn with this one's."""
        other = copy.copy(self)
        other.scatterers = scatterers
        return other

    def record(
        self, motion_um: np.ndarray | None, lines_mm: np.ndarray | None = None, power: float = 0
    ) -> Record:
        """Of all the channels, or of those that these lines take. Each has its own noise.

        The scanner's SNR is that of echoes of this `power`, by default the record's own.
        """
        x, scanner = self.elements_mm, self.scanner
        if lines_mm is not None:
            reach_mm = self.z_mm[-1] / scanner.f_number / 2
            x = x[(x >= lines_mm.min() - reach_mm) & (x <= lines_mm.max() + reach_mm)]
        channels, samples = scanner.record(x, self.window)
        clean = channel_rf(self.scatterers, scanner, channels, samples, motion_um, self.db_cm_mhz)
        numbers = self.sample.seed, self.sample.index, next(self.noise)
        own = float(np.vdot(clean.T, clean.T)) / clean.size
        snr_db = scanner.snr_db + (10 * np.log10(own / power) if power else 0)
        rf = with_noise(clean.T[None], float(snr_db), *numbers, purpose="thermal")[0].T
        iq = demodulate(rf, channels.sampling_mhz, channels.frequency_mhz, channels.start_us)
        return Record(rf, iq, channels, own)

    def require_trackable(
        self, motion_um: np.ndarray, lines_mm: np.ndarray, from_rest: bool
    ) -> None:
        """Refuse motion under these lines that tracking would silently get wrong."""
        box = self.window._replace(left=lines_mm.min(), right=lines_mm.max())
        near = box.distance(*self.scatterers[:2]) < self.scanner.wavelength_mm
        down, scanner = motion_um[near, 1], self.scanner
        if (step := np.abs(np.diff(down)).max(initial=0)) > scanner.longest_step_um:
            raise InputError(
                f"the tissue moves {step:.0f} µm from one frame to the next, and tracking follows "
                f"{scanner.longest_step_um:.0f}; lower push.force_n_m3, or take frames sooner "
                "and faster"
            )
        # An echo that has moved further no longer overlaps itself.
        if from_rest and (most := np.abs(down).max(initial=0)) > 500 * scanner.pulse_mm:
            raise InputError(
                f"the tissue moves {most:.0f} µm, and tracking follows {500 * scanner.pulse_mm:.0f}"
                ' from rest; lower push.force_n_m3, or set tracking.quantity = "velocity"'
            )

    def images(
        self, record: Record, x_mm: np.ndarray, z_mm: np.ndarray | None = None
    ) -> np.ndarray:
        """Beamformed IQ. By default it has the rows that are tracked."""
        z_mm = self.z_mm if z_mm is None else z_mm
        return delay_and_sum(record.iq, record.channels, z_mm, x_mm, self.scanner.f_number)

    def motion(self, iq: np.ndarray, tracking: Tracking) -> np.ndarray:
        """The tracked quantity, from IQ at `frame_times`. It has one frame less."""
        sizes = self.step_mm, self.scanner.wavelength_mm, self.scanner.kernel_mm
        if tracking.quantity == "displacement":
            return loupas(iq[0], iq[1:], *sizes, unwrap=True, centred=False)
        return loupas(iq[:-1], iq[1:], *sizes, centred=False) * np.float32(tracking.frame_rate_khz)


def frame_times(tracking: Tracking) -> np.ndarray:
    """For velocity, half a frame before and after each. For displacement, rest comes first."""
    if tracking.quantity == "velocity":
        half_ms = 0.5 / tracking.frame_rate_khz
        return np.append(tracking.time_ms - half_ms, tracking.record_ms + half_ms)
    return np.append(AT_REST_MS, tracking.time_ms)


def pooling(have_mm: np.ndarray, centres_mm: np.ndarray, size_mm: float) -> np.ndarray:
    """(pixel, point): the share of each evenly spaced point in each pixel of this size."""
    step_mm = have_mm[1] - have_mm[0]
    overlap = (size_mm + step_mm) / 2 - np.abs(centres_mm[:, None] - have_mm)
    shares = overlap.clip(0, min(size_mm, step_mm)).astype(np.float32)
    return shares / shares.sum(axis=1, keepdims=True)


def tracked(sample: Sample, solution: Discretisation) -> np.ndarray:
    """(push, time, axial, lateral): what tracking recovers. The pushes share their scatterers."""
    phantom, experiment = sample.scene
    tracking, speckle = experiment.tracking, Speckle(sample, phantom, sample.recipe.window)
    rows = pooling(speckle.z_mm, tracking.axial_mm, tracking.axial_step_mm)
    # Displacement is tracked across the lost frames, and velocity only from frame to frame.
    from_rest = tracking.quantity == "displacement"
    taken = ~(tracking.lost & from_rest)
    times = frame_times(tracking)[np.append(True, taken)]
    movies = np.zeros(experiment.shape, np.float32)
    motions = displacements(solution, *speckle.scatterers[:2], times)
    for movie, motion, x in zip(movies, motions, experiment.tracked_x_mm, strict=True):
        speckle.require_trackable(motion, x, from_rest)
        movie[taken] = rows @ speckle.motion(speckle.images(speckle.record(motion, x), x), tracking)
    movies[:, tracking.lost] = 0
    return movies
