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
        count, size = training.shape
        self.mean.copy_(training.mean(0))
        centred = (training - self.mean).double()
        deviation = centred.square().mean(0).sqrt()
        deviation = deviation.clamp(min=0.01 * deviation.mean() + 1e-9)
        correlation = (centred / deviation).T @ (centred / deviation) / count
        values, vectors = torch.linalg.eigh(correlation)
        floor = 1e-3 + (size / count) ** 2 / 10
        self.whitening.copy_(vectors * (values + floor).rsqrt() / deviation[:, None])
        margin = 1 + 4 / math.sqrt(len(validation))
        self.whitening /= margin * self(validation).quantile(0.99).clamp(min=1)

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.mean) @ self.whitening).square().sum(1).sqrt()
