"""The compact network's front: it turns movies into what sets them apart from the usual wave.

Scaling every modulus by α only scales time by 1/√α. So each trace is resampled by the distance
that the background's wave has travelled past its line. The direct wave then looks nearly the same
in every phantom and on every line, and can be taken away.

Movies are (batch, push, time, row, lateral), and moduli are natural logarithms of kPa.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shearsim.train.networks.blocks import Dense

# A spread of log moduli, which brings them to the size of the other features.
SPREAD = 0.4
_BANDS = 7


def normalised(movies: Tensor) -> Tensor:
    """Each push with a mean square of one, from any gain that float32 can hold."""
    each = 2, 3, 4
    movies = movies / movies.abs().amax(each, keepdim=True).clamp(min=1e-37)
    return movies * (movies.square().mean(each, keepdim=True) + 1e-12).rsqrt()


class Scout(nn.Module):
    """A first estimate of the background's modulus, from a few bands of depth."""

    bands: Tensor
    usual: Tensor
    spread: Tensor

    def __init__(self, shape: tuple[int, int, int, int], width: int) -> None:
        super().__init__()
        pushes, frames, rows, lines = shape
        bands = F.adaptive_avg_pool1d(torch.eye(rows), min(_BANDS, rows)).T.contiguous()
        self.register_buffer("bands", bands, persistent=False)
        self.register_buffer("usual", torch.zeros(pushes, len(bands), frames * lines))
        self.register_buffer("spread", torch.ones(()))
        self.band = nn.Sequential(Dense(frames * lines, width), nn.SiLU(), Dense(width, 2 * width))
        self.whole = nn.Sequential(Dense(2 * width, width), nn.SiLU(), Dense(width, 1, gain=0.1))

    def fit(self, movies: Tensor) -> None:
        traces = self._traces(movies)
        self.usual.copy_(traces.mean(0))
        self.spread.copy_((traces - self.usual).square().mean().sqrt().clamp(min=0.01))

    def forward(self, movies: Tensor) -> Tensor:
        """(batch,), in spreads from the usual modulus."""
        traces = self._traces(movies)
        sign = (traces * self.usual).sum((1, 2, 3), keepdim=True).sign()
        values, votes = self.band((sign * traces - self.usual) / self.spread).chunk(2, -1)
        values, votes = F.silu(values).flatten(1, 2), votes.flatten(1, 2).softmax(1)
        return self.whole(torch.cat([values.mean(1), (values * votes).sum(1)], 1))[:, 0]

    def _traces(self, movies: Tensor) -> Tensor:
        traces = (movies.transpose(3, 4) @ self.bands.T).flatten(2, 3).mT
        return traces * (traces.square().mean(3, keepdim=True) + 1e-12).rsqrt()


class Alignment(nn.Module):
    """It has no weights to learn. `fit` finds its constants by least squares."""

    time_ms: Tensor
    travelled_mm: Tensor
    delay_ms: Tensor
    centre: Tensor
    usual: Tensor
    scale: Tensor

    def __init__(
        self, shape: tuple[int, int, int, int], time_ms: np.ndarray, lateral_mm: np.ndarray
    ) -> None:
        super().__init__()
        pushes, frames, rows, lines = shape
        # A stiff inclusion brings the wave early; a soft one, and echoes, bring it late.
        reach = float(np.abs(lateral_mm).max())
        self.channels = min(8 * math.ceil(frames / 12), 64)
        past = np.linspace(-0.66 * reach, 1.32 * reach, self.channels)
        self.blur_mm = float(0.6 * (past[1] - past[0]))
        travelled = np.abs(lateral_mm)[:, None, None] + past[:, None]
        self.register_buffer("time_ms", torch.tensor(time_ms).float(), persistent=False)
        self.register_buffer("travelled_mm", torch.tensor(travelled).float(), persistent=False)
        self.register_buffer("delay_ms", torch.zeros(()))
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("usual", torch.zeros(3, pushes * rows * lines * self.channels))
        self.register_buffer("scale", torch.ones(rows, lines, 1))

    def fit(self, movies: Tensor, background: Tensor, push_ms: float) -> None:
        """The usual wave is quadratic in the log modulus, since a push's length does not scale."""
        self.delay_ms.fill_(push_ms / 2)
        self.centre.copy_(background.mean())
        level = (background - self.centre) / SPREAD
        aligned, basis = self._resampled(movies, level).flatten(1), _powers(level)
        ridge = torch.diag(level.new_tensor([0, 1, 1]))
        self.usual.copy_(torch.linalg.solve(basis.T @ basis + ridge, basis.T) @ aligned)
        rest = (aligned - basis @ self.usual).view(-1, *self.scale.shape[:2], self.channels)
        self.scale.copy_(1 / (1.5 * rest.square().mean((0, 3)).sqrt()[..., None].clamp(min=0.01)))

    def forward(self, movies: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """The departure from the usual wave, and each push's correlation with that wave.

        The first is (batch, push, row, lateral, channel). `level` is as the scout gives it.
        """
        aligned = self._resampled(movies, level)
        usual = (_powers(level) @ self.usual).view(aligned.shape)
        usual_rms = (usual.square().mean(2, keepdim=True) + 1e-12).sqrt()
        likeness = (aligned * usual).mean(2, keepdim=True) / usual_rms
        # Noise does not bias a gain that comes from a projection, as it would one from the RMS.
        gain = likeness.sign() * usual_rms / likeness.abs().clamp(min=0.5)
        rest = (aligned * gain - usual).unflatten(2, (*self.scale.shape[:2], -1))
        return rest * self.scale, likeness[..., 0].abs()

    def _resampled(self, movies: Tensor, level: Tensor) -> Tensor:
        """(batch, push, row × lateral × channel), with a mean square of one.

        The Gaussian weights sum to one, so a trace keeps its end values beyond the record.
        """
        speed = ((self.centre + SPREAD * level).exp() / 3).sqrt()[:, None, None, None]
        squares = ((speed * (self.time_ms - self.delay_ms) - self.travelled_mm) / self.blur_mm) ** 2
        # Without the bound, the far weights are subnormal numbers, which are slow.
        weights = (-0.5 * (squares - squares.amin(3, keepdim=True)).clamp(max=60)).softmax(3)
        traces = movies.permute(0, 4, 1, 3, 2).flatten(2, 3) @ weights.mT
        aligned = traces.transpose(1, 2).unflatten(1, (movies.shape[1], -1)).flatten(2)
        return aligned * (aligned.square().mean(2, keepdim=True) + 1e-12).rsqrt()


def _powers(level: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(level), level, level * level], 1)
