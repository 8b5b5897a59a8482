"""From a phantom to its motion, at the accuracy that was asked for or not at all."""

import functools
import threading

import numpy as np
from threadpoolctl import ThreadpoolController

from shearsim.base import AccuracyError
from shearsim.meshes.phantom import Phantom
from shearsim.simulate.calibration import is_calibrated
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.frames import Discretisation, norm
from shearsim.simulate.limits import check_solvable, excess
from shearsim.simulate.resolution import REFINEMENT, derive

_thread_pools = functools.cache(ThreadpoolController)
# gmsh is one global state.
_one_at_a_time = threading.Lock()


def motion(phantom: Phantom, experiment: Experiment) -> np.ndarray:
    """(component, push, time, axial, lateral) of the tracked quantity: z, then any x."""
    return converge(phantom, experiment)[0]


def converge(phantom: Phantom, experiment: Experiment) -> tuple[np.ndarray, Discretisation]:
    """The motion, and the discretisation that gave it.

    Where the sizing rule is calibrated, that is one solve. Elsewhere the mesh and the series are
    refined until two solves agree within the accuracy, and the finer one is returned.
    """
    phantom.check_inside(experiment.domain)
    calibrated, accuracy = is_calibrated(phantom, experiment), experiment.solver.accuracy
    if not calibrated:
        check_solvable(phantom, experiment)
    coarser, change, refinement = None, np.inf, 1.0
    # The matrices are too small to gain from threads, and the sums then never change their order.
    with _one_at_a_time, _thread_pools().limit(limits=1):
        while True:
            resolution = derive(phantom, experiment, refinement)
            if not calibrated and (fault := excess(experiment, resolution)):
                raise AccuracyError(
                    f"the last two solves differ by {change:.2%}, more than solver.accuracy "
                    f"({accuracy:.3%}). For a finer one {fault}"
                )
            discretisation = Discretisation(phantom, experiment, resolution)
            movie = discretisation.tracked()
            if coarser is not None:
                change = max(norm(movie[:n] - coarser[:n]) / norm(movie[:n]) for n in (1, 2))
            if calibrated or change <= accuracy:
                return movie, discretisation
            coarser, refinement = movie, refinement * REFINEMENT
            del discretisation
