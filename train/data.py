"""A PyTorch dataset over stores. It reads on demand, so a store may be larger than memory."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from shearsim.base import InputError, StoreError, named, suggestion
from shearsim.datasets.progress import open_complete
from shearsim.datasets.reader import read_field, read_noisy
from shearsim.datasets.splits import SPLITS, split_code
from shearsim.datasets.store import Folder, Location, Store
from shearsim.datasets.streams import stream
from shearsim.train.grid import Grid, cut_patch
from shearsim.train.networks.reconstruction import PATCH_CENTRE
from shearsim.train.settings import Levels, noise_levels

# Items are shuffled within blocks of phantoms, each of which is then read only once.
_BLOCK_SAMPLES = 64
_BLOCK_BYTES = 128 << 20
_UNITS = ("phantom", "region", "patch")

type Unit = Literal["phantom", "region", "patch"]


class WaveDataset(Dataset[dict[str, Tensor]]):
    """Items of `movie` (µm or mm/s), `modulus` (kPa) and `mask`, from one split of some stores.

    | unit | movie | modulus and mask |
    | phantom | (push, time, axial, lateral) | (axial, map_lateral) |
    | region | (time, axial, the region's columns) | (axial, the region's columns) |
    | patch | (time, 63, 10) | (21, 4) |

    Call `set_epoch` before each epoch. The training split then has new noise, new patches and a
    new order, so a loader need not shuffle it. The other splits, and with `fixed` that one too,
    keep the store's order and its draw of noise. An item depends on the seed, the epoch and its
    index alone, whatever the loader's workers.

    `samples_per_epoch` is the most phantoms that a store gives an epoch. A larger store takes
    several epochs to go round, and a smaller one is in every epoch whole. With a pair as `snr_db`,
    each phantom draws its own level. Tracked movies have one draw, to which a level adds white
    noise. Imported samples that have no labels are left out.
    """

    KIND = "shear_waves"

    def __init__(
        self,
        stores: Location | Sequence[Location | Store],
        split: str = "train",
        unit: Unit = "region",
        *,
        snr_db: float | str | tuple[float, float] | None = None,
        seed: int = 0,
        samples_per_epoch: int | None = None,
        flips: bool = False,
        fixed: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        if unit not in _UNITS:
            raise InputError(f"unit: {unit!r} is not a unit; {suggestion(unit, _UNITS)}")
        if samples_per_epoch is not None and samples_per_epoch < 1:
            raise InputError(f"samples_per_epoch: {samples_per_epoch} is not positive")
        self.stores = open_complete(stores, storage_options)
        self.split, self.unit, self.seed = SPLITS[split_code(split)], unit, seed
        self.snr_db, self.training = noise_levels(snr_db), self.split == "train" and not fixed
        self.flips = flips and self.training
        for store in self.stores:
            store.require(self.KIND, "this model")
            if self.snr_db == "tracked" and not store.recipe.noise.tracked:
                raise InputError(f"snr_db: {store.folder.url} has no tracked movies")
        self.samples = [
            np.flatnonzero((s.columns["split"] == split_code(split)) & s.labelled)
            for s in self.stores
        ]
        if not any(map(len, self.samples)):
            names = " and ".join(store.folder.url for store in self.stores)
            raise StoreError(
                f"the {self.split} split of {names} is empty; it needs more labelled samples"
            )
        most = samples_per_epoch if self.training else None
        self._counts = [len(samples[:most]) for samples in self.samples]
        self._lay_out()
        self._parts, shape = self._division()
        fit = _BLOCK_BYTES // (4 * math.prod(shape))
        self._block = min(max(fit, 1), _BLOCK_SAMPLES) if self.training and self._parts > 1 else 1
        # In shared memory, so that it reaches workers that outlive an epoch.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._process = os.getpid()
        self._kept: dict[str, tuple[Any, Any]] = {}

    def _lay_out(self) -> None:
        """Find the grid that all the stores must share."""
        for store in self.stores:
            with named(f"{store.folder.url}: "):
                grid = Grid.of(store.recipe)
                self.grid: Grid = getattr(self, "grid", grid)
                self.grid.require(grid, self.stores[0].folder.url)
                self._room = grid.patch_room() if self.unit == "patch" else (0, 0)
        # A region gives as many patches as would tile it.
        self._tiles = [math.ceil(r / s) + 1 for r, s in zip(self._room, PATCH_CENTRE, strict=True)]

    def _division(self) -> tuple[int, tuple[int, ...]]:
        """How many items a phantom gives, and the shape of what is read for them."""
        regions = self.grid.pushes * math.prod(self._tiles)
        return 1 if self.unit == "phantom" else regions, self.grid.shape

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch if self.training else 0)

    def __len__(self) -> int:
        return sum(self._counts) * self._parts

    def levels(self, number: int) -> Levels:
        """The noise of one of the stores."""
        return self.stores[number].recipe.noise.level if self.snr_db is None else self.snr_db

    def phantoms(self) -> np.ndarray:
        """This epoch's phantoms in order, as rows of the store's number and the sample's index."""
        epoch = int(self._epoch)
        return self._keep("phantoms", epoch, lambda: self._phantoms(epoch))

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"item {index} is outside 0..{len(self) - 1}")
        index, epoch = index % len(self), int(self._epoch)
        block, place = divmod(index, self._block * self._parts)
        order, read = self._keep("block", (epoch, block), lambda: (self._order(epoch, block), {}))
        row, part = divmod(int(order[place]), self._parts)
        if row not in read:
            number, sample = self.phantoms()[block * self._block + row].tolist()
            read[row] = self._read(number, sample, epoch)
        return self._item(read[row], part, stream(self.seed, "item", epoch, index))

    def _item(
        self, phantom: tuple[np.ndarray, ...], part: int, random: np.random.Generator
    ) -> dict[str, Tensor]:
        arrays = phantom if self.unit == "phantom" else self._cut(phantom, part, random)
        step = -1 if self.flips and random.integers(2) else 1
        tensors = (torch.from_numpy(array[..., ::step, :].astype(np.float32)) for array in arrays)
        return dict(zip(("movie", "modulus", "mask"), tensors, strict=True))

    def _keep(self, name: str, key: Any, make: Any) -> Any:
        """The last thing made under this name, if it was made for this key."""
        kept = self._kept.get(name)
        if kept is None or kept[0] != key:
            kept = self._kept[name] = key, make()
        return kept[1]

    def _phantoms(self, epoch: int) -> np.ndarray:
        rows = []
        for number, (samples, count) in enumerate(zip(self.samples, self._counts, strict=True)):
            if count < len(samples):
                turns = np.arange(epoch * count, (epoch + 1) * count) % len(samples)
                samples = stream(self.seed, "turns", number).permutation(samples)[turns]
            rows.append(np.column_stack([np.full(count, number), samples]))
        every = np.concatenate(rows)
        return stream(self.seed, "phantoms", epoch).permutation(every) if self.training else every

    def _order(self, epoch: int, block: int) -> np.ndarray:
        size = min(self._block * self._parts, len(self) - block * self._block * self._parts)
        random = stream(self.seed, "items", epoch, block)
        return random.permutation(size) if self.training else np.arange(size)

    def _store(self, number: int) -> Store:
        if self._process != os.getpid():
            # A remote file system's connections do not survive a fork.
            self._process = os.getpid()
            self.stores = [
                dataclasses.replace(s, folder=Folder(s.folder.url, s.folder.options))
                for s in self.stores
            ]
        return self.stores[number]

    def _noise(self, number: int, index: int, epoch: int) -> tuple[Any, int]:
        """A phantom's level and draw."""
        level = self.levels(number)
        if isinstance(level, tuple):
            level = stream(self.seed, "level", epoch, number, index).uniform(*level)
        draw = stream(self.seed, "draw", epoch).integers(1, 2**62) if self.training else 0
        return level, int(draw)

    def _read(self, number: int, index: int, epoch: int) -> tuple[np.ndarray, ...]:
        store, (snr_db, draw) = self._store(number), self._noise(number, index, epoch)
        if snr_db == "clean":
            movies = read_field(store, store.movies.clean, index)
        else:
            movies = read_noisy(store, index, snr_db, draw)
        return movies, read_field(store, "modulus", index), read_field(store, "mask", index)

    def _cut(
        self, phantom: tuple[np.ndarray, ...], part: int, random: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        movies, modulus, mask = phantom
        push, *tile = map(int, np.unravel_index(part, (self.grid.pushes, *self._tiles)))
        movie, start = self.grid.on_columns(movies[push], push), self.grid.starts[push]
        labels = [label[:, start : start + self.grid.columns] for label in (modulus, mask)]
        if self.unit == "region":
            return movie, *labels
        # Training moves each tile by up to half its size, so that patches start anywhere.
        size = np.array(PATCH_CENTRE)
        shift = random.integers(-(size // 2), size // 2 + 1) if self.training else 0
        row, column = (size * tile + shift).clip(0, self._room)
        centre = np.s_[row : row + size[0], column : column + size[1]]
        return cut_patch(movie, (row, column)), *(label[centre] for label in labels)
