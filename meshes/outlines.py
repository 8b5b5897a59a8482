"""Following finely drawn lines with few quadratic edges."""

import numpy as np
import shapely

from shearsim.meshes.layout import faces_between
from shearsim.meshes.sizes import Sizes

# A line that turns by more than this at one point has a corner there.
_CORNER_RADIANS = 0.5
# The most that an edge bulges, as a share of its chord. An eighth of a circle does by a tenth.
_BULGE = 0.13


class Outlines:
    """An edge joins two kept points of a line, and is the parabola that keeps the line's area.

    Edges are halved until each is short, close to its line and clear of the others. An edge of one
    segment is straight and exact, so that always ends.
    """

    def __init__(self, lines: list[np.ndarray], sizes: Sizes) -> None:
        self._points = np.concatenate([line[:, 0] + 1j * line[:, 1] for line in lines])
        self._lasts = np.cumsum(list(map(len, lines))) - 1
        steps = np.diff(self._points)
        turns = np.abs(np.angle(steps[1:] * steps[:-1].conj()))
        self._kept = np.concatenate([[True], turns > _CORNER_RADIANS, [True]])
        self._kept[self._lasts] = self._kept[self._lasts[:-1] + 1] = True
        # Length in cells, along all the lines.
        size = sizes.at(self._points.real[1:], self._points.imag[1:])
        cells = np.hypot(steps.real, steps.imag / sizes.stretch) / size
        self._length, self._sizes = np.append(0, np.cumsum(cells)), sizes
        self._settle()

    def chords(self) -> np.ndarray:
        """(edge, 2, 2): each edge's ends."""
        return _pairs(self._points[np.column_stack([self._first, self._last])])

    def curved(self) -> np.ndarray:
        return self._bulges != 0

    def faces(self) -> list[list[np.ndarray]]:
        """For each face between the chords: its outer ring, and then its holes."""
        faces = faces_between(shapely.linestrings(self.chords()))
        return [list(map(shapely.get_coordinates, shapely.get_rings(face))) for face in faces]

    def onto_curves(self, middles: np.ndarray) -> np.ndarray:
        """Of (point, 2), move those that are the middle of a chord to the middle of its edge."""
        chords = self.chords()[self.curved()].mean(axis=1)
        middles[_nearest(middles, chords)[1]] = chords + _pairs(self._bulges[self.curved()])
        return middles

    def ease(self, middles: np.ndarray) -> bool:
        """Straighten the edges whose middles are among these points, or else halve them.

        True if any was halved, so that the chords have changed.
        """
        gaps = _nearest(middles, self.chords().mean(axis=1) + _pairs(self._bulges))[0]
        chosen = gaps < 1e-9 * np.abs(self._points).max()
        if not self._divide(chosen & (np.abs(self._bulges) > self._sizes.miss_mm), 2):
            self._bulges[chosen] = 0
            return False
        self._settle()
        return True

    def _settle(self) -> None:
        while True:
            kept = np.flatnonzero(self._kept)
            real = ~np.isin(kept[:-1], self._lasts)
            self._first, self._last = kept[:-1][real], kept[1:][real]
            self._bulges, poor = (values[real] for values in self._fit(kept))
            cells = np.ceil(self._length[self._last] - self._length[self._first])
            pieces = np.maximum(cells * (self._last - self._first > 1), 1 + poor)
            if not self._divide(pieces > 1, pieces) and not self._divide(self._crossing(), 2):
                return

    def _fit(self, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Between each two kept points: the offset of the edge's middle, and whether it is poor."""
        edge, starts = np.cumsum(self._kept[:-1]) - 1, kept[:-1]
        chord = self._points[kept[1:]] - self._points[starts]
        closed = chord == 0
        chord[closed] = 1
        # Each segment's two ends, where its chord runs from 0 to 1.
        a, b = (
            (ends - self._points[starts][edge]) / chord[edge]
            for ends in (self._points[:-1], self._points[1:])
        )
        height = 1.5 * np.add.reduceat((a + b).imag / 2 * (b - a).real, starts)
        parabola = 4 * height[edge] * a.real * (1 - a.real)
        overshoot = np.abs(a.real - a.real.clip(0, 1))
        misses_curved, misses_straight = (
            np.maximum.reduceat(np.hypot(across, overshoot), starts) * np.abs(chord)
            > self._sizes.miss_mm
            for across in (a.imag - parabola, a.imag)
        )
        # The cells are stretched, and it is their angles that a bulge uses up.
        stretch = self._sizes.stretch
        bulge = np.abs(height * chord**2) / stretch / (chord.real**2 + (chord.imag / stretch) ** 2)
        curved = (bulge > 1e-9) & (bulge <= _BULGE)
        poor = closed | np.where(curved, misses_curved, misses_straight)
        return 1j * height * chord * curved, poor

    def _crossing(self) -> np.ndarray:
        """The edges whose chords meet another's anywhere but at an end of both."""
        chords = shapely.linestrings(self.chords())
        a, b = shapely.STRtree(chords).query(chords, "intersects")
        a, b = a[a != b], b[a != b]
        faulty = ~shapely.relate_pattern(chords[a], chords[b], "FF*F*****")
        return np.isin(np.arange(len(chords)), a[faulty])

    def _divide(self, chosen: np.ndarray, pieces: np.ndarray | int) -> bool:
        """Cut the chosen edges into pieces of like length. False if none can be cut."""
        chosen = chosen & (self._last - self._first > 1)
        counts = np.broadcast_to(pieces, chosen.shape)[chosen].astype(int)
        for first, last, count in zip(self._first[chosen], self._last[chosen], counts, strict=True):
            low, high = self._length[first], self._length[last]
            cuts = np.searchsorted(self._length, low + (high - low) * np.arange(1, count) / count)
            self._kept[np.minimum(np.maximum(cuts, first + 1), last - 1)] = True
        return bool(chosen.any())


def _nearest(points: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place, how far off the nearest point is, and which it is."""
    from scipy.spatial import KDTree  # It is large, and a lone circle does not need it.

    return KDTree(points).query(places)


def _pairs(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)
