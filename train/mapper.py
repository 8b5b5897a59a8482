"""What every trained model offers: from a phantom's movies to its maps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from shearsim.base import InputError
from shearsim.train.grid import Grid
from shearsim.train.settings import Settings
from shearsim.train.validity import Estimate, checked


class Prediction(NamedTuple):
    """Images are (..., axial, map_lateral)."""

    modulus: np.ndarray
    """In kPa. NaN for a phantom that is not valid."""
    mask: np.ndarray
    """True in the inclusion. All false if the phantom is not valid, or the model gives no mask."""
    valid: np.ndarray
    """(...): whether the movies lie within what the model was made for."""


class Trained(nn.Module):
    """Each stage's network is the attribute of that stage's name."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        self.eval()
        # By default a GPU's convolutions keep only ten bits.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
        return tensor.to(next(self.parameters()).device)

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """A stage's first weights depend on the seed alone."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            yield


class Mapper(Trained):
    def __init__(self, settings: Settings, grid: Grid) -> None:
        super().__init__(settings)
        self.grid = grid

    def estimate(self, movies: np.ndarray) -> Estimate:
        """Of one phantom, with nothing withheld."""
        with self._exactly():
            return self._estimate(movies)

    def _estimate(self, movies: np.ndarray) -> Estimate:
        raise NotImplementedError

    def predict(self, displacement: np.ndarray) -> Prediction:
        """From (..., push, time, axial, lateral) on the model's grid, in any unit."""
        movies, batch = self._phantoms(displacement)
        found = (checked(self.estimate(m), m, self.grid, self.settings.valid) for m in movies)
        rows = [(modulus, mask, np.bool(not fault)) for modulus, mask, fault in found]
        return Prediction(*(np.reshape(p, batch + p[0].shape) for p in zip(*rows, strict=True)))

    def _phantoms(self, displacement: np.ndarray) -> tuple[np.ndarray, tuple[int, ...]]:
        """(phantom, push, time, axial, lateral), and the shape of the axes before the pushes."""
        movies, shape = np.asarray(displacement, np.float32), self.grid.shape
        if movies.shape[-4:] != shape or not movies.size:
            raise InputError(f"displacement has shape {movies.shape}; the model takes {shape}")
        least, greatest = movies.min((-3, -2, -1)), movies.max((-3, -2, -1))
        if not np.isfinite([least, greatest]).all():
            raise InputError("displacement has values that are NaN or infinite")
        if (least == greatest).any():
            raise InputError("displacement has a push whose movie is constant")
        return movies.reshape(-1, *shape), movies.shape[:-4]

    def _regions(self, movies: np.ndarray) -> list[np.ndarray]:
        return [self.grid.on_columns(movie, push) for push, movie in enumerate(movies)]
