"""Drawing parameters. Sample i takes the i-th number of each parameter's own stream."""

from collections.abc import Collection
from typing import Any

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.splits import SPLITS, Split, deal
from shearsim.datasets.streams import stream

MAX_BINS = 1_000_000
CENTRE = ("x_mm", "z_mm")
_BINNED = ("diameter_mm", "inclusion_kpa", "background_kpa")

type Columns = dict[str, np.ndarray]
"""The recipe's parameters and `split`, each (sample,)."""


def row_at(columns: Columns, index: int) -> dict[str, float]:
    return {name: values[index].item() for name, values in columns.items()}


def within(ends: tuple[Any, Any], share: Any) -> Any:
    """The value that lies this share along a range. Whole numbers are all equally likely."""
    low, high = ends
    if isinstance(low, int):
        return np.minimum(low + (high + 1 - low) * np.asarray(share), high).astype(np.int64)
    return low + (high - low) * share


def centre_range(recipe: Recipe, ranges: Any, name: str, diameter_mm: Any) -> tuple[Any, Any]:
    """The lowest and highest x_mm or z_mm of an inclusion of this diameter."""
    if name == "x_mm" and recipe.domain.axisymmetric:
        return ranges.x_mm or (0.0, 0.0)
    window = recipe.lesion_room
    low, high = window[:2] if name == "x_mm" else window[2:]
    return getattr(ranges, name) or (low + diameter_mm / 2, high - diameter_mm / 2)


def draw(recipe: Recipe, seed: int, count: int, case: np.ndarray | None = None) -> Columns:
    """By default, the samples take the recipe's cases in turn."""
    return completed(recipe, draw_freely(recipe, seed, count, case))


def completed(recipe: Recipe, columns: Columns, given: Collection[str] = ()) -> Columns:
    """With the parameters that follow from the others, but for any that are `given`."""
    following = recipe.section.following(recipe, columns) if recipe.section else {}
    return columns | {name: values for name, values in following.items() if name not in given}


def draw_freely(recipe: Recipe, seed: int, count: int, case: np.ndarray | None) -> Columns:
    """Each parameter from its own range. One that has none is zero."""
    phantom, split = recipe.phantom, recipe.split
    case = np.arange(count) % len(phantom.variants) if case is None else case
    listed = any(name in one for one in phantom.cases for name in _BINNED)
    binned = None if listed else split.variable(phantom.diameter_mm[1] > 0)
    columns: Columns = {"case": case}
    for name in sorted(set(recipe.parameters) - {"case"}, key=CENTRE.__contains__):
        uniform = stream(seed, name).random(count)
        if name == binned:
            low, high = getattr(phantom, name)
            columns[name], splits = _draw_in_bins(split, low, high, uniform, _rounds(case))
            continue
        columns[name] = np.empty(count, np.int64 if name == "spicules" else float)
        for number, ranges in enumerate(phantom.variants):
            mine = case == number
            if name in CENTRE:
                ends = centre_range(recipe, ranges, name, columns["diameter_mm"][mine])
            else:
                given = (getattr(one, name, None) for one in (recipe.vary, recipe.section, ranges))
                ends = next(filter(None, given), (0.0, 0.0))
            columns[name][mine] = within(ends, uniform[mine])
    if binned not in _BINNED:
        splits = splits_of(split, columns)
    return {name: columns[name] for name in recipe.parameters} | {"split": splits}


def splits_of(split: Split, columns: Columns) -> np.ndarray:
    """The splits of phantoms that are already chosen."""
    if split.by == "index":
        return deal(split.samples, _rounds(columns.get("case", np.zeros(len(columns["x_mm"])))))
    return split.of_bins(split.bins_of(columns))


def _rounds(case: np.ndarray) -> np.ndarray:
    """Each sample's round of the cases. Were they dealt singly, a case could lock to one split."""
    return np.append(0, np.cumsum(np.diff(case) <= 0))


def _draw_in_bins(
    split: Split, low: float, high: float, uniform: np.ndarray, rounds: np.ndarray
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
    splits, values = deal(shares, rounds), np.empty(len(uniform))
    for code in np.flatnonzero(shares):
        ends = np.cumsum(lengths[mine[code]])
        along = uniform[splits == code] * ends[-1]
        chosen = np.searchsorted(ends, along)
        values[splits == code] = starts[mine[code]][chosen] + (along - np.append(0, ends)[chosen])
    return values, splits
