"""A run's folder: its settings, and each stage's best weights and last checkpoint.

Tensors are kept as safetensors and all else as JSON, so loading a run cannot execute code.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from shearsim.base import InputError, RunError
from shearsim.datasets.recipe import Recipe
from shearsim.files import csv_text, write_atomically
from shearsim.train.grid import Grid
from shearsim.train.mapper import Trained
from shearsim.train.models import CompactModel, new_model
from shearsim.train.segmenter import Segmenter
from shearsim.train.settings import Settings, Valid

FORMAT_VERSION = 2
DESCRIPTION = "run.json"
FAMILIARITY = "familiarity"
SHIPPED = Path(__file__).parent / "shipped"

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
    wave_grid: Grid | None
    """A model that outlines lesions takes images of any size, and has none."""
    stores: list[dict[str, Any]]
    """What it is trained on: each store's id, count, noise and training bins.

    From format 2, also its `recipe` and the limits of what is `valid`.
    """
    parent: dict[str, Any] | None = None
    """If it is fine-tuned: the first weights' `checksum`, `stores`, `valid` and `seconds`."""

    @classmethod
    def open(cls, location: str | os.PathLike[str] | None = None) -> "Run":
        """A folder, or the name of a shipped model. By default, the shipped compact model."""
        folder = SHIPPED / "compact" if location is None else Path(location)
        if not (folder / DESCRIPTION).exists() and str(location).lower() in os.listdir(SHIPPED):
            folder = SHIPPED / str(location).lower()
        if not (folder / DESCRIPTION).is_file():
            fault = (
                f"is not a run: it has no {DESCRIPTION}" if folder.exists() else "does not exist"
            )
            if folds := sorted(folder.glob(f"fold-*/{DESCRIPTION}")):
                fault = f"holds a run for each fold; name one, such as {folds[0].parent}"
            raise RunError(f"{folder} {fault}")
        try:
            found = json.loads((folder / DESCRIPTION).read_bytes())
            if (version := found["format_version"]) not in (1, FORMAT_VERSION):
                raise RunError(f"{folder} has format version {version}; upgrade shearsim")
            settings, grid = Settings(**found["settings"]), found["grid"] and Grid(**found["grid"])
            return cls(folder, settings, grid, found["stores"], found.get("parent"))
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(f"{folder / DESCRIPTION} is damaged: {error}") from None

    def describe(self, versions: dict[str, str]) -> None:
        description = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings.in_use(),
            "grid": self.wave_grid and self.wave_grid.model_dump(),
            "stores": self.stores,
            "parent": self.parent,
            "versions": versions,
        }
        write_atomically(self.folder / DESCRIPTION, json.dumps(description, indent=1).encode())

    @property
    def grid(self) -> Grid:
        if not self.wave_grid:
            raise InputError(
                "hminet outlines lesions, and takes no shear waves; use shearsim segment, or "
                "evaluate it on a harmonic store"
            )
        return self.wave_grid

    def new_model(self, settings: Settings) -> Trained:
        """Before any training."""
        return new_model(settings, self.wave_grid) if self.wave_grid else Segmenter(settings)

    @property
    def shipped(self) -> bool:
        return self.folder.parent == SHIPPED

    @property
    def recipe(self) -> Recipe:
        """Of its first store. Users' movies are resampled to this."""
        first = self.stores[0]
        return Recipe(**first["recipe"]) if "recipe" in first else self.grid.recipe()

    @property
    def lineage(self) -> list[dict[str, Any]]:
        """Its own stores, and those of the runs that it was fine-tuned from."""
        return self.stores + (self.parent["stores"] if self.parent else [])

    @property
    def valid(self) -> Valid:
        """The settings' limits, or else those that span all that it has learned from."""
        sources = [*self.stores, self.parent] if self.parent else self.stores
        limits = self.settings.valid.model_dump(exclude_none=True)
        for name in Valid.model_fields:
            if ends := [e for s in sources if (e := s.get("valid", {}).get(name)) is not None]:
                span = np.min(ends), np.max(ends)
                limits.setdefault(name, span[0] if name == "one_sided" else span)
        return Valid(**limits)

    def seconds(self) -> float:
        """Of training, with that of the runs that it was fine-tuned from."""
        own = sum(row["seconds"] for rows in self.curves().values() for row in rows)
        return own + (self.parent["seconds"] if self.parent else 0)

    def weights_path(self, stage: str) -> Path:
        return self.folder / f"{stage}.safetensors"

    def checkpoint_path(self, stage: str) -> Path:
        return self.folder / f"{stage}.checkpoint"

    def has_begun(self, stage: str) -> bool:
        return self.checkpoint_path(stage).exists() or self.weights_path(stage).exists()

    def read_checkpoint(self, stage: str) -> tuple[Tensors, Progress]:
        path = self.checkpoint_path(stage)
        return _read(path) if path.exists() else ({}, Progress())

    def read_progress(self, stage: str) -> Progress:
        """Without its checkpoint, a stage's progress is known only up to its best epoch."""
        paths = [p for p in (self.checkpoint_path(stage), self.weights_path(stage)) if p.exists()]
        return _read(paths[0], tensors=False)[1] if paths else Progress()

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

    def load(self) -> Any:
        """A `Mapper`, or for hminet a `Segmenter`."""
        model, fed_by = self.new_model(self.settings.replace(valid=self.valid)), 0
        for stage in self.settings.stages:
            network = model.get_submodule(stage)
            if self.load_weights(stage, network).fed_by != fed_by:
                raise RunError(
                    f"the {stage} in {self.folder} was fitted to other first-stage weights; "
                    "run train again to resume it"
                )
            fed_by = checksum(network.state_dict())
        # It is fitted last, so an unfinished run has none that belongs to its weights.
        if isinstance(model, CompactModel) and self.read_progress(FAMILIARITY).fed_by == fed_by:
            self.load_weights(FAMILIARITY, model.familiarity)
        return model.eval()

    def curves(self) -> dict[str, list[dict[str, float]]]:
        """Each stage's epochs."""
        return {stage: self.read_progress(stage).epochs for stage in self.settings.stages}

    def unfinished(self) -> list[str]:
        """A sentence for each stage that has epochs to go."""
        return [
            f"The {name} has had only {len(rows)} of its {epochs} epochs."
            for name, rows in self.curves().items()
            if len(rows) < (epochs := self.settings.stages[name].epochs)
            and self.checkpoint_path(name).exists()
        ]

    def write_curves(self) -> None:
        rows = [{"stage": stage, **row} for stage, rows in self.curves().items() for row in rows]
        write_atomically(self.folder / "curves.csv", csv_text(rows).encode())


def load_model(run: str | os.PathLike[str] | None = None) -> Any:
    """A run's best weights, or a shipped model, on the CPU. Its `predict` gives maps or a mask."""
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
