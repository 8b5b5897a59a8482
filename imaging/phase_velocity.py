"""Local phase velocity imaging (LPVI), after Kijanka and Urban.

At each frequency, a short window around a pixel is transformed in space, and the strongest
wavenumber k gives the phase velocity ω / |k|. Axes are as in `time_of_flight`.
"""

import numpy as np

from shearsim.base import Count, InputError, Model, Positive
from shearsim.imaging.movies import check_axes, even_step, fading, vertex

_AXIAL_WAVENUMBERS = 5


class LPVI(Model):
    """An estimator. Only waves that travel away from the push count."""

    low_khz: Positive = 0.6
    """The lowest frequency."""
    high_khz: Positive = 1.2
    """The highest. A pixel's slowness is the median over the frequencies."""
    frequencies: Count = 5
    window_mm: Positive = 4.0
    """The side of the Hann window."""
    slowest_m_s: Positive = 0.7
    fastest_m_s: Positive = 10.0

    def speed_map(
        self,
        displacement: np.ndarray,
        time_ms: np.ndarray,
        axial_mm: np.ndarray,
        lateral_mm: np.ndarray,
        rows: slice | np.ndarray = np.s_[:],
    ) -> np.ndarray:
        """(..., axial, lateral) in m/s, at the chosen rows. NaN where the peak is out of range."""
        movie = np.asarray(displacement, np.float32)
        check_axes(movie, time_ms, lateral_mm)
        step_ms, distance = even_step(time_ms, "time_ms"), np.abs(lateral_mm)
        if not self.low_khz <= self.high_khz < 0.5 / step_ms:
            raise InputError(
                f"high_khz: {self.high_khz:g} must be from low_khz to half the frame rate, "
                f"which is {0.5 / step_ms:g} kHz"
            )
        omega = 2 * np.pi * np.linspace(self.low_khz, self.high_khz, self.frequencies)
        phase = np.exp(-1j * np.outer(omega, time_ms[1:])) * fading(len(time_ms) - 1)
        fields = np.tensordot(phase.astype(np.complex64), np.diff(movie, axis=-3), (1, -3))
        step_mm = abs(even_step(lateral_mm, "lateral_mm"))
        depths = np.asarray(axial_mm)
        found = [
            self._wavenumbers(field, w, depths, depths[rows], distance, step_mm) / w
            for field, w in zip(fields, omega, strict=True)
        ]
        ordered, count = np.sort(found, axis=0), np.isfinite(found).sum(0, keepdims=True)
        middle = (np.take_along_axis(ordered, i, 0)[0] for i in ((count - 1) // 2, count // 2))
        return 2 / sum(middle)

    def _wavenumbers(
        self,
        field: np.ndarray,
        omega: float,
        axial_mm: np.ndarray,
        centres_mm: np.ndarray,
        distance_mm: np.ndarray,
        step_mm: float,
    ) -> np.ndarray:
        """|k| of each window's peak. The transforms are matrices, at the wavenumbers of use."""
        # Past 2π / step the lateral spectrum repeats.
        most = min(omega / self.slowest_m_s, 1.8 * np.pi / step_mm)
        across = np.linspace(omega / self.fastest_m_s, most, 32)
        down = np.linspace(-1, 1, _AXIAL_WAVENUMBERS) * np.pi / self.window_mm
        by_row = self._transform(axial_mm, centres_mm, down)
        by_line = self._transform(distance_mm, distance_mm, across)
        spectra = np.abs(np.concatenate(by_row) @ field @ np.concatenate(by_line).T)
        spectra = spectra.reshape(*field.shape[:-2], *by_row.shape[:2], *by_line.shape[:2])
        kz, _ = _peak(np.moveaxis(spectra.max(-1), -2, -1), down)
        kx, inside = _peak(spectra.max(-3), across)
        return np.where(inside, np.hypot(kx, kz), np.nan)

    def _transform(self, points: np.ndarray, centres: np.ndarray, k: np.ndarray) -> np.ndarray:
        """(centre, wavenumber, point)."""
        away = (points - centres[:, None])[:, None] / self.window_mm
        window = np.where(np.abs(away) < 0.5, np.cos(np.pi * away) ** 2, 0)
        return (window * np.exp(1j * k[:, None] * points)).astype(np.complex64)


def _peak(values: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the last axis peaks, by a parabola, and whether that is short of both its ends."""
    top = values.argmax(-1, keepdims=True)
    inner = top.clip(1, len(axis) - 2)
    shift = np.nan_to_num(vertex(values, inner)).clip(-1, 1)
    return axis[0] + (inner[..., 0] + shift) * (axis[1] - axis[0]), (top == inner)[..., 0]
