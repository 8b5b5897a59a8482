"""Channel RF from point scatterers under a plane wave, in two dimensions.

A scatterer at a distance r and an angle θ from an element of width w sends it the pulse

    amplitude · cos θ · sinc(w·sin θ / λ) / √r · p(t − path / c),

whose Gaussian spectrum has lost exp(−α·f·path) on the way. That loss depends on the time of
arrival alone. So each echo is first laid on a fine grid of times, as a cubic B-spline, and one
filter that varies with time then turns the splines into pulses. The frames share each pair's
geometry, in which the path is linear in the displacement.
"""

import functools
import math
from typing import Any

import numba
import numpy as np

from shearsim.base import InputError
from shearsim.compiled import kernel
from shearsim.imaging.channels import Channels
from shearsim.lanes import WIDTH, add, fma, larger, load, mul, repeat, repeat_one, store, zero
from shearsim.simulate.scanner import Scanner
from shearsim.simulate.scatterers import Scatterers

# Beyond this, the path is no longer linear in the displacement.
MAX_DISPLACEMENT_UM = 500
_FILL = 0.9
_ANGLES = 4096
# So many channels take their turns while so many scatterers' motion is in the cache.
_TOGETHER, _BATCH = 8, 64


def channel_rf(
    scatterers: Scatterers,
    scanner: Scanner,
    channels: Channels,
    samples: int,
    motion_um: np.ndarray | None = None,
    db_cm_mhz: float = 0.0,
) -> np.ndarray:
    """(time, sample, channel), with no noise. `motion_um` is (scatterer, x or z, time)."""
    x, z, amplitude = (np.ascontiguousarray(values, float) for values in scatterers)
    motion = np.zeros((len(x), 2, 1)) if motion_um is None else np.asarray(motion_um)
    if not (motion.ndim == 3 and x.shape == z.shape == amplitude.shape == motion.shape[:1]) or (
        motion.shape[1] != 2 or not motion.size
    ):
        raise InputError("the scatterers must be (n,), and their motion (n, 2, time)")
    if not (np.isfinite([x, z, amplitude]).all() and z.min() > 0):
        raise InputError("the scatterers must be finite, and lie below the array, at z > 0")
    if not (most := max(motion.max(), -motion.min())) <= MAX_DISPLACEMENT_UM:
        raise InputError(
            f"the tissue moves by {most:.3g} µm, and echoes follow {MAX_DISPLACEMENT_UM} at most; "
            "lower push.force_n_m3"
        )
    if channels.sampling_mhz != scanner.sampling_mhz:
        raise InputError(f"the channels must be sampled at {scanner.sampling_mhz:g} MHz")
    frames = motion.shape[2]
    if padding := -frames % WIDTH:
        motion = np.pad(motion, [(0, 0), (0, 0), (0, padding)], "edge")
    motion = np.ascontiguousarray(motion, np.float32)
    pulses = _pulses(scanner, channels.start_us, channels.sound_m_s, samples, db_cm_mhz)
    sines = np.linspace(0, 1, _ANGLES + 1)
    per_mm = 2 * channels.samples_per_mm
    rf = np.empty((len(channels.x_mm), samples, motion.shape[2]), np.float32)
    _synthesise(
        (x, z, amplitude),
        motion.reshape(-1),
        np.array(channels.x_mm),
        (*channels.direction, channels.start_mm - pulses.shape[1] // 2 / per_mm, per_mm),
        np.sinc(_FILL * scanner.pitch_mm / scanner.wavelength_mm * sines),
        pulses,
        rf.reshape(-1),
    )
    return rf[..., :frames].T


@functools.lru_cache(maxsize=1)
def _pulses(
    scanner: Scanner, start_us: float, sound_m_s: float, samples: int, db_cm_mhz: float
) -> np.ndarray:
    """(sample, tap): what each nearby point of the fine grid adds to a sample."""
    step_us, sigma = 0.5 / scanner.sampling_mhz, scanner.sigma_mhz
    half = math.ceil(4.5 / (2 * np.pi * sigma * step_us))
    mhz = (np.arange(256) + 0.5) / 256 * scanner.sampling_mhz / 2
    spectrum = np.exp(-(((mhz - scanner.frequency_mhz) / sigma) ** 2) / 2)
    spectrum /= spectrum.sum() * np.sinc(mhz * step_us) ** 4
    arrival_us = start_us + step_us * (np.arange(2 * (samples + half)) - half)
    path_cm = arrival_us.clip(0) * sound_m_s / 1e4
    arriving = spectrum * 10 ** (-db_cm_mhz * np.outer(path_cm, mhz) / 20)
    taps = np.arange(2 * half + 1)
    shapes = arriving @ np.cos(2 * np.pi * np.outer(mhz, taps - half) * step_us)
    return shapes[2 * np.arange(samples)[:, None] + taps, taps].astype(np.float32)


@kernel
def _synthesise(
    scatterers: tuple[np.ndarray, np.ndarray, np.ndarray],
    motion: np.ndarray,
    elements: np.ndarray,
    timing: tuple[float, float, float, float],
    directivity: np.ndarray,
    pulses: np.ndarray,
    out: np.ndarray,
) -> None:
    count, (samples, taps) = len(scatterers[0]), pulses.shape
    frames, bins = len(motion) // (2 * count), 2 * samples + taps
    ends, pairs = _ends(motion, frames), np.empty((7, _BATCH))
    fine = np.empty((_TOGETHER, bins * frames), np.float32)
    for group in range(0, len(elements), _TOGETHER):
        fine[:] = 0
        together = min(_TOGETHER, len(elements) - group)
        for first in range(0, count, _BATCH):
            batch = first, min(_BATCH, count - first)
            for e in range(together):
                _pair(scatterers, ends, batch, elements[group + e], timing, pairs)
                _lay(pairs, batch, directivity, motion, frames, fine[e])
        for e in range(together):
            _filter(fine[e], pulses, frames, out[(group + e) * samples * frames :])


@numba.njit
def _ends(motion: np.ndarray, frames: int) -> np.ndarray:
    """(4, scatterer): the least and the greatest motion along x, and then along z."""
    ends = np.empty((len(motion) // frames, 2), np.float32)
    for row in range(len(ends)):
        low = high = motion[row * frames]
        for value in motion[row * frames : (row + 1) * frames]:
            low, high = min(low, value), max(high, value)
        ends[row, 0], ends[row, 1] = low, high
    return ends.reshape(-1, 4).T.copy()


@numba.njit(error_model="numpy")
def _pair(
    scatterers: tuple[np.ndarray, np.ndarray, np.ndarray],
    ends: np.ndarray,
    batch: tuple[int, int],
    element_mm: float,
    timing: tuple[float, float, float, float],
    out: np.ndarray,
) -> None:
    """The geometry of some scatterers and one element, in a loop that LLVM can vectorise.

    The rows are: the earliest bin of the fine grid that the echo reaches; how far past that it
    gets; where it is at rest; its gain; the bins that it moves for a µm of x and of z; its angle.
    """
    (xs, zs, amplitudes), (across, down, start_mm, per_mm) = scatterers, timing
    for n in range(batch[1]):
        s = np.uint64(batch[0] + n)
        x, z = xs[s], zs[s]
        r = math.sqrt((x - element_mm) ** 2 + z * z)
        sine, cosine = (x - element_mm) / r, z / r
        place = (x * across + z * down + r - start_mm) * per_mm
        per_x, per_z = (across + sine) * (per_mm / 1000), (down + cosine) * (per_mm / 1000)
        left, right = per_x * ends[0, s], per_x * ends[1, s]
        out[0, n] = first = np.floor(place + per_z * ends[2, s] + min(left, right))
        out[1, n] = place + per_z * ends[3, s] + max(left, right) - first
        out[2, n], out[3, n] = place - first, amplitudes[s] * cosine / (6 * math.sqrt(r))
        out[4, n], out[5, n], out[6, n] = per_x, per_z, abs(sine) * _ANGLES + 0.5


@numba.njit
def _lay(
    pairs: np.ndarray,
    batch: tuple[int, int],
    directivity: np.ndarray,
    motion: np.ndarray,
    frames: int,
    fine: np.ndarray,
) -> None:
    """Add six times the cubic B-spline about each echo's place t.

    Up to t = 1 it is four cubics. Each knot that t passes adds a fourth difference of cubes.
    """
    bins = len(fine) // frames
    for n in range(batch[1]):
        if not 1 <= pairs[0, n] < bins - 4 - pairs[1, n]:
            continue
        row, own = (int(pairs[0, n]) - 1) * frames, 2 * (batch[0] + n) * frames
        gain = repeat(pairs[3, n] * directivity[np.uint64(pairs[6, n])])
        line = repeat(pairs[2, n]), repeat(pairs[4, n]), repeat(pairs[5, n])
        for run in range(0, frames, WIDTH):
            t = _place(line, load(motion, own + run), load(motion, own + run + frames))
            square, rest = mul(t, t), fma(repeat(-1), t, repeat(1))
            a, d = mul(rest, mul(rest, rest)), mul(t, square)
            b = fma(repeat(3), d, fma(repeat(-6), square, repeat(4)))
            c = fma(repeat(-1), add(add(a, b), d), repeat(6))
            for k, weight in enumerate((a, b, c, d)):
                at = row + k * frames + run
                store(fine, at, fma(gain, weight, load(fine, at)))
        for knot in range(int(pairs[1, n])):
            for run in range(0, frames, WIDTH):
                t = _place(line, load(motion, own + run), load(motion, own + run + frames))
                past = larger(add(t, repeat(-1 - knot)), zero(fine))
                cube = mul(mul(gain, past), mul(past, past))
                for k, factor in enumerate((1.0, -4.0, 6.0, -4.0, 1.0)):
                    at = row + (knot + k) * frames + run
                    store(fine, at, fma(repeat(factor), cube, load(fine, at)))


@numba.njit(inline="always")
def _place(line: tuple[Any, Any, Any], x: Any, z: Any) -> Any:
    return fma(line[2], z, fma(line[1], x, line[0]))


@numba.njit
def _filter(fine: np.ndarray, pulses: np.ndarray, frames: int, out: np.ndarray) -> None:
    """Two sums at once, as one alone would wait on the adder. The last tap is next to nothing."""
    samples, taps = pulses.shape
    for sample in range(samples):
        for run in range(0, frames, WIDTH):
            a = b = zero(fine)
            for tap in range(0, taps - 1, 2):
                weight, at = sample * taps + tap, (2 * sample + tap) * frames + run
                a = fma(repeat_one(pulses, weight), load(fine, at), a)
                b = fma(repeat_one(pulses, weight + 1), load(fine, at + frames), b)
            store(out, sample * frames + run, add(a, b))
