"""Joining overlapping tiles into one image."""

from collections.abc import Sequence

import numpy as np
from scipy.signal.windows import tukey

from shearsim.base import InputError


def merge_tiles(
    tiles: np.ndarray, corners: Sequence[tuple[int, int]], shape: tuple[int, int]
) -> np.ndarray:
    """(..., axial, lateral), from (..., tile, rows, columns) and each tile's first row and column.

    The weights are Tukey windows, without their zero ends, and sum to one at each pixel.
    """
    rows, columns = tiles.shape[-2:]
    window = np.outer(*(tukey(length + 2, 0.5)[1:-1] for length in (rows, columns)))
    total, weight = np.zeros((*tiles.shape[:-3], *shape)), np.zeros(shape)
    for tile, (row, column) in zip(np.moveaxis(tiles, -3, 0), corners, strict=True):
        total[..., row : row + rows, column : column + columns] += window * tile
        weight[row : row + rows, column : column + columns] += window
    if not weight.all():
        raise InputError("the tiles leave gaps in the image")
    return (total / weight).astype(tiles.dtype)
