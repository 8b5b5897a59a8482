"""The paper's two stages together: from a phantom's movies to its maps."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from shearsim.imaging.merging import merge_tiles
from shearsim.train.grid import REFERENCE_KPA, Grid, cut_patch
from shearsim.train.mapper import Mapper
from shearsim.train.networks.denoiser import Denoiser
from shearsim.train.networks.reconstruction import Reconstruction
from shearsim.train.settings import Settings
from shearsim.train.validity import Estimate


class Maps(NamedTuple):
    """Each is (..., axial, map_lateral)."""

    first_stage: np.ndarray
    """The merged reconstruction, in kPa."""
    modulus: np.ndarray
    """The denoised map, in kPa."""
    mask: np.ndarray
    """True in the inclusion."""


class Stack(Mapper):
    def __init__(self, settings: Settings, grid: Grid) -> None:
        super().__init__(settings, grid)
        with self._seeded():
            self.reconstruction = Reconstruction(settings.reconstruction.width, settings.patches)
        with self._seeded():
            self.denoiser = Denoiser(settings.denoiser.width)

    def predict(self, displacement: np.ndarray) -> Maps:  # type: ignore[override]
        """Both stages' maps, unchecked, from (..., push, time, axial, lateral) in any unit."""
        movies, batch = self._phantoms(displacement)
        found = [self.estimate(one) for one in movies]
        images = (np.stack([getattr(one, name) for one in found]) for name in Maps._fields)
        return Maps(*(image.reshape(batch + image.shape[1:]) for image in images))

    def _estimate(self, movies: np.ndarray) -> Estimate:
        first = self.first_stage(movies)
        output = self.denoiser(self._tensor(first[None]))
        modulus, mask = (image[0].numpy(force=True) for image in (output.modulus, output.mask))
        return Estimate(modulus * REFERENCE_KPA, mask > 0.5, first * REFERENCE_KPA)

    @torch.no_grad()
    def first_stage(self, movies: np.ndarray) -> np.ndarray:
        """One phantom's merged reconstruction, in hundreds of kPa (equations 10, 11, 30 to 32)."""
        grid, regions = self.grid, self._regions(movies)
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
