"""Harmonic motion images, from the displacement along each scan line."""

import numpy as np
from scipy import ndimage

from shearsim.base import InputError


def peak_to_peak(
    motion: np.ndarray, frequencies_hz: np.ndarray, frame_rate_khz: float
) -> np.ndarray:
    """(frequency, ...), from (time, ...): of the sines that, with a constant, fit it best."""
    motion = np.asarray(motion)
    angle = np.outer(np.arange(len(motion)) / frame_rate_khz, frequencies_hz) * np.pi / 500
    basis = np.column_stack([np.cos(angle), np.sin(angle), np.ones(len(motion))])
    if len(motion) < basis.shape[1] or np.linalg.cond(basis) > 100:
        raise InputError("the frames are too few, or too slow, to tell these frequencies apart")
    parts = np.tensordot(np.linalg.pinv(basis)[:-1].astype(np.float32), motion, 1)
    return 2 * np.hypot(*np.split(parts, 2))


def normalised(
    images: np.ndarray,
    pixel_mm: tuple[float, float],
    median_mm: float = 1.5,
    background_mm: float = 1.2,
) -> np.ndarray:
    """(frequency, axial, line), median filtered and divided by the background's depth profile.

    The background is the lines within `background_mm` of either side, so it takes no mask.
    """
    size = [2 * int(median_mm / step / 2) + 1 for step in pixel_mm]
    smooth = ndimage.median_filter(images, size, axes=(-2, -1), mode="nearest")
    lines = max(round(background_mm / pixel_mm[1]), 1)
    sides = np.concatenate([smooth[..., :lines], smooth[..., -lines:]], axis=-1).mean(axis=-1)
    if not (sides > 0).all():
        raise InputError("the background's displacement is zero or NaN at some depth")
    # Speckle in so few lines would else leave stripes across the whole image.
    depth = np.linspace(-1, 1, sides.shape[-1])
    basis = np.polynomial.chebyshev.chebvander(depth, min(4, len(depth) - 1))
    profile = np.exp(np.log(sides) @ (basis @ np.linalg.pinv(basis)))
    return (smooth / profile[..., None]).astype(np.float32)
