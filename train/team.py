"""The processes of a run, and how they find each other."""

import os
import re
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.multiprocessing
from lightning.fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from shearsim.base import InputError, RunError, ShearsimError
from shearsim.datasets.launchers import failing_together, slurm_place, usable_cores
from shearsim.train.devices import Machine, use_cpu


class _SlurmStep(SLURMEnvironment):
    """Lightning checks the job's variables, which need not be those of the step."""

    @staticmethod
    def _validate_srun_variables() -> None:
        pass

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


class Team(NamedTuple):
    """This process among those of a run."""

    machine: Machine
    environment: ClusterEnvironment
    on_node: int = 1

    @property
    def rank(self) -> int:
        return self.environment.global_rank()

    @property
    def size(self) -> int:
        return self.environment.world_size()

    @property
    def device(self) -> torch.device:
        return torch.device(f"cuda:{self.environment.local_rank()}" if self.machine.gpu else "cpu")

    @property
    def cores(self) -> int:
        """Slurm gives each task cores of its own. Other launchers' processes share the node's."""
        own = isinstance(self.environment, SLURMEnvironment) and "SLURM_CPUS_PER_TASK" in os.environ
        return max(usable_cores() // (1 if own else self.on_node), 1)

    @property
    def workers(self) -> int:
        """On a CPU, loader workers would only take cores from the network."""
        if self.machine.workers is not None:
            return self.machine.workers
        return min(self.cores - 1, 8) if self.machine.gpu else 0

    def __str__(self) -> str:
        one = torch.cuda.get_device_name(self.device) if self.machine.gpu else f"{self.cores} cores"
        precision = "bfloat16 mixed" if self.machine.mixed else "float32"
        return f"{self.size} × {one}, {precision}" if self.size > 1 else f"{one}, {precision}"

    def trainer_options(self) -> dict[str, Any]:
        # Left to find the environment itself, Lightning imports mpi4py, which can abort.
        return {
            "accelerator": "cuda" if self.machine.gpu else "cpu",
            "devices": self.on_node,
            "num_nodes": self.size // self.on_node,
            "plugins": [self.environment],
            "strategy": DDPStrategy() if self.size > 1 else "auto",
            "sync_batchnorm": self.machine.gpu and self.size > 1,
            "precision": "bf16-mixed" if self.machine.mixed else "32-true",
            "benchmark": self.machine.gpu,
        }

    def sum(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            dist.all_reduce(values := values.to(self.device, copy=True))
        return values

    def gather[T](self, value: T) -> list[T]:
        found = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(found, value)
        return found

    def failing_together(self) -> AbstractContextManager[None]:
        return failing_together(self.gather, (ShearsimError, OSError, FloatingPointError))


def launch(work: Callable[[Team], None], machine: Machine, batch: int) -> None:
    """Call `work` in each process of a run. Their number must divide `batch`.

    Under srun or torchrun they exist already. Otherwise there is by default one for each GPU.
    """
    gpus = torch.cuda.device_count() if machine.gpu else 0
    environment: ClusterEnvironment = LightningEnvironment()
    if "LOCAL_WORLD_SIZE" in os.environ:
        environment, on_node = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
    elif (tasks := slurm_place().size) > 1:
        spread = re.fullmatch(r"(\d+)(\(x\d+\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
        if not spread:
            raise InputError("the nodes have unequal numbers of tasks; use --ntasks-per-node")
        environment, on_node = _SlurmStep(auto_requeue=False), int(spread[1])
        # A node's name in Slurm need not be one that resolves.
        nodes = "127.0.0.1" if on_node == tasks else os.environ["SLURM_STEP_NODELIST"]
        os.environ.setdefault("MASTER_ADDR", SLURMEnvironment.resolve_root_node_address(nodes))
    else:
        on_node = machine.processes or max(n for n in range(1, (gpus or 1) + 1) if batch % n == 0)
    size = max(environment.world_size(), on_node)
    if batch % size:
        raise InputError(
            f"{size} processes cannot share the batches; make both multiples of {size}"
        )
    if 0 < gpus < on_node:
        raise InputError(f"{on_node} processes on a node need as many GPUs, but see only {gpus}")
    if size == environment.world_size():
        address = f"tcp://{environment.main_address}:{environment.main_port}" if size > 1 else ""
        torchrun = isinstance(environment, TorchElasticEnvironment)
        _join(work, Team(machine, environment, on_node), "env://" if torchrun else address)
        return
    errors = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        arguments = work, machine, size, folder, errors
        processes = torch.multiprocessing.spawn(_spawned, arguments, size, join=False)
        try:
            while not processes.join(grace_period=30):
                pass
        except (ProcessExitedException, ProcessRaisedException) as error:
            # When one process fails, the others may be seen first, losing their connection.
            raise (RunError(str(error)) if errors.empty() else errors.get()) from None


def _spawned(
    rank: int, work: Callable[[Team], None], machine: Machine, size: int, folder: str, errors: Any
) -> None:
    place = {"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0, "WORLD_SIZE": size}
    os.environ.update({name: str(value) for name, value in place.items()})
    try:
        _join(work, Team(machine, TorchElasticEnvironment(), size), f"file://{folder}/meeting")
    except (ShearsimError, OSError) as error:
        errors.put(error)
        raise SystemExit(1) from None


def _join(work: Callable[[Team], None], team: Team, address: str) -> None:
    if team.machine.gpu:
        torch.cuda.set_device(team.device)
    else:
        use_cpu(team.cores)
    if team.size > 1:
        # Or else Lightning chooses the number of threads again.
        os.environ.setdefault("OMP_NUM_THREADS", str(min(torch.get_num_threads(), team.cores)))
        if team.on_node == team.size:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        backend = "nccl" if team.machine.gpu else "gloo"
        dist.init_process_group(backend, address, world_size=team.size, rank=team.rank)
    work(team)
    if team.size > 1:
        dist.destroy_process_group()
