"""A trained HMINet: from a lesion's images to its mask, and to what that mask rests on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from shearsim.base import InputError
from shearsim.imaging.pairs import Pair, evenly, paired, resized
from shearsim.train.lesions import prepared
from shearsim.train.mapper import Trained
from shearsim.train.networks.hminet import IMAGES, SIZE, HMINet
from shearsim.train.settings import Settings

_SALIENT = 0.95


class Saliency(NamedTuple):
    image: np.ndarray
    """(axial, lateral), from 0 to 1: the cross-entropy's largest gradient over the inputs."""
    counts: np.ndarray
    """(frequency,): each image's pixels above the 95th percentile. NaN if it is not read."""


class Segmenter(Trained):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.modalities = settings.hminet.modalities
        with self._seeded():
            self.hminet = HMINet(settings.hminet.width, self.modalities)

    def predict(
        self, b_mode: np.ndarray | None = None, hmi: np.ndarray | None = None
    ) -> np.ndarray:
        """The mask, from B-mode (axial, lateral), `hmi` (frequency, axial, lateral), or both."""
        return self.probability(paired(b_mode=b_mode, hmi=hmi)) > 0.5

    def probability(self, pair: Pair) -> np.ndarray:
        """On the pair's own grid. It is the mean over the images and their mirror images."""
        with self._exactly():
            both = [torch.stack([x, x.flip(-1)]) for x in self._inputs(pair)]
            upright, mirrored = self._logits(both, pair)
            logit = (upright + mirrored.flip(-1)) / 2
        return resized(logit.sigmoid().numpy(force=True), pair.shape)

    def saliency(self, pair: Pair, reference: np.ndarray) -> Saliency:
        """Of the cross-entropy against a reference mask. Pixels are counted at 144 × 144.

        Each frequency takes each of the network's places in turn, so that none is favoured.
        """
        inputs = [images.requires_grad_() for images in self._inputs(pair)]
        truth, found = self._tensor(resized(reference, (SIZE, SIZE))), []
        with self._exactly(), torch.enable_grad():
            for turn in range(len(inputs[-1])):
                (logit,) = self._logits([x.roll(turn, 0)[None] for x in inputs], pair)
                loss = F.binary_cross_entropy_with_logits(logit, truth)
                found.append(torch.cat(torch.autograd.grad(loss, inputs)).abs().amax(1))
        sizes = torch.stack(found).mean(0).numpy(force=True)
        image, counts = sizes.max(axis=0), np.zeros(0)
        if pair.hmi is not None and "hmi" in self.modalities:
            sources, counts = evenly(len(pair.hmi), IMAGES["hmi"]), np.full(len(pair.hmi), np.nan)
            read = np.unique(sources)
            each = np.array([sizes[-len(sources) :][sources == n].mean(axis=0) for n in read])
            counts[read] = np.sum(each > np.quantile(each, _SALIENT), axis=(1, 2))
        image = resized(image, pair.shape)
        return Saliency(image / (image.max() or 1), counts)

    def _inputs(self, pair: Pair) -> list[Tensor]:
        if not set(self.modalities) & set(pair.given):
            raise InputError(f"this hminet reads {' or '.join(self.modalities)}, and there is none")
        if not self.settings.hminet.dropout and not set(self.modalities) <= set(pair.given):
            raise InputError("this hminet was trained with no dropout, so it needs b_mode and hmi")
        return [self._tensor(prepared(name, getattr(pair, name))) for name in self.modalities]

    def _logits(self, batch: list[Tensor], pair: Pair) -> Tensor:
        present = self._tensor(np.array([[name in pair.given for name in self.modalities]]))
        return self.hminet(batch, present)[0]
