"""HMINet: a two-dimensional mmFormer for B-mode and harmonic motion images.

Each modality has a convolutional encoder of five stages, and a transformer. A further transformer
joins them, and one decoder fuses their features at every stage.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shearsim.train.networks.blocks import Convolution, Dense, store_channels_last

SIZE = 144
STAGES = 5
_HEADS = 8
IMAGES = {"b_mode": 1, "hmi": 10}
# An image comes rescaled, and equalised.
VIEWS = 2
# The stage whose features the frequencies' own join, and the finest of an auxiliary head.
_MIDDLE = 2


def _unit(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, gain: float = 1.4
) -> nn.Sequential:
    convolution = Convolution(
        inputs, outputs, gain, kernel, stride=stride, padding=(kernel - 1) // 2
    )
    return nn.Sequential(nn.GroupNorm(1, inputs), nn.ReLU(inplace=True), convolution)


class _Residual(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.units = nn.Sequential(*(_unit(width, width, gain=0.7) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.units(features)


class _Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), Dense(width, 3 * width))
        self.gather = Dense(width, width, 0.3)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), Dense(width, 2 * width), nn.GELU(), Dense(2 * width, width, 0.3)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, token, width)."""
        parts = self.attend(tokens).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        tokens = tokens + self.gather(
            F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)
        )
        return tokens + self.feed(tokens)


class _EachAlone(nn.Module):
    """Features of each frequency on its own, pooled over them all.

    With the frequencies in any order, a first convolution can do little but average them. Yet a
    soft, viscous lesion moves more than its surroundings at one frequency, and less at another.
    """

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.each = nn.Sequential(
            Convolution(VIEWS, widths[0], 1.4, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            Convolution(widths[0], widths[1], 1.4, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            Convolution(widths[1], widths[1], 1.4, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.pooled = Convolution(2 * widths[1], widths[_MIDDLE])

    def forward(self, images: Tensor) -> Tensor:
        each = self.each(_by_pixel(images.flatten(0, 1))).permute(0, 2, 3, 1)
        each = each.unflatten(0, images.shape[:2])
        return self.pooled(torch.cat([each.mean(1), each.amax(1)], -1).permute(0, 3, 1, 2))


class _Encoder(nn.Module):
    def __init__(self, widths: list[int], images: int) -> None:
        super().__init__()
        first = Convolution(VIEWS * images, widths[0], 1, 3, padding=1)
        self.enter = nn.ModuleList([first, *(_unit(*pair, stride=2) for pair in pairwise(widths))])
        self.refine = nn.ModuleList(_Residual(width, 1) for width in widths)
        self.alone = _EachAlone(widths) if images > 1 else None
        self.places = nn.Parameter(0.02 * torch.randn((SIZE >> STAGES - 1) ** 2, widths[-1]))
        self.transformer = _Transformer(widths[-1])

    def forward(self, images: Tensor) -> list[Tensor]:
        """Each stage's features, from (batch, image, view, axial, lateral)."""
        images = F.layer_norm(images, images.shape[-2:])
        features, found = _by_pixel(images.flatten(1, 2)), []
        for stage, (enter, refine) in enumerate(zip(self.enter, self.refine, strict=True)):
            features = enter(features)
            if self.alone and stage == _MIDDLE:
                features = features + self.alone(images)
            found.append(features := refine(features))
        return [*found[:-1], _image(self.transformer(_tokens(features) + self.places))]


class _Decoder(nn.Module):
    """From the features of the deepest stages that it is given, to a logit at the finest."""

    def __init__(self, widths: list[int], modalities: int, depth: int) -> None:
        super().__init__()
        self.fuse = nn.ModuleList(Convolution(modalities * w, w) for w in widths)
        self.rise = nn.ModuleList(_unit(2 * w, w, 1) for w in widths[:-1])
        self.refine = nn.ModuleList(
            _Residual(w, depth if w > widths[0] else 1) for w in widths[:-1]
        )
        self.head = _unit(widths[0], 1, 1)

    def forward(self, skips: Sequence[Tensor]) -> Tensor:
        features = self.fuse[-1](skips[-1])
        for stage in reversed(range(len(self.rise))):
            risen = F.interpolate(self.rise[stage](features), scale_factor=2, mode="bilinear")
            features = self.refine[stage](risen + self.fuse[stage](skips[stage]))
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features.float())


class HMINet(nn.Module):
    def __init__(self, width: int, modalities: Sequence[str]) -> None:
        super().__init__()
        widths = [width << stage for stage in range(STAGES)]
        self.encoders = nn.ModuleList(_Encoder(widths, IMAGES[name]) for name in modalities)
        self.across = _Transformer(widths[-1])
        self.decoder = _Decoder(widths, len(modalities), 2)
        self.auxiliary = _Decoder(widths[_MIDDLE:], 1, 1)
        store_channels_last(self)

    def forward(
        self, modalities: Sequence[Tensor], present: Tensor, auxiliary: bool = False
    ) -> list[Tensor]:
        """The lesion's logit (batch, axial, lateral), and with `auxiliary` each modality's own.

        Where `present` (batch, modality) is zero, that modality has no part in the first.
        """
        encoded = [encode(x) for encode, x in zip(self.encoders, modalities, strict=True)]
        gates = present.T[..., None, None, None]
        kept = ([gate * part for part in own] for own, gate in zip(encoded, gates, strict=True))
        *finer, deepest = zip(*kept, strict=True)
        joined = self.across(torch.cat(list(map(_tokens, deepest)), 1)).chunk(len(deepest), 1)
        logits = [
            self.decoder([torch.cat([*parts], 1) for parts in (*finer, list(map(_image, joined)))])
        ]
        for own in encoded if auxiliary else ():
            logits.append(F.interpolate(self.auxiliary(own[_MIDDLE:]), SIZE, mode="bilinear"))
        return [logit[:, 0] for logit in logits]


def _by_pixel(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def _tokens(image: Tensor) -> Tensor:
    return image.flatten(2).mT


def _image(tokens: Tensor) -> Tensor:
    return tokens.unflatten(1, (SIZE >> STAGES - 1, -1)).permute(0, 3, 1, 2)
