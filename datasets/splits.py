"""Which split a sample, or a bin of values, belongs to. Nothing here depends on a seed."""

import functools
import math
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from shearsim.base import InputError, Model, Positive, suggestion

SPLITS = ("train", "validation", "test")
# The deal starts at this bin, so that both ends of the paper's 8..100 kPa are trained on.
_FIRST_BIN = 8


def _some(shares: tuple[int, ...]) -> tuple[int, ...]:
    if len(shares) != len(SPLITS) or not any(shares):
        raise ValueError("give three whole numbers, for train, validation and test, not all zero")
    return shares


Shares = Annotated[tuple[Annotated[int, Field(ge=0, le=100_000)], ...], AfterValidator(_some)]


class Split(Model):
    """Train, validation and test never share a bin of one parameter."""

    by: Literal["inclusion_kpa", "background_kpa", "diameter_mm", "index"] = "inclusion_kpa"
    """inclusion_kpa, background_kpa or diameter_mm; or index, which holds no values out."""
    bin_width: Positive = 1.0
    """The width of a bin, in the parameter's unit. Bins start at zero."""
    samples: Shares = (1010, 111, 259)
    """The proportions of the samples in train, validation and test."""
    bins: Shares = (68, 7, 17)
    """The proportions in which the bins are dealt."""

    def variable(self, has_inclusion: bool) -> str:
        """Where there is no inclusion, the only stiffness to hold out is the background's."""
        return "background_kpa" if self.by == "inclusion_kpa" and not has_inclusion else self.by

    def bins_of(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        choices = (columns[self.variable(has)] for has in (True, False))
        return self.bin_of(np.where(columns["diameter_mm"] > 0, *choices))

    def bin_of(self, values: np.ndarray) -> np.ndarray:
        # Rounded first, so that 0.3 lies in the bin that starts at 3 × 0.1.
        return np.floor(np.round(np.asarray(values) / self.bin_width, 9)).astype(np.int64)

    def of_bins(self, bins: np.ndarray) -> np.ndarray:
        """The deal repeats along the whole axis, so a bin keeps its split in any range."""
        return deal(self.bins, bins - _FIRST_BIN)


def deal(shares: tuple[int, ...], positions: np.ndarray) -> np.ndarray:
    """The splits at these positions of an endless sequence that keeps to the shares throughout."""
    cycle = _cycle(shares)
    return cycle[positions % len(cycle)]


@functools.cache
def _cycle(shares: tuple[int, ...]) -> np.ndarray:
    """Each split's turns are evenly spaced over one round, and are taken in order."""
    turns = np.array(shares) // math.gcd(*shares)
    times = np.concatenate([(np.arange(count) + 0.5) / count for count in turns])
    return np.repeat(np.arange(len(turns), dtype=np.uint8), turns)[times.argsort(kind="stable")]


def split_code(name: str | int) -> int:
    """0, 1 or 2, from that number or from a split's name."""
    codes = {text: code for code, split in enumerate(SPLITS) for text in (split, str(code))}
    codes.update(training=0, val=1, valid=1, testing=2)
    text = str(name).strip().lower()
    if text not in codes:
        raise InputError(f"split: {name!r} is not a split; {suggestion(text, SPLITS)}")
    return codes[text]
