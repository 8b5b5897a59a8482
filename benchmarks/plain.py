"""The first stage as one would first write it: float32, with loops over windows and frames.

It reads the weights of a `Reconstruction`, so that the two can be compared value for value.
"""

import torch
from torch.nn import functional as F

from shearsim.train.networks.temporal import WINDOWS, window_frames


def plain_forward(network, movie):
    """Whole regions only, whose sides are multiples of eight. Images are (axial, lateral)."""
    low, high = movie.amin((1, 2, 3), keepdim=True), movie.amax((1, 2, 3), keepdim=True)
    features, levels = ((movie - low) / (high - low))[:, None], []
    for block, nested in zip(network.encoder, network.temporal, strict=True):
        features = _residual(block, features)
        levels.append(_nested(nested, features).mT)
    # The 2D layers have no loops to compare, so they are the network's own.
    return network.head(network.decoder(levels, movie.mT.shape[2:])).mT


def _kernel(weight):
    return weight.mT.contiguous()


def _residual(block, x):
    y = F.relu(block.first_norm(F.conv3d(x, _kernel(block.first.weight), padding=1)))
    y = block.second_norm(F.conv3d(y, _kernel(block.second.weight), padding=1))
    y = F.relu(y + F.conv3d(x, block.shortcut.weight[..., None, None, None]))
    return F.max_pool3d(y, block.pool)


def _nested(nested, movie):
    outputs = []
    for window, frames in enumerate(window_frames(movie.shape[2])):
        sequence = [movie[:, :, frame] for frame in frames]
        for layer in nested.layers:
            sequence = _lstm(sequence, *_share(window, layer.gates.weight, layer.gates.bias))
        outputs.append(_attend(torch.stack(sequence, 2), nested.attention, window))
    return nested.reduce(nested.fourier(nested.norm(torch.cat(outputs, 1).mT))).mT


def _share(window, *parameters):
    return [parameter.chunk(WINDOWS)[window] for parameter in parameters]


def _lstm(sequence, weight, bias):
    hidden = memory = torch.zeros_like(sequence[0])
    outputs, weight = [], _kernel(weight)
    for frame in sequence:
        gates = F.conv2d(torch.cat([frame, hidden], 1), weight, bias, padding=1)
        enter, keep, show, new = gates.chunk(4, 1)
        memory = keep.sigmoid() * memory + enter.sigmoid() * new.tanh()
        hidden = show.sigmoid() * memory.tanh()
        outputs.append(hidden)
    return outputs


def _attend(hidden, attention, window):
    pooled = hidden.mean((3, 4))
    keys = F.conv1d(pooled, *_share(window, attention.keys.weight))
    query = F.conv1d(
        pooled[..., -1:], *_share(window, attention.query.weight, attention.query.bias)
    )
    weights = (keys.mT @ query).softmax(1)
    return (hidden * weights[:, None, :, :, None]).sum(2)
