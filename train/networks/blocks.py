"""The blocks that the networks share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Each encoder halves its input three times.
STRIDE = 8

type Triple = tuple[int, int, int]


def conv_norm_relu(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def conv3d_norm_relu(
    inputs: int, outputs: int, kernel: Triple, stride: Triple = (1, 1, 1)
) -> nn.Sequential:
    padding: Any = tuple(length // 2 for length in kernel)
    convolution = nn.Conv3d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


def in_rows(movie: Tensor, pool: int) -> Tensor:
    """(..., axial, lateral), with every `pool` rows averaged into one.

    A matrix product is several times faster than a mean over so short an axis.
    """
    lines = movie.shape[-1]
    mean = torch.eye(lines, dtype=movie.dtype, device=movie.device).repeat(pool, 1) / pool
    with torch.autocast(movie.device.type, enabled=False):
        return movie.reshape(*movie.shape[:-2], -1, pool * lines) @ mean


class Convolution(nn.Conv2d):
    """It starts out scaling its input's size by `gain`, as a network with no normalising needs."""

    def __init__(
        self, inputs: int, outputs: int, gain: float = 1, kernel: Any = 1, **options: Any
    ) -> None:
        super().__init__(inputs, outputs, kernel, **options)
        nn.init.normal_(self.weight, std=gain / self.weight[0].numel() ** 0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class Dense(Convolution):
    """A linear layer on the last axis. Being a convolution, it takes Muon's steps."""

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight.flatten(1), self.bias)


def store_channels_last(network: nn.Module) -> None:
    """The faster layout for convolutions. An axis of length one leaves it ambiguous to DDP."""
    for weight in network.parameters():
        if weight.ndim >= 4 and min(weight.shape) > 1:
            layout = torch.channels_last if weight.ndim == 4 else torch.channels_last_3d
            weight.data = weight.data.contiguous(memory_format=layout)


class ModulusHead(nn.Conv2d):
    """A convolution and a ReLU that give the modulus, in float32 at any precision.

    bfloat16 would round a stiff inclusion to steps of 0.4 kPa. Gradients pass the ReLU as if it
    were not there. Otherwise the foreground's map, which should be zero at most pixels, soon
    becomes zero at all of them and never recovers.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1, 3, padding=1)
        with torch.no_grad():
            self.weight *= 0.1
        assert self.bias is not None
        nn.init.constant_(self.bias, 0.25)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            linear = super().forward(features.to(self.weight.dtype))[:, 0]
        return linear - linear.detach().clamp(max=0)


class SqueezeExcite(nn.Module):
    """Hu, Shen and Sun's attention over channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 16, 8)
        self.squeeze, self.excite = nn.Linear(channels, hidden), nn.Linear(hidden, channels)

    def weights(self, features: Tensor) -> Tensor:
        """(batch, channels, 1, 1), from 0 to 1."""
        return self.excite(self.squeeze(features.mean((2, 3))).relu()).sigmoid()[..., None, None]

    def forward(self, features: Tensor) -> Tensor:
        return features * self.weights(features)


class Decoder(nn.Module):
    """Equations 26 to 28 and 37 to 39: from features of C, 2C and 4C channels, to C channels.

    Each stage takes the output of the SE block before it. As printed, it would take that block's
    input, and the skips would be unused.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        channels = (4 * width, 2 * width), (4 * width, width), (2 * width, width)
        self.stages = nn.ModuleList(conv_norm_relu(*pair) for pair in channels)
        self.attention = nn.ModuleList(SqueezeExcite(n * width) for n in (4, 2))

    def forward(self, levels: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        features = levels[2]
        for stage, attention, skip in zip(self.stages, self.attention, levels[1::-1], strict=False):
            features = attention(torch.cat([_resize(stage(features), skip.shape[2:]), skip], 1))
        return _resize(self.stages[2](features), size)


def _resize(features: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(features, tuple(size), mode="bilinear")


def padded(images: Tensor) -> Tensor:
    """(batch, any, height, width), with the last row and column repeated up to whole strides."""
    height, width = (-length % STRIDE for length in images.shape[2:])
    return F.pad(images, (0, width, 0, height), mode="replicate") if height or width else images
