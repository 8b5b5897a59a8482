"""The nested ConvLSTM block (equations 16 to 25), which turns a movie of features into an image.

The six windows have their own weights, but run together, as the groups of one convolution.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shearsim.train.networks.blocks import SqueezeExcite, conv_norm_relu

WINDOWS = 6
LAYERS = 3


def window_frames(frames: int) -> list[range]:
    """Six evenly spread windows, each 2/7 of the sequence."""
    length = max(2, round(2 * frames / 7))
    starts = (round(window * (frames - length) / (WINDOWS - 1)) for window in range(WINDOWS))
    return [range(start, start + length) for start in starts]


class ConvLSTM(nn.Module):
    """One layer of Shi et al.'s network, without peepholes, for each of the windows.

    A frame is (batch, windows, channels, height, width).
    """

    def __init__(self, width: int, windows: int = WINDOWS) -> None:
        super().__init__()
        channels = windows * width
        self.gates = nn.Conv2d(2 * channels, 4 * channels, 3, padding=1, groups=windows)
        assert self.gates.bias is not None
        # PyTorch's small first weights would lose the signal over three layers.
        self.gates.weight.data *= 3
        # The forget gates start open.
        self.gates.bias.data.view(windows, 4, width)[:, 1] += 1

    def forward(self, frames: list[Tensor]) -> list[Tensor]:
        outputs: list[Tensor] = []
        memory: Tensor | float = 0.0
        windows = self.gates.groups
        for frame in frames:
            # The first hidden state is zero, so its half of the convolution is left out.
            inputs = torch.cat([frame, outputs[-1]], 2) if outputs else frame
            weight = self.gates.weight if outputs else self.gates.weight[:, : frame.shape[2]]
            gates = F.conv2d(inputs.flatten(1, 2), weight, self.gates.bias, 1, 1, groups=windows)
            enter, keep, show, new = gates.unflatten(1, (windows, 4, -1)).unbind(2)
            memory = torch.addcmul(keep.sigmoid() * memory, enter.sigmoid(), new.tanh())
            outputs.append(show.sigmoid() * memory.tanh())
        return outputs


class TemporalAttention(nn.Module):
    """Equations 19 to 21, for each of the windows: the last frame asks which frames matter."""

    def __init__(self, width: int) -> None:
        super().__init__()
        channels = WINDOWS * width
        # A bias in the keys would cancel in the softmax.
        self.keys = nn.Conv1d(channels, channels, 1, groups=WINDOWS, bias=False)
        self.query = nn.Conv1d(channels, channels, 1, groups=WINDOWS)

    def forward(self, frames: list[Tensor]) -> Tensor:
        """(batch, windows × channels, height, width)."""
        hidden = torch.stack(frames, 2)
        pooled = hidden.mean((4, 5)).mT.flatten(1, 2)
        products = self.keys(pooled) * self.query(pooled[..., -1:])
        weights = products.unflatten(1, (WINDOWS, -1)).sum(2).softmax(2)
        mixed = weights[:, :, None] @ hidden.flatten(3)
        return mixed.view(len(hidden), -1, *hidden.shape[4:])


class FourierAttention(nn.Module):
    """Equations 22 to 25: channels are weighted by their magnitude spectra."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.before = nn.Sequential(*(conv_norm_relu(channels, channels) for _ in range(2)))
        self.after = conv_norm_relu(channels, channels)
        self.excite = SqueezeExcite(channels)

    def forward(self, features: Tensor) -> Tensor:
        conditioned = self.before(features)
        # Half precision has no FFT of most sizes.
        exact = conditioned.to(torch.promote_types(conditioned.dtype, torch.float32))
        return features + features * self.excite.weights(self.after(torch.fft.fft2(exact).abs()))


class NestedLSTM(nn.Module):
    """From (batch, channels, time, height, width) to (batch, channels, height, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(ConvLSTM(width) for _ in range(LAYERS)))
        self.attention = TemporalAttention(width)
        self.norm = nn.BatchNorm2d(WINDOWS * width)
        self.fourier = FourierAttention(WINDOWS * width)
        self.reduce = nn.Conv2d(WINDOWS * width, width, 3, padding=1)

    def forward(self, movie: Tensor) -> Tensor:
        frames = movie.movedim(2, 0).contiguous().unbind()
        steps = zip(*window_frames(len(frames)), strict=True)
        windows = [torch.stack([frames[index] for index in step], 1) for step in steps]
        return self.reduce(self.fourier(self.norm(self.attention(self.layers(windows)))))
