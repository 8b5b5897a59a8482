"""Both stages together: from a phantom's movies to its maps."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from shearsim.base import InputError
from shearsim.imaging.merging import merge_tiles
from shearsim.train.grid import REFERENCE_KPA, Grid, cut_patch
from shearsim.train.networks.denoiser import Denoiser
from shearsim.train.networks.reconstruction import Reconstruction
from shearsim.train.settings import Settings


class Maps(NamedTuple):
    """Each is (..., axial, map_lateral)."""

    first_stage: np.ndarray
    """The merged reconstruction, in kPa."""
    modulus: np.ndarray
    """The denoised map, in kPa."""
    mask: np.ndarray
    """True in the inclusion."""


class Stack(nn.Module):
    def __init__(self, settings: Settings, grid: Grid) -> None:
        super().__init__()
        self.settings, self.grid = settings, grid
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.reconstruction = Reconstruction(settings.reconstruction.width, settings.patches)
            # Each stage's first weights are the same, whatever the other's size.
            torch.default_generator.manual_seed(settings.seed)
            self.denoiser = Denoiser(settings.denoiser.width)

    @torch.no_grad()
    def predict(self, displacement: np.ndarray) -> Maps:
        """From (..., push, time, axial, lateral) on the model's grid, in any unit."""
        movies, grid = np.asarray(displacement, np.float32), self.grid
        shape = grid.pushes, grid.frames, grid.axial_pixels, grid.lateral_pixels
        if movies.shape[-4:] != shape or not movies.size:
            raise InputError(f"displacement has shape {movies.shape}; the model takes {shape}")
        if not np.isfinite(movies).all():
            raise InputError("displacement has values that are NaN or infinite")
        if not np.ptp(movies, axis=(-3, -2, -1)).all():
            raise InputError("displacement has a push whose movie is constant")
        self.denoiser.eval()
        # By default a GPU's convolutions keep only ten bits.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            first = np.stack([self.first_stage(one) for one in movies.reshape(-1, *shape)])
            outputs = [self.denoiser(part) for part in self._tensor(first).split(16)]
        modulus = torch.cat([output.modulus for output in outputs]).numpy(force=True)
        mask = torch.cat([output.mask for output in outputs]).numpy(force=True)
        images = first * REFERENCE_KPA, modulus * REFERENCE_KPA, mask > 0.5
        return Maps(*(image.reshape(*movies.shape[:-4], *first.shape[1:]) for image in images))

    @torch.no_grad()
    def first_stage(self, movies: np.ndarray) -> np.ndarray:
        """One phantom's merged reconstruction, in hundreds of kPa (equations 10, 11, 30 to 32)."""
        grid = self.grid
        regions = [grid.on_columns(movie, push) for push, movie in enumerate(movies)]
        if not self.settings.patches:
            return grid.merge(self._reconstruct(regions, 8))
        corners = grid.patch_corners()
        tiles = self._reconstruct((cut_patch(r, c) for r in regions for c in corners), 64)
        tiles = tiles.reshape(grid.pushes, -1, *tiles.shape[1:])
        return grid.merge(merge_tiles(tiles, corners, (grid.axial_pixels, grid.columns)))

    def _reconstruct(self, movies: Iterable[np.ndarray], batch: int) -> np.ndarray:
        self.reconstruction.eval()
        parts = (self._tensor(np.stack(part)) for part in itertools.batched(movies, batch))
        return torch.cat([self.reconstruction(part) for part in parts]).numpy(force=True)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(next(self.reconstruction.parameters()).device)
