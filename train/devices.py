"""The choice of device and precision."""

import ctypes
from contextlib import suppress
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import nn

from shearsim.base import Count, InputError, Model
from shearsim.datasets.launchers import usable_cores


class Machine(Model):
    """How to run. None of it is kept, so a run may resume on another machine."""

    device: Literal["auto", "cpu", "gpu"] = "auto"
    processes: Annotated[Count, Field(le=256)] | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    workers: Annotated[int, Field(ge=0, le=256)] | None = None

    @property
    def gpu(self) -> bool:
        if self.device == "gpu" and not torch.cuda.is_available():
            raise InputError(f"device: PyTorch {torch.__version__} finds no GPU")
        return self.device != "cpu" and torch.cuda.is_available()

    @property
    def mixed(self) -> bool:
        """bfloat16 helps only where the hardware has it; emulated, it is far slower."""
        if self.precision != "auto":
            return self.precision == "bfloat16"
        if self.gpu:
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.cpu._is_avx512_bf16_supported()


def placed[T: nn.Module](model: T, device: str) -> T:
    """Where it is to predict."""
    use_cpu(usable_cores())
    return model.to("cuda" if Machine(device=device).gpu else "cpu")


def use_cpu(cores: int) -> None:
    """PyTorch sees neither cgroups nor Slurm's limits.

    glibc hands large freed blocks back to the kernel, and faulting them in again takes a quarter
    of each step. So it is told to keep them: M_MMAP_MAX and M_TRIM_THRESHOLD.
    """
    torch.set_num_threads(min(torch.get_num_threads(), cores))
    with suppress(AttributeError):
        for option, value in (-4, 0), (-1, -1):
            ctypes.CDLL(None).mallopt(option, value)
