"""The second stage (section 2.2.3): it cleans a merged modulus map, and finds the inclusion."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from shearsim.train.networks.blocks import (
    Decoder,
    ModulusHead,
    SqueezeExcite,
    conv_norm_relu,
    padded,
    store_channels_last,
)

# The first three stages of ResNet-34.
BLOCKS = (3, 4, 6)


class Denoised(NamedTuple):
    """Each is (batch, axial, lateral). Moduli are in hundreds of kPa."""

    modulus: Tensor
    mask: Tensor
    """From 0 in the background to 1 in the inclusion."""
    foreground: Tensor
    background: Tensor


class BasicBlock(nn.Module):
    """He et al.'s residual block."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = conv_norm_relu(inputs, outputs)
        self.second = conv_norm_relu(outputs, outputs)[:2]
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        return (self.second(self.first(features)) + self.shortcut(features)).relu_()


def _stage(inputs: int, outputs: int, blocks: int) -> nn.Sequential:
    """Equations 35 and 36."""
    layers = [BasicBlock(outputs if block else inputs, outputs) for block in range(blocks)]
    return nn.Sequential(*layers, nn.AvgPool2d(2), SqueezeExcite(outputs))


class Denoiser(nn.Module):
    """From a modulus map (batch, axial, lateral), in hundreds of kPa. ResNet-34's width is 64."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        channels = 1, width, 2 * width, 4 * width
        self.encoder = nn.ModuleList(map(_stage, channels, channels[1:], BLOCKS))
        self.foreground_decoder, self.background_decoder = Decoder(width), Decoder(width)
        self.foreground_head, self.background_head = ModulusHead(width), ModulusHead(width)
        # Equations 43 and 44: the channels fall from 2C to 3C/2, to C, and in the head to one.
        self.fusion = nn.Sequential(
            nn.BatchNorm2d(2 * width),
            *_conv_relu(2 * width, 3 * width // 2),
            *_conv_relu(3 * width // 2, width),
        )
        self.modulus_head = ModulusHead(width)
        self.mask_head = nn.Sequential(*_conv_relu(width, width), nn.Conv2d(width, 1, 3, padding=1))
        store_channels_last(self)

    def forward(self, modulus: Tensor) -> Denoised:
        features = padded(modulus[:, None])
        size = features.shape[2:]
        levels = [features := stage(features) for stage in self.encoder]
        inside = self.foreground_decoder(levels, size)
        outside = self.background_decoder(levels, size)
        fused = self.fusion(torch.cat([inside, outside], 1))
        images = (
            self.modulus_head(fused),
            self.mask_head(fused)[:, 0].to(modulus.dtype).sigmoid(),
            self.foreground_head(inside),
            self.background_head(outside),
        )
        return Denoised(*(image[:, : modulus.shape[1], : modulus.shape[2]] for image in images))


def _conv_relu(inputs: int, outputs: int) -> tuple[nn.Module, nn.Module]:
    return nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True)
