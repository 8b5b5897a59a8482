"""One solve at given settings: mesh, matrices, series and frames."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from shearsim.base import AccuracyError
from shearsim.lanes import WIDTH
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.triangles import triangulate
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.laguerre import TAPER, frame_weights, tapered
from shearsim.simulate.limits import most_terms
from shearsim.simulate.loads import push_load
from shearsim.simulate.march import March, operators
from shearsim.simulate.probes import Probes, grid_probes
from shearsim.simulate.resolution import PUSHES, Resolution
from shearsim.simulate.system import System


class Meshed:
    """A phantom on a mesh. Each kind of solve adds what it tracks."""

    SPOT_CHECKED = False
    """Whether it tracks only enough to be checked, so that the coarser of two solves is wanted."""

    def __init__(self, phantom: Phantom, experiment: Experiment, resolution: Resolution) -> None:
        self.phantom, self.experiment, self.resolution = phantom, experiment, resolution
        triangles = triangulate(phantom, experiment.domain.outer, resolution.sizes)
        self.system = System(phantom, experiment, triangles, resolution.degree)

    def tracked(self) -> np.ndarray:
        raise NotImplementedError

    @staticmethod
    def change(coarser: np.ndarray, finer: np.ndarray) -> float:
        """From what one solve tracked to what the next did, as a share."""
        return max(norm(finer[:n] - coarser[:n]) / norm(finer[:n]) for n in (1, 2))


class Discretisation(Meshed):
    """A phantom that is meshed, assembled and factorised, ready for any push."""

    UNSETTLED = (
        "Either the wave hardly reaches the probes (raise tracking.frames), or it rings for too "
        "long (loosen solver.accuracy, or shorten the record)"
    )

    def __init__(self, phantom: Phantom, experiment: Experiment, resolution: Resolution) -> None:
        super().__init__(phantom, experiment, resolution)
        self._operators = operators(self.system, resolution.s, resolution.dtype)

    def tracked(self) -> np.ndarray:
        """(component, push, time, axial, lateral) of the tracked quantity: z, then any x."""
        experiment, z_mm = self.experiment, self.experiment.tracking.axial_mm
        axes = [1, 0] if experiment.tracking.components == "both" else [1]
        out: np.ndarray = np.empty((len(axes), *experiment.shape), self.resolution.dtype)
        for first in range(0, experiment.push.count, PUSHES):
            group = slice(first, first + PUSHES)
            # Regions overlap, so the pushes share their probes.
            x_mm, lines = np.unique(experiment.tracked_x_mm[group], return_inverse=True)
            axis, push, depth, line = np.ix_(axes, *map(range, out[0, group, 0].shape))
            movie = self.movie(
                experiment.push.positions_mm[group],
                grid_probes(self.system, z_mm, x_mm),
                (depth * len(x_mm) + lines[push, line], push, axis),
            )
            out[:, group] = np.moveaxis(movie, 0, 2)
        return out

    def movie(
        self,
        foci_mm: np.ndarray,
        probes: Probes,
        pick: tuple[Any, Any, Any],
        time_ms: np.ndarray | None = None,
    ) -> np.ndarray:
        """(time, ...) for up to PUSHES pushes. `pick` indexes (probe, push, x or z).

        With `time_ms`, it is the displacement at those times, and not the tracked frames.
        """
        push, tracking = self.experiment.push, self.experiment.tracking
        velocity = tracking.quantity == "velocity" and time_ms is None
        lost = tracking.lost if time_ms is None else slice(0)
        time_ms = tracking.time_ms if time_ms is None else time_ms

        def weights_of(count: int) -> np.ndarray:
            weights = frame_weights(push, time_ms, self.resolution.s, count, velocity)
            weights[lost] = 0
            return weights

        return self.series(foci_mm, probes, pick, weights_of, TAPER)

    def series(
        self,
        foci_mm: np.ndarray,
        probes: Probes,
        pick: tuple[Any, ...],
        weights_of: Callable[[int], np.ndarray],
        taper: float,
    ) -> np.ndarray:
        """(row, ...): sums of the terms, with the (row, term) weights of a series that long.

        The series goes on until its last fifth no longer matters.
        """
        loads = [push_load(self.system, self.experiment, self.resolution, x) for x in foci_mm]
        keep, delays_ms = WIDTH * pick[0] + 2 * pick[1] + pick[2], self.experiment.push.delays_ms
        march = March(self._operators, np.stack(loads, 1), delays_ms, probes, keep.ravel())
        terms, size = march.advance(self.resolution.terms), None
        while True:
            count, fewer = len(terms), int(0.8 * len(terms))
            weights = weights_of(count)
            whole = tapered(weights, count, taper).astype(march.dtype)
            last = whole - np.pad(tapered(weights, fewer, taper), ((0, 0), (0, count - fewer)))
            first = int((1 - taper) * fewer)
            change = norm(last[:, first:].astype(march.dtype) @ terms[first:])
            if size is None or change <= self.resolution.tail * size:
                movie = whole @ terms
                size = norm(movie)
            excess = change / (self.resolution.tail * size) if size else np.inf
            if excess <= 1:
                return movie.reshape(-1, *keep.shape)
            if not np.isfinite(excess) or count > most_terms(self.experiment, self.resolution):
                raise AccuracyError(
                    f"the time series has not settled after {count} terms. {self.UNSETTLED}"
                )
            more = math.ceil(count * np.clip(excess ** (1 / 3) - 1, 0.06, 0.5))
            terms = np.concatenate([terms, march.advance(more)])


def norm(values: np.ndarray) -> float:
    """The L2 norm, which in single precision a very weak or strong push would take out of range."""
    return float(scipy.linalg.norm(values.ravel(), check_finite=False))
