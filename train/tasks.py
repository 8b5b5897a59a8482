"""What each stage learns from: its network, its items and its loss."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, default_collate

from shearsim.base import InputError
from shearsim.datasets.progress import progress_bar
from shearsim.datasets.reader import read_field
from shearsim.datasets.store import Store
from shearsim.datasets.streams import stream
from shearsim.train import losses
from shearsim.train.clips import Clips
from shearsim.train.data import Unit, WaveDataset
from shearsim.train.grid import REFERENCE_KPA
from shearsim.train.lesions import Lesions
from shearsim.train.mapper import Trained
from shearsim.train.models import CompactModel
from shearsim.train.pooled import PooledPhantoms
from shearsim.train.settings import Settings, Stage, Valid
from shearsim.train.stack import Stack
from shearsim.train.team import Team

# The denoiser's noise is that of these epochs onwards, which the first stage never reaches.
_LATER_EPOCH = 10**9
_CONSTANTS_BYTES = 256 << 20
# Early in a run, this makes DSWE-Net's two terms about equal.
_OVERLAP_WEIGHT = 0.1
_AUXILIARY_WEIGHT = 0.2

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


def dataset(
    stores: list[Store],
    split: str,
    unit: Unit,
    settings: Settings,
    kind: Any = WaveDataset,
    **more: Any,
) -> WaveDataset:
    options = settings.model_dump(include={"snr_db", "seed", "samples_per_epoch", "flips"})
    if settings.model in ("st3dcnn", "hminet") and (
        settings.snr_db is not None or settings.valid != Valid()
    ):
        raise InputError(f"{settings.model} takes neither snr_db nor [valid]")
    if settings.model == "st3dcnn":
        kind, more = Clips, settings.st3dcnn.model_dump(include={"input", "frames"})
    if settings.model == "hminet":
        kind, more = Lesions, {"stage": settings.hminet}
    return kind(stores, split, unit, **options, **more)


def first_unit(settings: Settings) -> Unit:
    """What a model's first stage takes."""
    return "patch" if settings.patches else "phantom" if settings.model == "compact" else "region"


class _FirstTask:
    """A model's first stage, which learns from the movies themselves."""

    def __init__(self, model: Trained, stores: list[Store], team: Team, **more: Any) -> None:
        self.name, self.stage = next(iter(model.settings.stages.items()))
        self.network, self.team = model.get_submodule(self.name), team
        self.train, self.valid = (
            dataset(stores, split, first_unit(model.settings), model.settings, **more)
            for split in ("train", "validation")
        )

    def steps(self) -> int:
        return -(-len(self.train) // self.stage.batch)

    def training(self, epoch: int, first_step: int) -> DataLoader[Batch]:
        self.train.set_epoch(epoch)
        mine, _ = _share(len(self.train), self.stage.batch, self.team)
        return _loader(self.train, mine[first_step:], self.team, self.team.workers)

    def validation(self) -> tuple[DataLoader[Batch], int]:
        mine, count = _share(len(self.valid), self.stage.batch, self.team)
        return _loader(self.valid, mine, self.team, self.team.workers), count


class ReconstructionTask(_FirstTask):
    name = "reconstruction"

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        truth = batch["modulus"] / REFERENCE_KPA
        return {"error": losses.absolute_error(self.network(batch["movie"]), truth)}


class RegionalTask(_FirstTask):
    """A comparison network: the absolute error, and one minus the IoU if it gives a mask."""

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        modulus, mask = self.network(batch["movie"])
        terms = {"error": losses.absolute_error(modulus, batch["modulus"] / REFERENCE_KPA)}
        if mask is not None:
            terms["overlap"] = _OVERLAP_WEIGHT * (1 - losses.overlap(mask, batch["mask"]))
        return terms


class SpeedTask(_FirstTask):
    def terms(self, batch: Batch) -> dict[str, Tensor]:
        return {"error": (self.network(batch["movie"]) - batch["speed"]) ** 2}

    def fit_constants(self) -> None:
        pairs = zip(self.train.stores, self.train.samples, strict=True)
        speeds = np.concatenate([store.columns["speed_m_s"][samples] for store, samples in pairs])
        network: Any = self.network
        network.fit_constants(torch.from_numpy(speeds), self.train[0]["movie"].shape[1:])


class LesionTask(_FirstTask):
    """Dice and cross-entropy, of the mask and of each modality's own."""

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        *modalities, present, mask = batch.values()
        logit, *own = self.network(modalities, present, auxiliary=self.network.training)
        terms = {"outline": losses.dice_entropy(logit, mask)}
        for number, alone in enumerate(own):
            there = modalities[number].flatten(1).any(1)
            terms[str(number)] = _AUXILIARY_WEIGHT * there * losses.dice_entropy(alone, mask)
        return terms


class CompactTask(_FirstTask):
    def __init__(self, model: CompactModel, stores: list[Store], team: Team) -> None:
        super().__init__(model, stores, team, kind=PooledPhantoms, processes=team.on_node)
        self.model = model

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        labels = batch["modulus"], batch["mask"]
        truth = losses.background_level(*labels) if self.network.training else None
        return losses.compact_terms(self.network(batch["movie"], truth), *labels)

    def fit_constants(self) -> None:
        most = min(_CONSTANTS_BYTES // self.train[0]["movie"].nbytes + 1, 512, len(self.train))
        batch = default_collate([self.train[index] for index in range(most)])
        background = losses.background_level(batch["modulus"], batch["mask"])
        push_ms = self.train.stores[0].recipe.push.duration_ms
        self.model.compact.fit_constants(batch["movie"], background, push_ms)

    @torch.no_grad()
    def fit_familiarity(self) -> None:
        def features(items: WaveDataset, most: int) -> Tensor:
            chosen = np.linspace(0, len(items) - 1, min(len(items), most)).round().astype(int)
            loader = DataLoader(items, self.stage.batch, sampler=chosen.tolist())
            network, device = self.network.to(self.team.device).eval(), self.team.device
            return torch.cat([network(b["movie"].to(device)).features.cpu() for b in loader])

        self.train.set_epoch(_LATER_EPOCH)
        self.model.familiarity.fit(features(self.train, 4000), features(self.valid, 1000))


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
