"""Rounding and noise. The store and the reader share this code, and so agree to the bit."""

from typing import Annotated

import numpy as np
from pydantic import Field

from shearsim.base import InputError, Model, Number
from shearsim.datasets.streams import stream


class Noise(Model):
    """White Gaussian noise on the tracked grid."""

    snr_db: Annotated[Number, Field(ge=-60, le=100)] = 11.0
    """10·log10(mean square of a push's clean movie / noise variance), from −60 to 100."""


def rounded(movies: np.ndarray, accuracy: float) -> np.ndarray:
    """(push, ...) float32, without the bits that lie far below the solver's accuracy."""
    return np.stack([_round(movie.astype(np.float32), accuracy * _rms(movie)) for movie in movies])


def with_noise(
    movies: np.ndarray, snr_db: float, seed: int, sample: int, draw: int = 0
) -> np.ndarray:
    """(push, ...) float32. Another `draw` gives independent noise; the stored one is 0."""
    noisy = _normal(stream(seed, "noise", sample, draw), movies.size).reshape(movies.shape)
    for clean, movie in zip(movies, noisy, strict=True):
        sigma = _rms(clean) * 10 ** (-snr_db / 20)
        movie *= sigma
        movie += clean
        _round(movie, sigma / 2)
    return noisy


def _normal(random: np.random.Generator, count: int) -> np.ndarray:
    """Box and Muller's transform of raw bits.

    It is three times as fast as `standard_normal`, whose stream NumPy may also change.
    """
    pair = random.bit_generator.random_raw(-(-count // 2)).view(np.uint32).astype(np.float32)
    radius, angle = pair.reshape(2, -1)
    radius = np.sqrt(-2 * np.log((radius + 0.5) * 2.0**-32))
    angle = angle * (2 * np.pi * 2.0**-32)
    for half, wave in zip(pair.reshape(2, -1), (np.cos, np.sin), strict=True):
        np.multiply(wave(angle), radius, out=half)
    return pair[:count]


def _rms(movie: np.ndarray) -> float:
    with np.errstate(over="ignore"):
        rms = float(np.sqrt(np.mean(np.square(movie))))
    if not 1e-15 < rms < 1e15:
        raise InputError(f"push.force_n_m3: a displacement of {rms:g} µm is out of float32's range")
    return rms


def _round(movie: np.ndarray, scale: float) -> np.ndarray:
    """Round in place, to the largest power of two that is at most a sixteenth of `scale`."""
    step = 2.0 ** int(np.floor(np.log2(scale / 16)))
    movie /= step
    np.rint(movie, out=movie)
    movie *= step
    return movie
