"""The steady response to a force that oscillates as exp(iωt).

The Laguerre series is a power series in w = (p − s)/(p + s). Summed at p = iω, the terms of one
real factorisation give every frequency, for every line. Fading the sum out is a window in time,
which also shuts out what the graded mesh would send back from afar.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shearsim.simulate.frames import Discretisation, norm
from shearsim.simulate.probes import Probes, grid_probes
from shearsim.simulate.resolution import PUSHES
from shearsim.simulate.riding import through_nodes

# The response is singular at ω = 0, and a short fade would spread that to every frequency.
_TAPER = 0.6


class Vibration(Discretisation):
    """Results are complex amplitudes in µm, for a force of amplitude `push.force_n_m3`."""

    SPOT_CHECKED = True
    UNSETTLED = "The tissue rings for too long; raise its viscosity, or loosen solver.accuracy"

    def tracked(self) -> np.ndarray:
        """Four lines stand for all: the first, and three that cross the lesions."""
        x_mm = self.experiment.push.positions_mm
        regions = self.phantom.region_at(x_mm, self.experiment.tracking.axial_mm[:, None])
        lesions = np.array([False, True, *(part.lesion for part in self.phantom.parts)])[regions]
        crossing = x_mm[lesions.any(axis=0)] if lesions.any() else x_mm
        chosen = np.quantile(crossing, [0, 0.5, 0.85], method="nearest")
        return self.on_axis(np.union1d(x_mm[:1], chosen))

    @staticmethod
    def change(coarser: np.ndarray, finer: np.ndarray) -> float:
        """At the worst frequency, with room for the finer solve's own error."""
        return 1.3 * max(norm(a - b) / norm(b) for a, b in zip(coarser, finer, strict=True))

    def on_axis(self, lines_mm: np.ndarray) -> np.ndarray:
        """(frequency, axial, line): u_z along each of up to PUSHES pushes, whose places rise."""
        z_mm, line = self.experiment.tracking.axial_mm, np.arange(len(lines_mm))
        points = len(lines_mm) * np.arange(len(z_mm))[:, None] + line
        return self._amplitudes(lines_mm, grid_probes(self.system, z_mm, lines_mm), points, line, 1)

    def riding(
        self, x_mm: np.ndarray, z_mm: np.ndarray, wanted: Iterable[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """For each push in turn: (point, x or z, frequency) of the points that it indexes."""
        chosen = iter(wanted)
        probes, spread = through_nodes(self.system, x_mm, z_mm)
        for group in self.experiment.push.groups(PUSHES):
            pick = np.ix_(range(len(probes.cells)), range(len(group)), [0, 1])
            fields = self._amplitudes(group, probes, *pick).transpose(2, 1, 3, 0)
            for nodal in np.ascontiguousarray(fields, np.complex64):
                parts = nodal.view(np.float32).reshape(len(nodal), -1)
                near = spread[next(chosen)] @ parts
                yield near.view(np.complex64).reshape(len(near), 2, -1)

    def _amplitudes(self, lines_mm: np.ndarray, probes: Probes, *pick: Any) -> np.ndarray:
        s, omega = self.resolution.s, np.pi * np.array(self.experiment.steady_hz)[:, None] / 500
        w = (1j * omega - s) / (1j * omega + s)

        def weights(count: int) -> np.ndarray:
            # As velocities, the frequencies are of like size, and so settle alike.
            factors = omega * (1 - w) ** 2 * w ** np.arange(count)
            return np.concatenate([factors.real, factors.imag])

        real, imaginary = np.split(self.series(lines_mm, probes, pick, weights, _TAPER), 2)
        return ((real + 1j * imaginary).T / omega[:, 0].astype(real.dtype)).T
