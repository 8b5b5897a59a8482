"""HMINet's items: B-mode and harmonic motion images from a store, prepared and augmented."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from shearsim.base import InputError
from shearsim.datasets.cases import stored_pair
from shearsim.datasets.reader import read_field
from shearsim.imaging.pairs import Pair, evenly, rescaled_and_equalised, resized
from shearsim.train.data import WaveDataset
from shearsim.train.networks.hminet import IMAGES, SIZE, VIEWS
from shearsim.train.settings import LesionStage, Levels

_LEAST_CROP = 0.75
_PATCH_SHARE, _PATCH_PIXELS = 0.25, (4, 24)


def prepared(name: str, images: np.ndarray | None, box: Any = None) -> np.ndarray:
    """(image, view, SIZE, SIZE). A modality that is missing is all zero. No label has a part."""
    if images is None:
        return np.zeros((IMAGES[name], VIEWS, SIZE, SIZE), np.float32)
    images = images.reshape(-1, *images.shape[-2:])
    images = resized(images[evenly(len(images), IMAGES[name])], (SIZE, SIZE), box)
    return np.stack(list(map(rescaled_and_equalised, images)))


class Lesions(WaveDataset):
    """Items of each modality's images, which of them are `present`, and the `mask`.

    In training they are cropped and mirrored at random, and take patches of noise. The frequencies
    come in any order, and a modality is sometimes dropped.
    """

    KIND = "harmonic"

    def __init__(self, *arguments: Any, stage: LesionStage, **options: Any) -> None:
        self.stage = stage
        super().__init__(*arguments, **options)

    def levels(self, number: int) -> Levels:
        return "tracked"

    def _lay_out(self) -> None:
        """Every image is resized, so stores may differ. An imported sample may lack its input."""
        for store, samples in zip(self.stores, self.samples, strict=True):
            for index in samples.tolist() if store.imported else ():
                if not stored_pair(store, index).given.keys() & self.stage.modalities:
                    raise InputError(
                        f"sample {index} of {store.folder.url} has no {self.stage.input}"
                    )

    def _division(self) -> tuple[int, tuple[int, ...]]:
        return 1, self.stores[0].fields["hmi"]

    def _read(self, number: int, index: int, epoch: int) -> tuple[Any, ...]:
        store = self._store(number)
        return stored_pair(store, index), read_field(store, "mask", index)

    def _item(
        self, phantom: tuple[Any, ...], part: int, random: np.random.Generator
    ) -> dict[str, Tensor]:
        pair: Pair = phantom[0]
        names, mask, box = self.stage.modalities, phantom[1], None
        if self.training:
            share = random.uniform(_LEAST_CROP, 1)
            corner = (1 - share) * random.random(2)
            box = tuple(np.ravel([corner, corner + share] * np.array(pair.shape[::-1])))
        item = {name: prepared(name, getattr(pair, name), box) for name in names}
        present = np.array([name in pair.given for name in names], np.float32)
        item["mask"] = resized(mask, (SIZE, SIZE), box)
        if self.training:
            for name in (name for name in names if name in pair.given):
                item[name] = _disturbed(item[name], random)
            steps = random.choice([1, -1], 2)
            item = {
                name: one[..., :: steps[0] if self.flips else 1, :: steps[1]]
                for name, one in item.items()
            }
            if present.sum() > 1 and (draw := random.random()) < 2 * self.stage.dropout:
                present[int(draw / self.stage.dropout)] = 0
        mask = item.pop("mask")
        item |= {"present": present, "mask": mask}
        return {name: torch.from_numpy(one.copy()) for name, one in item.items()}


def _disturbed(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """In a new order, and some with a patch of noise."""
    images = images[random.permutation(len(images))]
    for image in images:
        if random.random() < _PATCH_SHARE:
            size = random.integers(*_PATCH_PIXELS, 2)
            top, left = random.integers(SIZE - size)
            image[:, top : top + size[0], left : left + size[1]] = random.random(size)
    return images
