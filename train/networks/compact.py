"""The compact network: all the pushes in, and a modulus and a mask for each pixel out."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor, nn
from torch.nn import functional as F

from shearsim.simulate.experiment import pixel_centres
from shearsim.train.grid import Grid
from shearsim.train.networks.alignment import SPREAD, Alignment, Scout, normalised
from shearsim.train.networks.blocks import Convolution, Dense, store_channels_last

# In training, the alignment stays within this many spreads of the truth, however poor the scout.
_LEASH = 0.1


class Fields(NamedTuple):
    """Images are (batch, axial, map_lateral). Moduli are natural logarithms of kPa."""

    logit: Tensor
    """Of a pixel's lying in an inclusion."""
    inclusion: Tensor
    """A pixel's modulus if it does."""
    background: Tensor
    """And if it does not."""
    scouted: Tensor
    """(batch,): the scout's estimate of the background."""
    features: Tensor
    """(batch, features): a summary of what the network saw."""

    @property
    def modulus_kpa(self) -> Tensor:
        """Twice the logit lies between the mean, best for PSNR, and the median, best for MAE."""
        inside = (2 * self.logit).sigmoid()
        return inside * self.inclusion.exp() + (1 - inside) * self.background.exp()


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = Convolution(width, width, 0.7, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.mix(F.silu(features))


def _perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    hidden = Dense(inputs, width), nn.SiLU(), Dense(width, width), nn.SiLU()
    return nn.Sequential(*hidden, Dense(width, outputs, gain=0.2))


class Encoder(nn.Module):
    """One small network for all the pushes. Their features are then laid out in the window."""

    placing: Tensor

    def __init__(self, grid: Grid, channels: int, width: int, outputs: int) -> None:
        super().__init__()
        lines, rows, narrow = grid.lateral_pixels, grid.rows // 2, width // 2 + 8
        self.trace = Dense(channels, narrow)
        self.halve = Convolution(narrow, width, 1, (4, 3), stride=(2, 1), padding=1)
        self.place = nn.Parameter(torch.zeros(grid.pushes, rows, lines, width))
        self.mix = Residual(width)
        # Each line has its own weights, so that near and far pushes can be told apart in the sum.
        self.line = Convolution(lines * width, lines * outputs, groups=lines, bias=False)
        x_mm = grid.lines_mm.T.reshape(-1)
        count = int(np.ceil(np.ptp(x_mm) / grid.lateral_step_mm - 1e-6)) + 1
        self.columns_mm = pixel_centres(0, grid.lateral_step_mm, count)
        placing = 1 - np.abs(self.columns_mm[:, None] - x_mm) / grid.lateral_step_mm
        # Up to two pushes add up; more are averaged.
        placing = placing.clip(0) / (placing.clip(0).sum(1, keepdims=True) / 2).clip(1)
        self.register_buffer("placing", torch.tensor(placing.round(6)).float(), persistent=False)
        self.where = nn.Parameter(torch.zeros(rows, count, outputs))

    def forward(self, rest: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, channel, row, column), and (batch, channel) of each feature's mean."""
        pushes, rows, lines, width = self.place.shape
        features = self.halve(self.trace(rest).flatten(0, 1).permute(0, 3, 1, 2))
        features = features.permute(0, 2, 3, 1).unflatten(0, (-1, pushes)) + self.place
        features = F.silu(self.mix(features.flatten(0, 1).permute(0, 3, 1, 2)))
        features = features.permute(0, 2, 3, 1).unflatten(0, (-1, pushes))
        by_line = features.permute(3, 1, 0, 2, 4).flatten(1, 3)
        by_line = by_line @ self.line.weight.view(lines, -1, width).mT
        placed = self.placing @ by_line.reshape(lines * pushes, -1)
        placed = placed.unflatten(1, (-1, rows, self.where.shape[2])).permute(1, 2, 0, 3)
        summary = features.detach().flatten(1, 3).mean(1)
        return (placed.contiguous() + self.where).permute(0, 3, 1, 2), summary


class UNet(nn.Module):
    """Three levels. At the coarsest, what the whole window holds scales and shifts each feature."""

    def __init__(self, fine: int, middle: int, coarse: int, hidden: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(
                nn.SiLU(), Convolution(a, b, 1, 3, stride=2, padding=1), Residual(b), Residual(b)
            )
            for a, b in ((fine, middle), (middle, coarse))
        )
        self.whole, self.bottom = _perceptron(2 * coarse + 1, hidden, 2 * coarse), Residual(coarse)
        self.narrow = nn.ModuleList([Dense(coarse, middle), Dense(middle, fine)])
        self.up = nn.ModuleList([Residual(middle), Residual(fine)])

    def forward(self, features: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """The features at the finest level, and (batch, 2 × coarse + 1) of the whole window."""
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        active = F.silu(features)
        whole = torch.cat([2 * active.mean((2, 3)), active.amax((2, 3)) / 2, level[:, None]], 1)
        scale, shift = self.whole(whole)[..., None, None].chunk(2, 1)
        features = self.bottom(features * (1 + scale) + shift)
        for narrow, up, skip in zip(self.narrow, self.up, skips[::-1], strict=True):
            features = narrow(F.silu(features).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            features = F.interpolate(features, skip.shape[2:], mode="bilinear", align_corners=True)
            features = up(skip + features)
        return features, whole


class Heads(nn.Module):
    """Each of the two moduli is a level for its whole region, plus each pixel's own departure.

    The three fields are smooth, so they are found on the coarse grid and interpolated. The
    outline, where the first crosses zero, is then far finer than that grid.
    """

    by_row: Tensor
    by_column: Tensor

    def __init__(
        self, grid: Grid, columns_mm: np.ndarray, fine: int, whole: int, hidden: int
    ) -> None:
        super().__init__()
        self.outline, self.departure = Dense(fine, 1, gain=0.1), Dense(fine, 2, gain=0.05)
        self.regions = _perceptron(2 * fine + whole + 2, hidden, 2 * fine)
        self.levels = Dense(2 * fine, 3, gain=0.1)
        rows = (
            pixel_centres(0, 2 * grid.pool, grid.rows // 2),
            pixel_centres(0, 1, grid.axial_pixels),
        )
        columns = columns_mm, pixel_centres(0, grid.map_step_mm, grid.map_pixels)
        self.register_buffer("by_row", _spline(*rows), persistent=False)
        self.register_buffer("by_column", _spline(*columns), persistent=False)

    def forward(self, features: Tensor, whole: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logit, the inclusion's log modulus and the background's, both less the scout's."""
        features = features.permute(0, 2, 3, 1)
        outline = self.outline(features) - 1
        inside = (4 * outline.detach()).sigmoid().flatten(1)
        weights = torch.stack([inside, 1 - inside], 1)
        areas = weights.sum(2) + 1
        means = weights / areas[..., None] @ F.silu(features).flatten(1, 2)
        context = self.regions(torch.cat([means.flatten(1), whole, areas.log() / 2 - 1.5], 1))
        departures = self.departure(features * context[:, None, None, : features.shape[3]])
        coarse = torch.cat([outline, departures], 3).permute(0, 3, 1, 2)
        outline, inclusion, background = (self.by_row @ coarse @ self.by_column.T).unbind(1)
        high, low, sharpness = self.levels(context)[..., None, None].unbind(1)
        logit = outline * (2.4 + 2 * sharpness).clamp(max=8).exp()
        return logit, 0.7 + high + inclusion, 0.1 * (low + background)


def _spline(knots: np.ndarray, points: np.ndarray) -> Tensor:
    """(point, knot): a cubic spline that goes on straight at its ends."""
    if len(knots) == 1:
        return torch.ones(len(points), 1)
    weights = make_interp_spline(knots, np.eye(len(knots)), bc_type="natural")(points)
    return torch.tensor(weights.round(8)).float()


class Compact(nn.Module):
    """From (batch, push, time, row, lateral) to `Fields`. A row is the mean of `grid.pool`."""

    def __init__(self, grid: Grid, width: int) -> None:
        super().__init__()
        shape = grid.pushes, grid.frames, grid.rows, grid.lateral_pixels
        middle, coarse, hidden = -(-3 * width // 2), -(-5 * width // 2), 4 * width
        time_ms = grid.delay_ms + np.arange(grid.frames) / grid.frame_rate_khz
        self.scout, self.alignment = Scout(shape, width), Alignment(shape, time_ms, grid.lateral_mm)
        self.encoder = Encoder(grid, self.alignment.channels, width, width)
        self.unet = UNet(width, middle, coarse, hidden)
        self.heads = Heads(grid, self.encoder.columns_mm, width, 2 * coarse + 1, hidden)
        self.features = grid.pushes + width + 2 * coarse + 1
        for part in self.encoder.halve, self.encoder.mix, self.unet:
            store_channels_last(part)

    @torch.no_grad()
    def fit_constants(self, movies: Tensor, background: Tensor, push_ms: float) -> None:
        """Before training, from a few hundred phantoms and their backgrounds' log moduli."""
        self.scout.fit(movies := normalised(movies))
        self.alignment.fit(movies, background, push_ms)

    def forward(self, movies: Tensor, true_background: Tensor | None = None) -> Fields:
        # Three digits are too few for the wave's timing, and for the moduli.
        exact = torch.autocast(movies.device.type, enabled=False)
        centre = self.alignment.centre
        with exact:
            scouted = self.scout(movies := normalised(movies))
            level = scouted.detach().clamp(-8, 8)
            if true_background is not None:
                truth = (true_background - centre) / SPREAD
                level = level.clamp(truth - _LEASH, truth + _LEASH)
            rest, likeness = self.alignment(movies, level)
        features, summary = self.encoder(rest)
        features, whole = self.unet(features, level)
        with exact:
            logit, inclusion, background = self.heads(features.float(), whole.float())
        base = (centre + SPREAD * level)[:, None, None]
        seen = torch.cat([likeness, summary.float(), whole.detach().float()], 1)
        return Fields(logit, base + inclusion, base + background, centre + SPREAD * scouted, seen)
