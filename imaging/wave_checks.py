"""Whether movies show a shear wave at all. These checks need no model and no units."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from shearsim.imaging.movies import in_bands

_BAND_MM = 2.0


class Signs(NamedTuple):
    """The figures are those of `paper` from 0 dB up, and of what is mistaken for it."""

    smoothness: float
    """The least push's correlation from frame to frame: over 0.9, and 0 for white noise."""
    outwards: float
    """The net share of the motion that leaves the push: over 0.25, and negative in reverse."""
    one_sided: float
    """The mean over the mean magnitude: over 0.35, and under 0.07 for velocity."""

    @classmethod
    def of(cls, movies: np.ndarray, axial_step_mm: float, lateral_mm: np.ndarray) -> "Signs":
        """From (push, time, axial, lateral). `lateral_mm` is each line's offset from its push."""
        bands = in_bands(movies, round(_BAND_MM / axial_step_mm))
        with np.errstate(invalid="ignore", divide="ignore"):
            bands /= np.abs(bands).max((1, 2, 3), keepdims=True)
            swing = bands - bands.mean(1, keepdims=True)
            smoothness = _dot(swing[:, 1:], swing[:, :-1]) / _dot(swing, swing)
            smooth = ndimage.gaussian_filter1d(bands, 1, axis=1, truncate=2)
            velocity = np.diff(smooth, axis=1)
            early, late = velocity[:, :-1], velocity[:, 1:]
            onwards = _dot(late[..., 1:], early[..., :-1]) - _dot(early[..., 1:], late[..., :-1])
            side = np.sign(abs(lateral_mm[-1]) - abs(lateral_mm[0]))
            outwards = side * onwards.sum() / _dot(velocity, velocity).sum()
            one_sided = abs(smooth.sum()) / np.abs(smooth).sum()
        return cls(float(smoothness.min()), float(outwards), float(one_sided))

    @property
    def fault(self) -> str:
        """What no method can work with, if anything."""
        if not self.smoothness > 0.3:
            return "no wave stands above the noise"
        if not self.outwards > 0:
            return "the waves travel towards the push; is time, or the lateral axis, reversed?"
        return ""


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ptzx,ptzx->p", a, b)
