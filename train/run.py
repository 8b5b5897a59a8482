"""A run's folder: its settings, and each stage's best weights and last checkpoint.

Tensors are kept as safetensors and all else as JSON, so loading a run cannot execute code.
"""

import csv
import io
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import google_crc32c
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from shearsim.base import InputError, RunError
from shearsim.files import write_atomically
from shearsim.train.grid import Grid
from shearsim.train.settings import STAGES, Settings
from shearsim.train.stack import Stack

FORMAT_VERSION = 1
DESCRIPTION = "run.json"

type Tensors = dict[str, Tensor]


@dataclass
class Progress:
    """How far a stage has come."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    """A row of curves.csv for each finished epoch."""
    step: int = 0
    """Steps taken in the unfinished epoch. The next two are also of that epoch."""
    loss_sum: float = 0.0
    seconds: float = 0.0
    fed_by: int = 0
    """The checksum of the weights that made this stage's input."""

    @property
    def validation_losses(self) -> list[float]:
        return [row["validation_loss"] for row in self.epochs]

    @property
    def at_best(self) -> bool:
        """Whether the latest weights are those of the best epoch."""
        losses = self.validation_losses
        return bool(losses) and not self.step and losses.index(min(losses)) == len(losses) - 1


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    grid: Grid
    stores: list[dict[str, Any]]
    """What it is trained on: each store's id, count, noise level and training bins."""

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> "Run":
        folder = Path(location)
        if not (folder / DESCRIPTION).is_file():
            fault = (
                f"is not a run: it has no {DESCRIPTION}" if folder.exists() else "does not exist"
            )
            raise RunError(f"{folder} {fault}")
        try:
            found = json.loads((folder / DESCRIPTION).read_bytes())
            if (version := found["format_version"]) != FORMAT_VERSION:
                raise RunError(f"{folder} has format version {version}; upgrade shearsim")
            settings, grid = Settings(**found["settings"]), Grid(**found["grid"])
            return cls(folder, settings, grid, found["stores"])
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(f"{folder / DESCRIPTION} is damaged: {error}") from None

    def describe(self, versions: dict[str, str]) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings.model_dump(),
            "grid": self.grid.model_dump(),
            "stores": self.stores,
            "versions": versions,
        }
        write_atomically(self.folder / DESCRIPTION, json.dumps(description, indent=1).encode())

    def weights_path(self, stage: str) -> Path:
        return self.folder / f"{stage}.safetensors"

    def checkpoint_path(self, stage: str) -> Path:
        return self.folder / f"{stage}.checkpoint"

    def has_begun(self, stage: str) -> bool:
        return self.checkpoint_path(stage).exists() or self.weights_path(stage).exists()

    def read_checkpoint(self, stage: str) -> tuple[Tensors, Progress]:
        path = self.checkpoint_path(stage)
        return _read(path) if path.exists() else ({}, Progress())

    def write_checkpoint(self, stage: str, tensors: Tensors, progress: Progress) -> None:
        _write(self.checkpoint_path(stage), tensors, progress)

    def write_weights(self, stage: str, network: nn.Module, progress: Progress) -> None:
        _write(self.weights_path(stage), network.state_dict(), progress)

    def load_weights(self, stage: str, network: nn.Module) -> Progress:
        """Put a stage's best weights into the network. Its progress is as of that epoch."""
        path = self.weights_path(stage)
        if not path.exists():
            raise RunError(f"{self.folder} has no {path.name} yet; run train again to resume it")
        tensors, progress = _read(path)
        try:
            network.load_state_dict(tensors)
        except RuntimeError:
            raise RunError(f"{path} does not hold the network that {DESCRIPTION} names") from None
        return progress

    def load(self) -> Stack:
        stack = Stack(self.settings, self.grid)
        self.load_weights("reconstruction", stack.reconstruction)
        fed_by = self.load_weights("denoiser", stack.denoiser).fed_by
        if fed_by != checksum(stack.reconstruction.state_dict()):
            raise RunError(
                f"the denoiser in {self.folder} was fitted to other first-stage weights; "
                "run train again to resume it"
            )
        return stack.eval()

    def curves(self) -> dict[str, list[dict[str, float]]]:
        """Each stage's epochs. Without its checkpoint, only those up to its best one."""
        found = {}
        for stage in STAGES:
            paths = [
                p for p in (self.checkpoint_path(stage), self.weights_path(stage)) if p.exists()
            ]
            found[stage] = _read(paths[0], tensors=False)[1].epochs if paths else []
        return found

    def write_curves(self) -> None:
        rows = [{"stage": stage, **row} for stage, rows in self.curves().items() for row in rows]
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
        write_atomically(self.folder / "curves.csv", text.getvalue().encode())


def load_model(run: str | os.PathLike[str]) -> Stack:
    """A run's best weights, on the CPU. Its `predict` turns movies into maps."""
    return Run.open(run).load()


def checksum(tensors: Tensors) -> int:
    total = 0
    for name in sorted(tensors):
        total = google_crc32c.extend(total, tensors[name].numpy(force=True).tobytes())
    return total


def _write(path: Path, tensors: Tensors, progress: Progress) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    if not all(torch.isfinite(tensor).all() for tensor in tensors.values()):
        raise FloatingPointError("a weight")
    header = json.dumps({"progress": asdict(progress), "checksum": checksum(tensors)})
    write_atomically(path, safetensors.torch.save(tensors, {"shearsim": header}))


def _read(path: Path, tensors: bool = True) -> tuple[Tensors, Progress]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["shearsim"])
            found = {name: file.get_tensor(name) for name in (file.keys() if tensors else ())}
        if tensors and checksum(found) != header["checksum"]:
            raise InputError("its checksum is wrong")
        return found, Progress(**header["progress"])
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is damaged: {error}") from None
