"""The first stage's 3D residual block (equations 13 to 15)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shearsim.train.networks.blocks import store_channels_last


class Residual3D(nn.Module):
    """Hara et al.'s basic block, then max pooling, on (batch, channels, time, height, width).

    Pooling drops an odd last frame, and keeps a partial last row or column.
    """

    def __init__(self, inputs: int, outputs: int, pool: tuple[int, int, int]) -> None:
        super().__init__()
        self.first = nn.Conv3d(inputs, outputs, 3, padding=1, bias=False)
        self.second = nn.Conv3d(outputs, outputs, 3, padding=1, bias=False)
        self.first_norm, self.second_norm = nn.BatchNorm3d(outputs), nn.BatchNorm3d(outputs)
        self.shortcut = nn.Linear(inputs, outputs, bias=False)
        self.pool = pool
        if inputs == 1:
            # Displacement is mostly a slow plateau. The first filters start out seeing its changes.
            self.first.weight.data -= 0.8 * self.first.weight.data.mean(2, keepdim=True)
        store_channels_last(self)

    def forward(self, movie: Tensor) -> Tensor:
        inner = _normalised(movie, self.first.weight, self.first_norm).relu_()
        total = _normalised(inner, self.second.weight, self.second_norm)
        # The shortcut is a 1 × 1 × 1 convolution, which a matrix product does faster.
        total = total + self.shortcut(movie.movedim(1, -1)).movedim(-1, 1)
        pooled = F.max_pool3d(total, self.pool, ceil_mode=True)
        # A ReLU gives the same after the pooling as before it, on fewer values.
        return pooled[:, :, : movie.shape[2] // self.pool[0]].relu()


def _normalised(movie: Tensor, weight: Tensor, norm: nn.BatchNorm3d) -> Tensor:
    """A convolution and its batch normalisation. Fixed statistics merge into the weights."""
    if norm.training:
        return norm(_convolve(movie, weight, None))
    assert norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    bias = norm.bias - scale * norm.running_mean  # type: ignore[operator]
    return _convolve(movie, weight * scale.view(-1, 1, 1, 1, 1), bias)


def _convolve(movie: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Libraries are slow on one input channel, so short runs of pixels stand in for channels."""
    if movie.shape[1] > 1:
        return F.conv3d(movie, weight, bias, padding=1)
    run = next(length for length in (6, 7, 8, 5, 4, 3, 2, 1) if movie.shape[-1] % length == 0)
    runs = F.pad(movie[:, 0], (1, 1)).unfold(-1, run + 2, run).contiguous().movedim(-1, 1)
    shifted = torch.cat([F.pad(weight[:, 0], (shift, run - 1 - shift)) for shift in range(run)])
    bias = None if bias is None else bias.repeat(run)
    out = F.conv3d(runs, shifted.movedim(-1, 1)[..., None], bias, padding=(1, 1, 0))
    return out.movedim(1, -1).reshape(len(movie), *movie.shape[2:], -1).movedim(-1, 1)
