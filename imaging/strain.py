"""Axial strain from the echoes before and after a compression."""

import numpy as np
from scipy import ndimage

from shearsim.base import InputError
from shearsim.imaging.iq import carrier

_MOST_STRAIN = 0.05
# Of the tissue's widening to its shortening. It is 1 in plane strain, and a half in a free block.
_SPREADS = np.linspace(0, 1.25, 6)
_LINES, _PASSES = 3, 3


def compressed_by(
    before: np.ndarray,
    after: np.ndarray,
    z_mm: np.ndarray,
    wavelength_mm: float,
    kernel_mm: float = 1.0,
) -> np.ndarray:
    """(axial, lateral): the axial displacement in mm, between two frames of IQ with rows at `z_mm`.

    It may be many wavelengths. The search starts from the best uniform strain, with the tissue
    under the probe's middle at rest. The second frame is then warped back until no phase is left.
    Tissue that has left the frame has NaN.
    """
    before, after, z_mm = np.asarray(before), np.asarray(after), np.asarray(z_mm)
    if not (before.ndim == 2 and before.shape == after.shape and np.iscomplexobj([before, after])):
        raise InputError(
            "the frames must be IQ, which is complex, and (axial, lateral) on one grid"
        )
    if len(z_mm) != len(before) or len(z_mm) < 2 or not np.isfinite([before, after]).all():
        raise InputError("z_mm must give each row's depth, and the echoes must be finite")
    step_mm, rows = z_mm[1] - z_mm[0], np.arange(len(z_mm))[:, None]

    def products(early: np.ndarray, late: np.ndarray, shift_mm: np.ndarray) -> np.ndarray:
        wanted, lines = rows + shift_mm / step_mm, range(late.shape[1])
        place = wanted.clip(0, len(rows) - 1.001)
        above, share = place.astype(int), (place % 1).astype(np.float32)
        moved = late[above, lines] * (1 - share) + late[above + 1, lines] * share
        return early * (moved * carrier(2 * shift_mm, 1 / wavelength_mm)).conj() * (place == wanted)

    def summed(values: np.ndarray, lines: int = _LINES) -> np.ndarray:
        return ndimage.uniform_filter(values, (2 * round(kernel_mm / step_mm / 2) + 1, lines))

    def likeness(late: np.ndarray, strain: float) -> float:
        """Bright echoes must not decide for all, so only the phases count."""
        some = np.s_[:, :: max(late.shape[1] // 16, 1)]
        found = np.sign(products(before[some], late[some], -strain * z_mm[:, None]))
        return float(np.abs(ndimage.uniform_filter1d(found, len(rows) // 8 + 1, 0)).mean())

    # From one trial to the next, the deepest echo moves by a quarter of a wavelength.
    trials = np.arange(-_MOST_STRAIN, _MOST_STRAIN, wavelength_mm / z_mm[-1] / 4)
    alike = [likeness(after, strain) for strain in trials]
    if not max(alike) > 1.5 * np.median(alike):
        raise InputError(
            f"the frames do not show the same speckle, at any strain up to {_MOST_STRAIN:.0%}"
        )
    strain, offsets = trials[np.argmax(alike)], np.arange(after.shape[1]) - (after.shape[1] - 1) / 2
    narrowed = (
        after @ np.sinc(offsets[:, None] - offsets * (1 + spread * strain)).astype(np.float32)
        for spread in _SPREADS
    )
    after = max(narrowed, key=lambda late: likeness(late, strain))
    per_mm, uniform = 4 * np.pi / wavelength_mm, -strain * z_mm[:, None]
    # The phase that is left is unwrapped down each line, and across. One that slips is outvoted.
    phase = np.unwrap(np.angle(summed(products(before, after, uniform), 2 * _LINES + 1)), axis=0)
    middle = np.median(phase, axis=0)
    phase += np.unwrap(middle) - middle
    shift = uniform + ndimage.median_filter(phase, (1, 2 * _LINES + 1), mode="mirror") / per_mm
    for _ in range(_PASSES):
        shift = summed(shift)
        shift = shift + np.angle(summed(products(before, after, shift))) / per_mm
    reached = z_mm[:, None] + shift
    return np.where((z_mm[0] <= reached) & (reached <= z_mm[-1]), shift, np.nan)


def axial_strain(shift_mm: np.ndarray, step_mm: float, slope_mm: float = 1.5) -> np.ndarray:
    """Positive in compression: minus the least-squares slope over `slope_mm` of depth."""
    half = min(max(round(slope_mm / step_mm / 2), 1), (len(shift_mm) - 1) // 2)
    offsets = np.arange(-half, half + 1)
    slope = ndimage.correlate1d(shift_mm, offsets / (step_mm * offsets @ offsets), axis=0)
    return -np.pad(slope[half:-half], [(half, half), (0, 0)], "edge")
