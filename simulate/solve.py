"""From a phantom to its motion, at the accuracy that was asked for or not at all."""

import functools
import threading

import numpy as np
from threadpoolctl import ThreadpoolController

from shearsim.base import AccuracyError
from shearsim.meshes.phantom import Phantom
from shearsim.simulate.calibration import is_calibrated
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.frames import Discretisation, Meshed
from shearsim.simulate.limits import check_solvable, excess
from shearsim.simulate.resolution import REFINEMENT, derive

_thread_pools = functools.cache(ThreadpoolController)
# gmsh is one global state.
_one_at_a_time = threading.Lock()


def motion(phantom: Phantom, experiment: Experiment) -> np.ndarray:
    """(component, push, time, axial, lateral) of the tracked quantity: z, then any x."""
    return converge(phantom, experiment)[0]


def converge(phantom: Phantom, experiment: Experiment) -> tuple[np.ndarray, Discretisation]:
    """The motion, and the discretisation that gave it."""
    return refined(Discretisation, phantom, experiment)


def refined[T: Meshed](
    kind: type[T], phantom: Phantom, experiment: Experiment
) -> tuple[np.ndarray, T]:
    """What a solve of this kind tracks, and that solve.

    Where the sizing rule is calibrated, there is only one. Elsewhere the mesh and the series are
    refined until two agree within the accuracy.
    """
    phantom.check_inside(experiment.domain)
    calibrated, accuracy = is_calibrated(phantom, experiment), experiment.solver.accuracy
    if not calibrated:
        check_solvable(phantom, experiment)
    coarser, kept, change, refinement = None, None, np.inf, 1.0
    # The matrices are too small to gain from threads, and the sums then never change their order.
    with _one_at_a_time, _thread_pools().limit(limits=1):
        while True:
            resolution = derive(phantom, experiment, refinement)
            if not calibrated and (fault := excess(experiment, resolution)):
                raise AccuracyError(
                    f"the last two solves differ by {change:.2%}, more than solver.accuracy "
                    f"({accuracy:.3%}). For a finer one {fault}"
                )
            solved = kind(phantom, experiment, resolution)
            movie = solved.tracked()
            if coarser is not None:
                change = kind.change(coarser, movie)
            if calibrated or change <= accuracy:
                return kept or (movie, solved)
            coarser, refinement = movie, refinement * REFINEMENT
            kept = (movie, solved) if kind.SPOT_CHECKED else None
            del solved
