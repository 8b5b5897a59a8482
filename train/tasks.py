"""What each stage learns from: its network, its items and its loss."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from shearsim.datasets.progress import progress_bar
from shearsim.datasets.reader import read_field
from shearsim.datasets.store import Store
from shearsim.datasets.streams import stream
from shearsim.train import losses
from shearsim.train.data import Unit, WaveDataset
from shearsim.train.grid import REFERENCE_KPA
from shearsim.train.settings import Settings, Stage
from shearsim.train.stack import Stack
from shearsim.train.team import Team

# The denoiser's noise is that of these epochs onwards, which the first stage never reaches.
_LATER_EPOCH = 10**9

type Batch = dict[str, Tensor]


class Task(Protocol):
    """Loaders give this process's share, in the same number of batches for every process."""

    name: str
    network: nn.Module

    @property
    def stage(self) -> Stage: ...

    def steps(self) -> int:
        """In an epoch."""

    def training(self, epoch: int, first_step: int) -> DataLoader[Batch]: ...

    def validation(self) -> tuple[DataLoader[Batch], int]:
        """The loader, and how many of its items count. The rest are repeats, to fill it."""

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The parts of each item's loss."""


def dataset(stores: list[Store], split: str, unit: Unit, settings: Settings) -> WaveDataset:
    options = settings.model_dump(include={"snr_db", "seed", "samples_per_epoch", "flips"})
    return WaveDataset(stores, split, unit, **options)


class ReconstructionTask:
    name = "reconstruction"

    def __init__(self, stack: Stack, stores: list[Store], team: Team) -> None:
        self.network: nn.Module = stack.reconstruction
        self.stage, self.team = stack.settings.reconstruction, team
        unit: Unit = "patch" if stack.settings.patches else "region"
        self.train = dataset(stores, "train", unit, stack.settings)
        self.valid = dataset(stores, "validation", unit, stack.settings)

    def steps(self) -> int:
        return -(-len(self.train) // self.stage.batch)

    def training(self, epoch: int, first_step: int) -> DataLoader[Batch]:
        self.train.set_epoch(epoch)
        mine, _ = _share(len(self.train), self.stage.batch, self.team)
        return _loader(self.train, mine[first_step:], self.team, self.team.workers)

    def validation(self) -> tuple[DataLoader[Batch], int]:
        mine, count = _share(len(self.valid), self.stage.batch, self.team)
        return _loader(self.valid, mine, self.team, self.team.workers), count

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        truth = batch["modulus"] / REFERENCE_KPA
        return {"error": losses.absolute_error(self.network(batch["movie"]), truth)}


class DenoiserTask:
    """The frozen first stage's maps are made once for each draw of noise, and kept in memory."""

    name = "denoiser"

    def __init__(self, stack: Stack, stores: list[Store], team: Team, shown: bool) -> None:
        self.network: nn.Module = stack.denoiser
        self.stack, self.stage, self.team, self.shown = stack, stack.settings.denoiser, team, shown
        unflipped = stack.settings.replace(flips=False)
        self.train = dataset(stores, "train", "phantom", unflipped)
        self.valid = dataset(stores, "validation", "phantom", unflipped)
        self.alpha = background_ratio(self.train)
        image = stack.grid.axial_pixels, stack.grid.map_pixels
        mine = self.steps() * self.stage.batch // team.size
        self._draw, self._maps = -1, torch.empty(mine, 3, *image)
        self._validation: tuple[DataLoader[Batch], int] | None = None

    def steps(self) -> int:
        return -(-len(self.train) // self.stage.batch)

    def training(self, epoch: int, first_step: int) -> DataLoader[Batch]:
        mine, _ = _share(len(self.train), self.stage.batch, self.team)
        if self._draw != (draw := epoch // self.stage.epochs_per_draw):
            self.train.set_epoch(_LATER_EPOCH + draw)
            self._draw = draw
            self._first_stage(self.train, mine, self._maps)
        settings = self.stack.settings
        random = stream(settings.seed, "maps", epoch, self.team.rank)
        order = random.permutation(mine.size).reshape(mine.shape)
        flipped = (random.random(mine.size) < 0.5) & settings.flips
        return _loader(_Maps(self._maps, flipped), order[first_step:], self.team, 0)

    def validation(self) -> tuple[DataLoader[Batch], int]:
        if self._validation is None:
            mine, count = _share(len(self.valid), self.stage.batch, self.team)
            maps = _Maps(torch.empty(mine.size, *self._maps.shape[1:]), np.zeros(mine.size, bool))
            self._first_stage(self.valid, mine, maps.maps)
            order = np.arange(mine.size).reshape(mine.shape)
            self._validation = _loader(maps, order, self.team, 0), count
        return self._validation

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        output, weights = self.network(batch["first_stage"]), self.stack.settings.loss
        return losses.compound_terms(output, batch["modulus"], batch["mask"], self.alpha, weights)

    def _first_stage(self, phantoms: WaveDataset, indices: np.ndarray, maps: Tensor) -> None:
        """Fill (item, 3, axial, lateral) with the first stage's map, the true one and the mask."""
        team = self.team
        items = _loader(phantoms, indices.reshape(-1, 1), team, team.workers)
        with (
            progress_bar(len(maps), self.shown, "first-stage maps") as advance,
            torch.autocast(team.device.type, torch.bfloat16, enabled=team.machine.mixed),
        ):
            for images, item in zip(maps, items, strict=True):
                images[0] = torch.from_numpy(self.stack.first_stage(item["movie"][0].numpy()))
                images[1], images[2] = item["modulus"][0] / REFERENCE_KPA, item["mask"][0]
                advance(1)


class _Maps(Dataset[Batch]):
    def __init__(self, maps: Tensor, flipped: np.ndarray) -> None:
        self.maps, self.flipped = maps, flipped

    def __getitem__(self, index: int) -> Batch:
        images = self.maps[index].flip(1) if self.flipped[index] else self.maps[index]
        return dict(zip(("first_stage", "modulus", "mask"), images, strict=True))


def background_ratio(phantoms: WaveDataset) -> float:
    """α₁: background pixels for each inclusion pixel, over the whole split; 1 if there is none."""
    shares = [
        read_field(store, "mask", index).mean()
        for store, samples in zip(phantoms.stores, phantoms.samples, strict=True)
        for index in samples.tolist()
    ]
    return float(1 / np.mean(shares) - 1) if any(shares) else 1.0


def _share(items: int, batch: int, team: Team) -> tuple[np.ndarray, int]:
    """This process's indices as (step, item), and how many come before the repeats.

    The last batch is filled from the start: a tiny one would upset the batch statistics.
    """
    mine = np.arange(team.rank, -(-items // batch) * batch, team.size)
    return (mine % items).reshape(-1, batch // team.size), int((mine < items).sum())


def _loader(
    items: Dataset[Batch], batches: np.ndarray, team: Team, workers: int
) -> DataLoader[Any]:
    # Workers start anew each epoch, which only a fork does quickly.
    return DataLoader(
        items,
        batch_sampler=batches.tolist(),
        num_workers=workers,
        pin_memory=team.machine.gpu,
        multiprocessing_context="fork" if workers else None,
    )
