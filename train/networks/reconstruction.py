"""The first stage (sections 2.2.1 and 2.2.2): from one push's movie to a modulus map.

Inside, images are (lateral, axial): convolutions are faster with the long axis last.
"""

import torch
from torch import Tensor, nn

from shearsim.train.networks.blocks import Decoder, ModulusHead, padded
from shearsim.train.networks.encoder import Residual3D
from shearsim.train.networks.temporal import NestedLSTM

# Two poolings in time must leave two frames.
LEAST_FRAMES = 8
# (axial, lateral) of a patch, and of its centre, which is what the network predicts.
PATCH = (63, 10)
PATCH_CENTRE = (21, 4)
_REGION_POOLS = (2, 2, 2), (2, 2, 2), (1, 2, 2)
_PATCH_POOLS = (2, 2, 3), (2, 2, 3), (1, 2, 1)


class Reconstruction(nn.Module):
    """From (batch, time, axial, lateral), in any unit, to a map in hundreds of kPa.

    The map is (batch, axial, lateral), or with `patches` the centre of that (table 1).
    """

    def __init__(self, width: int = 16, patches: bool = False) -> None:
        super().__init__()
        channels = 1, width, 2 * width, 4 * width
        pools = _PATCH_POOLS if patches else _REGION_POOLS
        self.encoder = nn.ModuleList(map(Residual3D, channels, channels[1:], pools))
        self.temporal = nn.ModuleList(map(NestedLSTM, channels[1:]))
        # Table 1's step from P₀ to P′₀, which has one line fewer.
        self.trim = nn.Conv2d(width, width, (2, 3), padding=(0, 1)) if patches else None
        self.decoder, self.head = Decoder(width), ModulusHead(width)

    def forward(self, movie: Tensor) -> Tensor:
        movie = min_max(movie).mT
        features = (movie if self.trim else padded(movie))[:, None]
        size = features.shape[3:]
        blocks = zip(self.encoder, self.temporal, strict=True)
        levels = [temporal(features := encode(features)) for encode, temporal in blocks]
        if self.trim:
            levels[0] = self.trim(levels[0])
            size = levels[0].shape[2:]
        return self.head(self.decoder(levels, size))[:, : movie.shape[2], : movie.shape[3]].mT


def min_max(movie: Tensor) -> Tensor:
    """Each movie of the batch, from 0 to 1. A constant one is 0."""
    low, high = (extreme((1, 2, 3), keepdim=True) for extreme in (movie.amin, movie.amax))
    return (movie - low) / (high - low).clamp(min=torch.finfo(movie.dtype).tiny)
