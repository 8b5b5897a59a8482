"""Recipes: an experiment, the phantoms to draw for it, and how to label, noise and split them."""

import os
from importlib import resources
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from shearsim.base import (
    Count,
    InputError,
    Model,
    Positive,
    merge,
    named,
    off,
    read_toml,
    suggestion,
)
from shearsim.datasets.lesion_sections import Harmonic, Strain
from shearsim.datasets.noise import Noise
from shearsim.datasets.overlay import IN_PLACE_OF, laid_over, table_at
from shearsim.datasets.ranges import PARAMETERS, PhantomRanges, Vary, is_viscous, numbers
from shearsim.datasets.sections import Echoes, Liver, Section
from shearsim.datasets.splits import Split
from shearsim.meshes.domain import Box
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.tissue import ACOUSTIC
from shearsim.simulate.experiment import Experiment, Tracking, pixel_centres
from shearsim.simulate.scanner import Scanner

MAX_SAMPLES = 10_000_000
MAX_LABEL_PIXELS = 25_000_000
SECTIONS = ("echoes", "liver", "harmonic", "strain")


class Labels(Model):
    """The label images. They cover the imaged window at the probes' depths."""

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
    vary: Vary = off(Vary())
    scanner: Scanner = off(Scanner())
    echoes: Echoes | None = off(None)
    liver: Liver | None = off(None)
    harmonic: Harmonic | None = off(None)
    strain: Strain | None = off(None)

    @model_validator(mode="before")
    @classmethod
    def _read_files(cls, fields: Any) -> Any:
        if not (table_at(fields, "phantom", "drawing") or table_at(fields, "push", "field")):
            return fields
        from shearsim.datasets.attachments import with_files

        return with_files(fields)

    @model_validator(mode="after")
    def _varies_a_gaussian(self) -> Self:
        vary = self.vary
        if self.push.field and (vary.push_z_mm or vary.push_sigma_x_mm or vary.push_sigma_z_mm):
            raise ValueError("vary: a push.field has its own depth and widths")
        return self

    @model_validator(mode="after")
    def _echoes_fit(self) -> Self:
        given = [f"[{name}]" for name in SECTIONS if getattr(self, name)]
        if len(given := given + ['noise.model = "tracked"'] * self.noise.tracked) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        if self.section:
            self.section.check(self)
        idle = [f"phantom.{key}" for key in sorted(self.phantom.used) if key.endswith(ACOUSTIC)]
        idle += ["scanner"] * (self.scanner != Scanner())
        if idle and not self.records:
            raise ValueError(f'{idle[0]}: it acts on echoes, so set noise.model = "tracked"')
        for window, frames in dict.fromkeys(self.records):
            self.scanner.check(window, frames)
        return self

    @model_validator(mode="after")
    def _labels_fit(self) -> Self:
        if not 1 <= self._label_columns * self.tracking.axial_pixels <= MAX_LABEL_PIXELS:
            raise ValueError(
                f"labels.lateral_step_mm: {self.labels.lateral_step_mm:g} must cut the window "
                f"({self.window}) into 1 to {MAX_LABEL_PIXELS:,} pixels"
            )
        return self

    @property
    def section(self) -> Section | None:
        """The table that makes it another kind of dataset than shear waves."""
        return next(filter(None, (getattr(self, name) for name in SECTIONS)), None)

    @property
    def steady_hz(self) -> tuple[float, ...]:
        return self.harmonic.frequencies_hz if self.harmonic else (0.0,) * bool(self.strain)

    @property
    def lesion_room(self) -> Box:
        """Where an inclusion lies, unless the recipe says."""
        return self.window.grown(-self.harmonic.background_mm, 0) if self.harmonic else self.window

    @property
    def kind(self) -> str:
        return type(self.section).__name__.lower() if self.section else "shear_waves"

    @property
    def viscous(self) -> bool:
        return is_viscous((*self.phantom.used, *self.parameters))

    @property
    def records(self) -> list[tuple[Box, int]]:
        """The window and the frames of each record of echoes that a sample takes."""
        if self.section:
            return self.section.records(self)
        return [(self.window, self.tracking.frames + 1)] * self.push.count * self.noise.tracked

    @property
    def _label_columns(self) -> int:
        return int((self.window.right - self.window.left) / self.labels.lateral_step_mm + 1e-6)

    @property
    def map_lateral_mm(self) -> np.ndarray:
        return pixel_centres(self.window.left, self.labels.lateral_step_mm, self._label_columns)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The numbers that a store keeps for each sample: the five, and any others in use."""
        used = [name for name in numbers(Phantom) if name in self.phantom.used]
        varied = [name for name, ends in self.vary if ends]
        own = self.section.PARAMETERS if self.section else ()
        return tuple(
            dict.fromkeys([*PARAMETERS, *used, *varied, *own, *["case"] * bool(self.phantom.cases)])
        )

    @property
    def lost_range_ms(self) -> tuple[float, float]:
        return self.vary.lost_ms or (self.tracking.lost_ms,) * 2

    def replace(self, **changes: Any) -> Self:
        return type(self)(**laid_over(self.model_dump(), changes))

    def plain(self) -> "Recipe":
        """With the keys that are off by default turned off, but for the tracked quantity."""

        def kept(table: Model) -> dict[str, Any]:
            fields = type(table).model_fields.items()
            return {key: getattr(table, key) for key, field in fields if not field.exclude_if}

        tables = {
            n: kept(part) if isinstance(part, Model) else part for n, part in kept(self).items()
        }
        return Recipe(**merge(tables, {"tracking": {"quantity": self.tracking.quantity}}))

    def tracking_of(self, row: dict[str, float]) -> Tracking:
        """Of a sample with these `parameters`, as seen from where and when its pushes truly are."""
        usual = self.tracking
        own = {
            "offset_mm": usual.offset_mm - row.get("push_shift_mm", 0),
            "delay_ms": usual.delay_ms + row.get("trigger_ms", 0),
            "lost_ms": row.get("lost_ms", usual.lost_ms),
        }
        return usual.model_copy(update=own)

    def experiment_of(self, row: dict[str, float]) -> "Recipe":
        """What is solved for that sample."""
        if self.vary == Vary():
            return self
        push = {
            key: row[n] for n, (table, key) in IN_PLACE_OF.items() if table == "push" and n in row
        }
        push["x_mm"] = self.push.x_mm + row.get("push_shift_mm", 0)
        with named("vary: "):
            return self.replace(push=push, tracking=dict(self.tracking_of(row)), vary=Vary())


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
        return Recipe(**laid_over(_read(source), changes))


def _read(source: Any) -> dict[str, Any]:
    fields = read_toml(source)
    if "extends" not in fields:
        return laid_over({}, fields)
    parent, known = str(fields.pop("extends")), built_in_recipes()
    if parent not in known:
        raise InputError(f"extends: {parent} is not a built-in recipe; {suggestion(parent, known)}")
    return laid_over(_read(known[parent]), fields)
