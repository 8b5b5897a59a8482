"""How large the cells may be, from place to place."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shearsim.meshes.domain import Box


class Zone(NamedTuple):
    """Cells are at most `size_mm` within `radius_mm` of `box`, and grow with distance beyond."""

    box: Box
    size_mm: float
    growth: float
    radius_mm: float = 0.0


@dataclass(frozen=True)
class Sizes:
    """A cell is as wide as the least size of any zone, and `stretch` times as deep."""

    zones: tuple[Zone, ...]
    stretch: float = 1.0
    miss_mm: float = 0.01
    """How far a curved edge may stray from the outline that it follows."""

    def at(self, x_mm: np.ndarray, z_mm: np.ndarray) -> np.ndarray:
        sizes = []
        for box, size, growth, radius in self.zones:
            sizes.append(size + growth * np.maximum(box.distance(x_mm, z_mm) - radius, 0))
        return np.min(sizes, axis=0)

    def finer(self, factor: float) -> "Sizes":
        zones = (
            Zone(z.box, z.size_mm / factor, z.growth / factor, z.radius_mm) for z in self.zones
        )
        return Sizes(tuple(zones), self.stretch, self.miss_mm / factor**3)

    def cell_count(self, outer: Box) -> float:
        """About how many triangles fill `outer`, found without meshing it."""
        # Lines crowd geometrically about each zone's edges, so that no small zone is missed.
        ladder = np.append(0.0, 3.0 ** np.arange(10))
        steps = np.array([zone.radius_mm + zone.size_mm * ladder for zone in self.zones])
        edges = np.array([zone.box for zone in self.zones])

        def lines(side: int) -> np.ndarray:
            low, high = outer[side], outer[side + 1]
            near = np.append(edges[:, [side]] - steps, edges[:, [side + 1]] + steps)
            return np.union1d(near.clip(low, high), [low, high])

        x, z = lines(0), lines(2)
        size = self.at((x[1:] + x[:-1]) / 2, (z[1:] + z[:-1])[:, None] / 2)
        triangle = np.sqrt(3) / 4 * self.stretch * size**2
        return float(np.sum(np.outer(np.diff(z), np.diff(x)) / triangle))
