"""This process's place among those that mpirun or srun started, and the cores that it may use."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

_MPI_PLACES = (("PMI_RANK", "PMI_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"))
_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "PRTE_", "HYDI_", "HYDRA_", "MPI_LOCAL", "SLURM_")


class Place(NamedTuple):
    rank: int = 0
    size: int = 1
    world: Any = None
    """mpi4py's communicator, if the ranks share one. Under a plain srun they do not."""


def find_place() -> Place:
    environment = os.environ
    for rank, size in _MPI_PLACES:
        if int(environment.get(size, 1)) > 1:
            from mpi4py import MPI

            # Another MPI's launcher leaves every process alone in its world.
            world = MPI.COMM_WORLD if MPI.COMM_WORLD.size == int(environment[size]) else None
            return Place(int(environment[rank]), int(environment[size]), world)
        if size in environment:
            return Place()
    # SLURM_NTASKS is the job's, not the step's. And an interactive shell is one task of its step.
    if "SLURM_STEP_NUM_TASKS" in environment and "SLURM_PTY_PORT" not in environment:
        return Place(int(environment["SLURM_PROCID"]), int(environment["SLURM_STEP_NUM_TASKS"]))
    return Place()


def usable_cores(ranks: int = 1) -> int:
    """What the CPU affinity, the cgroup and Slurm all allow. Ranks share a node's cores."""
    from dask.system import cpu_count

    alone = os.environ.get("SLURM_CPUS_ON_NODE", cpu_count()) if ranks == 1 else 1
    return min(cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK", alone)))


def without_launcher(environment: Mapping[str, str]) -> dict[str, str]:
    """A child that inherits a launcher's variables takes itself for a rank, and aborts in MPI."""
    return {name: value for name, value in environment.items() if not name.startswith(_PREFIXES)}
