"""Drawing phantoms. Sample i takes the i-th number of each parameter's own stream."""

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.recipe import PARAMETERS, Recipe
from shearsim.datasets.splits import SPLITS, Split, deal
from shearsim.datasets.streams import stream
from shearsim.meshes.phantom import Phantom

MAX_BINS = 1_000_000

type Columns = dict[str, np.ndarray]
"""The five parameters and `split`, each (sample,)."""


def phantom_at(columns: Columns, index: int) -> Phantom:
    return Phantom(**{name: float(columns[name][index]) for name in PARAMETERS})


def draw(recipe: Recipe, seed: int, count: int) -> Columns:
    uniform = {name: stream(seed, name).random(count) for name in PARAMETERS}
    columns: Columns = {}
    for name in ("diameter_mm", "inclusion_kpa", "background_kpa"):
        low, high = getattr(recipe.phantom, name)
        if name == recipe.split.variable(recipe.phantom.diameter_mm[1] > 0):
            columns[name], splits = _draw_in_bins(recipe.split, low, high, uniform[name])
        else:
            columns[name] = low + (high - low) * uniform[name]
    for name in ("x_mm", "z_mm"):
        low, high = recipe.centre_range(name, columns["diameter_mm"])
        columns[name] = low + (high - low) * uniform[name]
    if recipe.split.by == "index":
        splits = splits_of(recipe.split, columns)
    return {name: columns[name] for name in PARAMETERS} | {"split": splits}


def splits_of(split: Split, columns: Columns) -> np.ndarray:
    """The splits of phantoms that are already chosen."""
    if split.by == "index":
        return deal(split.samples, np.arange(len(columns["x_mm"])))
    return split.of_bins(split.bins_of(columns))


def _draw_in_bins(
    split: Split, low: float, high: float, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Deal the samples to the splits, then draw each uniformly over its split's part of the range.

    A split that owns no part of the range gets no samples, as any would leak.
    """
    if (high - low) / split.bin_width > MAX_BINS:
        raise InputError(f"split.bin_width: {split.bin_width:g} makes over {MAX_BINS:,} bins")
    first, last = split.bin_of(np.array([low, high]))
    bins = np.arange(first, last + 1)
    starts = np.maximum(bins * split.bin_width, low)
    # Just short of the next bin, so that no rounding carries a value over.
    lengths = np.minimum((bins + 1 - 1e-8) * split.bin_width, high) - starts
    owners = split.of_bins(bins)
    if lengths.max() <= 0:
        return np.full(len(uniform), low), np.full(len(uniform), owners[0])
    mine = [(owners == code) & (lengths > 0) for code in range(len(SPLITS))]
    shares = tuple(share * bool(own.any()) for share, own in zip(split.samples, mine, strict=True))
    if not any(shares):
        raise InputError(f"split.samples: no split with a share has a bin of phantom.{split.by}")
    splits, values = deal(shares, np.arange(len(uniform))), np.empty(len(uniform))
    for code in np.flatnonzero(shares):
        ends = np.cumsum(lengths[mine[code]])
        along = uniform[splits == code] * ends[-1]
        chosen = np.searchsorted(ends, along)
        values[splits == code] = starts[mine[code]][chosen] + (along - np.append(0, ends)[chosen])
    return values, splits
