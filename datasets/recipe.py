"""Recipes: an experiment, the phantoms to draw for it, and how to label, noise and split them."""

import itertools
import os
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, model_validator

from shearsim.base import (
    Count,
    InputError,
    Model,
    NotNegative,
    Number,
    Positive,
    merge,
    named,
    read_toml,
    suggestion,
)
from shearsim.datasets.noise import Noise
from shearsim.datasets.splits import Split
from shearsim.meshes.phantom import SMALLEST_FEATURE, Phantom
from shearsim.simulate.experiment import Experiment, pixel_centres

MAX_SAMPLES = 10_000_000
MAX_LABEL_PIXELS = 25_000_000
PARAMETERS = tuple(Phantom.model_fields)


def _as_pair(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value, value
    if len(value) != 2:
        raise ValueError(f"give one value or [lowest, highest], not {len(value)} values")
    return value


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError(f"[{pair[0]:g}, {pair[1]:g}] has its highest value first")
    return pair


type Range[T] = Annotated[tuple[T, T], BeforeValidator(_as_pair), AfterValidator(_rising)]
Place = Annotated[Range[Number] | None, BeforeValidator(lambda v: None if v == "window" else v)]


class PhantomRanges(Model):
    """Each parameter is one value, or a range [lowest, highest] that is drawn uniformly."""

    x_mm: Place = None
    """The inclusion's centre. "window" is anywhere that keeps it wholly in the imaged window."""
    z_mm: Place = None
    """The centre's depth, likewise."""
    diameter_mm: Range[NotNegative] = (3.0, 12.0)
    """The inclusion's diameter; 0 for no inclusion."""
    inclusion_kpa: Range[Positive] = (8.0, 100.0)
    """Young's modulus of the inclusion."""
    background_kpa: Range[Positive] = (10.0, 35.0)
    """Young's modulus of the background."""


class Labels(Model):
    """The `modulus` and `mask` images. They cover the imaged window at the probes' depths."""

    lateral_step_mm: Positive = 0.4375
    """The width of a pixel."""


class Recipe(Experiment):
    """A dataset, but for its seed."""

    count: Count = 1380
    """How many samples to make, unless `--count` says."""
    phantom: PhantomRanges = PhantomRanges()
    labels: Labels = Labels()
    noise: Noise = Noise()
    split: Split = Split()

    @model_validator(mode="after")
    def _labels_fit(self) -> Self:
        if not 1 <= self._label_columns * self.tracking.axial_pixels <= MAX_LABEL_PIXELS:
            raise ValueError(
                f"labels.lateral_step_mm: {self.labels.lateral_step_mm:g} must cut the window "
                f"({self.window}) into 1 to {MAX_LABEL_PIXELS:,} pixels"
            )
        return self

    @property
    def _label_columns(self) -> int:
        return int((self.window.right - self.window.left) / self.labels.lateral_step_mm + 1e-6)

    @property
    def map_lateral_mm(self) -> np.ndarray:
        return pixel_centres(self.window.left, self.labels.lateral_step_mm, self._label_columns)

    def centre_range[T: (float, np.ndarray)](self, name: str, diameter_mm: T) -> tuple[Any, Any]:
        """The lowest and highest x_mm or z_mm of an inclusion of this diameter."""
        low, high = self.window[:2] if name == "x_mm" else self.window[2:]
        return getattr(self.phantom, name) or (low + diameter_mm / 2, high - diameter_mm / 2)

    def corners(self) -> list[Phantom]:
        """The phantoms at the ends of every range. Raises `InputError` if one does not fit."""
        ranges, found = self.phantom, []
        least_mm = SMALLEST_FEATURE * min(self.domain.width_mm, self.domain.depth_mm)
        if ranges.diameter_mm[0] < least_mm < ranges.diameter_mm[1]:
            raise InputError(f"phantom.diameter_mm: a range must start at {least_mm:g} or more")
        for diameter in ranges.diameter_mm:
            centres = [self.centre_range(name, diameter) for name in ("x_mm", "z_mm")]
            if any(low > high + 1e-9 for low, high in centres):
                raise InputError(
                    f"phantom.diameter_mm: {diameter:g} does not fit in the imaged window "
                    f"({self.window}); lower it, or give phantom.x_mm and z_mm"
                )
            ends = (*centres, [diameter], ranges.inclusion_kpa, ranges.background_kpa)
            for values in itertools.product(*ends):
                found.append(Phantom(**dict(zip(PARAMETERS, values, strict=True))))
                with named("phantom."):
                    found[-1].check_inside(self.domain)
        return list(dict.fromkeys(found))


type RecipeLike = Recipe | str | os.PathLike[str]


def built_in_recipes() -> dict[str, Any]:
    files = resources.files("shearsim.datasets").joinpath("recipes").iterdir()
    return {file.name.removesuffix(".toml"): file for file in files if file.name.endswith(".toml")}


def load_recipe(recipe: RecipeLike = "paper", /, **changes: Any) -> Recipe:
    """A built-in recipe by name, or a TOML file, with any changes laid over it.

    >>> load_recipe("paper", push={"count": 2}).push.count
    2
    """
    if isinstance(recipe, Recipe):
        return recipe.replace(**changes) if changes else recipe
    source = built_in_recipes().get(str(recipe).lower(), Path(recipe))
    if not source.is_file():
        hint = suggestion(str(recipe), built_in_recipes())
        raise InputError(f"{recipe} is neither a TOML file nor a built-in recipe; {hint}")
    with named(after=f" (in {recipe})"):
        return Recipe(**merge(_read(source), changes))


def _read(source: Any) -> dict[str, Any]:
    fields = read_toml(source)
    if "extends" not in fields:
        return fields
    parent, known = str(fields.pop("extends")), built_in_recipes()
    if parent not in known:
        raise InputError(f"extends: {parent} is not a built-in recipe; {suggestion(parent, known)}")
    return merge(_read(known[parent]), fields)
