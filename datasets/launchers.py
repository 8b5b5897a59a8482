"""This process's place among those that mpirun or srun started, and the cores that it may use."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

_MPI_PLACES = (("PMI_RANK", "PMI_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"))
_PREFIXES = ("PMI_", "PMIX_", "OMPI_", "PRTE_", "HYDI_", "HYDRA_", "MPI_LOCAL", "SLURM_")


@contextmanager
def failing_together(
    gather: Callable[[Any], list[Any]], errors: tuple[type[Exception], ...]
) -> Iterator[None]:
    """Wait for every process, and raise any one's error in all, as they would else hang."""
    caught = None
    try:
        yield
    except errors as error:
        caught = error
    if first := next(filter(None, gather(caught)), None):
        raise caught or first


class Place(NamedTuple):
    rank: int = 0
    size: int = 1
    world: Any = None
    """mpi4py's communicator, if the ranks share one. Under a plain srun they do not."""

    def gather[T](self, value: T) -> list[T]:
        return self.world.allgather(value) if self.world else [value]

    def failing_together(self) -> AbstractContextManager[None]:
        return failing_together(self.gather, (Exception,))

    def among_those_with(self, job: object) -> "Place":
        """The place among the ranks that were given the same job."""
        if not self.world:
            return self
        world = self.world.Split(self.gather(job).index(job), self.rank)
        return Place(world.rank, world.size, world)


ALONE = Place()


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
    return slurm_place()


def slurm_place() -> Place:
    environment = os.environ
    # SLURM_NTASKS is the job's, not the step's. And an interactive shell is one task of its step.
    if "SLURM_STEP_NUM_TASKS" in environment and not _is_interactive():
        return Place(int(environment["SLURM_PROCID"]), int(environment["SLURM_STEP_NUM_TASKS"]))
    return Place()


def _is_interactive() -> bool:
    """The tasks of a step that such a shell starts inherit its variable, but not its terminal."""
    with suppress(OSError), open(os.ctermid()):
        return "SLURM_PTY_PORT" in os.environ
    return False


def usable_cores(ranks: int = 1) -> int:
    """What the CPU affinity, the cgroup and Slurm all allow. Ranks share a node's cores."""
    from dask.system import cpu_count

    alone = os.environ.get("SLURM_CPUS_ON_NODE", cpu_count()) if ranks == 1 else 1
    return min(cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK", alone)))


def without_launcher(environment: Mapping[str, str]) -> dict[str, str]:
    """A child that inherits a launcher's variables takes itself for a rank, and aborts in MPI."""
    return {name: value for name, value in environment.items() if not name.startswith(_PREFIXES)}
