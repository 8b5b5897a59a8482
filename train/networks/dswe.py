"""DSWE-Net, reimplemented from the outline of Ahmed et al."""

from torch import Tensor, nn

from shearsim.train.networks.blocks import (
    Decoder,
    ModulusHead,
    conv3d_norm_relu,
    in_rows,
    store_channels_last,
)
from shearsim.train.networks.reconstruction import min_max
from shearsim.train.networks.temporal import ConvLSTM


class DSWENet(nn.Module):
    """From (batch, time, axial, lateral) to a map in hundreds of kPa, and a mask from 0 to 1.

    A 3D encoder feeds one ConvLSTM, and that two 2D decoders. Their skips are means over time.
    `pool` rows are averaged into one.
    """

    def __init__(self, width: int, pool: int) -> None:
        super().__init__()
        self.pool = pool
        self.encoder = nn.ModuleList(
            [
                conv3d_norm_relu(1, width, (5, 3, 3), stride=(2, 1, 1)),
                conv3d_norm_relu(width, 2 * width, (3, 3, 3), stride=(2, 2, 2)),
                conv3d_norm_relu(2 * width, 4 * width, (3, 3, 3), stride=(2, 2, 2)),
            ]
        )
        self.memory = ConvLSTM(4 * width, windows=1)
        self.modulus_decoder, self.modulus_head = Decoder(width), ModulusHead(width)
        self.mask_decoder, self.mask_head = Decoder(width), nn.Conv2d(width, 1, 3, padding=1)
        store_channels_last(self)

    def forward(self, movie: Tensor) -> tuple[Tensor, Tensor]:
        features, levels = min_max(in_rows(movie, self.pool)).mT[:, None], []
        for layer in self.encoder[:-1]:
            levels.append((features := layer(features)).mean(2))
        frames = self.encoder[-1](features).unbind(2)
        levels.append(self.memory([frame[:, None] for frame in frames])[-1][:, 0])
        size = movie.shape[3], movie.shape[2]
        mask = self.mask_head(self.mask_decoder(levels, size))[:, 0].float().sigmoid()
        return self.modulus_head(self.modulus_decoder(levels, size)).mT, mask.mT
