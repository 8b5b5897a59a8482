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
    """(frequency,): each harmonic image's pixels above the 95th percentile of them all."""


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
            logit = self._logit(self._inputs(pair), pair)
        return resized(logit.sigmoid().numpy(force=True), pair.shape)

    def saliency(self, pair: Pair, reference: np.ndarray) -> Saliency:
        """Of the cross-entropy against a reference mask. Pixels are counted at 144 × 144."""
        inputs = [images.requires_grad_() for images in self._inputs(pair)]
        with self._exactly(), torch.enable_grad():
            truth = self._tensor(resized(reference, (SIZE, SIZE)))
            loss = F.binary_cross_entropy_with_logits(self._logit(inputs, pair), truth)
            found = [
                one.abs().amax(1).numpy(force=True) for one in torch.autograd.grad(loss, inputs)
            ]
        image, counts = np.concatenate(found).max(axis=0), np.zeros(0, int)
        if pair.hmi is not None and "hmi" in self.modalities:
            each = np.zeros((len(pair.hmi), SIZE, SIZE))
            np.add.at(each, evenly(len(each), IMAGES["hmi"]), found[-1])
            counts = np.sum(each > np.quantile(each, _SALIENT), axis=(1, 2))
        return Saliency(resized(image / (image.max() or 1), pair.shape), counts)

    def _inputs(self, pair: Pair) -> list[Tensor]:
        if not set(self.modalities) & set(pair.given):
            raise InputError(f"this hminet reads {' or '.join(self.modalities)}, and there is none")
        if not self.settings.hminet.dropout and not set(self.modalities) <= set(pair.given):
            raise InputError("this hminet was trained with no dropout, so it needs b_mode and hmi")
        return [self._tensor(prepared(name, getattr(pair, name))) for name in self.modalities]

    def _logit(self, inputs: list[Tensor], pair: Pair) -> Tensor:
        present = self._tensor(np.array([[name in pair.given for name in self.modalities]] * 2))
        ((upright, mirrored),) = self.hminet(
            [torch.stack([x, x.flip(-1)]) for x in inputs], present
        )
        return (upright + mirrored.flip(-1)) / 2
