"""Whether a network's features are like those that it had in training."""

import math

import torch
from torch import Tensor, nn


class Familiarity(nn.Module):
    """The Mahalanobis distance of (batch, features), as a share of its limit. Zero until `fit`."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("whitening", torch.zeros(features, features))

    def fit(self, training: Tensor, validation: Tensor) -> None:
        """The limit is a margin above nearly all of `validation`. Few samples widen it."""
        self.mean.copy_(training.mean(0))
        centred = (training - self.mean).double()
        self.whitening.copy_(_whitening(centred))
        # Rare, strong scatterers would else lie far out, so the far samples get more say.
        distances = self(training)[:, None]
        self.whitening.copy_(_whitening(centred * distances / distances.mean().clamp(min=1e-9)))
        margin = 1.4 + 4 / math.sqrt(len(validation))
        self.whitening /= margin * self(validation).quantile(0.99).clamp(min=1)

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.mean) @ self.whitening).square().sum(1).sqrt()


def _whitening(centred: Tensor) -> Tensor:
    """With few samples, the directions that they do not span get a wide spread too."""
    count, size = centred.shape
    deviation = centred.square().mean(0).sqrt()
    deviation = deviation.clamp(min=0.01 * deviation.mean() + 1e-9)
    values, vectors = torch.linalg.eigh((centred / deviation).T @ (centred / deviation) / count)
    return vectors * (values + 1e-3 + (size / count) ** 2 / 10).rsqrt() / deviation[:, None]
