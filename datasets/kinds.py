"""The kinds of dataset. The store, the schedulers, `verify` and the card serve them all."""

from typing import Protocol

import numpy as np

from shearsim.datasets import echoes, harmonic, liver, shear_waves, strain
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.scenes import Finding, Sample

type Arrays = dict[str, np.ndarray]


class Kind(Protocol):
    """A module. It imports the solver only when it makes a sample."""

    USE: str
    """What to do with such a store, for someone who gave it to the wrong command."""

    def field_shapes(self, recipe: Recipe) -> dict[str, tuple[int, ...]]:
        """The arrays that are written sample by sample, with the shape of one sample."""

    def coordinates(self, recipe: Recipe) -> Arrays: ...

    def make(self, sample: Sample) -> Arrays: ...

    def check(self, sample: Sample, fields: Arrays, axes: Arrays) -> Finding: ...

    def describe(self, recipe: Recipe) -> tuple[str, str]:
        """The card's title, and what it says of the arrays."""


_KINDS: dict[str, Kind] = {
    "shear_waves": shear_waves,
    "echoes": echoes,
    "liver": liver,
    "harmonic": harmonic,
    "strain": strain,
}


def kind_of(recipe: Recipe) -> Kind:
    return _KINDS[recipe.kind]
