"""What a training run can be told."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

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
)
from shearsim.datasets.noise import Noise
from shearsim.datasets.ranges import Range

# Each model's stages, in the order in which they are fitted. A stage has a table of its name.
MODELS = {
    "compact": ("compact",),
    "paper": ("reconstruction", "denoiser"),
    "paper-patch": ("reconstruction", "denoiser"),
    "neidhardt": ("neidhardt",),
    "dswe-net": ("dswe_net",),
    "st3dcnn": ("st3dcnn",),
    "hminet": ("hminet",),
}
_TABLES = {name: (*stages, *["loss"] * ("denoiser" in stages)) for name, stages in MODELS.items()}
# Sixteen times the paper's first stage, and four times its second.
MAX_WIDTH = 256

Share = Annotated[Number, Field(ge=0, le=1)]
Width = Annotated[Count, Field(le=MAX_WIDTH)]
Batch = Annotated[Count, Field(le=4096)]
type Level = float | Literal["clean", "tracked"] | None
type Levels = Level | tuple[float, float]


def noise_level(value: Any) -> Level:
    """A signal-to-noise ratio in dB, "clean", "tracked", or None for a store's own."""
    if value is None:
        return None
    words: dict[str, Level] = {"clean": "clean", "inf": "clean", "tracked": "tracked"}
    return words.get(str(value).strip().lower()) or Noise(snr_db=value).snr_db


def noise_levels(value: Any) -> Levels:
    """One level, or the lowest and highest of a range, as a pair or as text like 0..20."""
    ends = value.split("..") if isinstance(value, str) and ".." in value else value
    if not isinstance(ends, list | tuple):
        return noise_level(value)
    levels = [Noise(snr_db=end).snr_db for end in ends]
    if len(levels) != 2 or levels[0] > levels[1]:
        raise InputError(f"snr_db: a range is the lowest level and the highest, not {value}")
    return levels[0], levels[1]


def level_text(levels: Levels) -> str:
    if isinstance(levels, list | tuple):
        return f"{levels[0]:g} to {levels[1]:g} dB"
    return levels if isinstance(levels, str) else f"{levels:g} dB"


def _level_field(value: Any) -> Levels:
    try:
        return noise_levels(value)
    except ValueError as error:
        raise ValueError(str(error).removeprefix("snr_db: ")) from None


class Stage(Model):
    """How the paper's first stage is sized and fitted. Every other stage takes these keys too."""

    width: Width = 16
    """Channels at the finest level. The two coarser ones have twice and four times as many."""
    epochs: Count = 150
    """Passes over the training split."""
    batch: Batch = 8
    """Items in a step, over all devices together."""
    optimizer: Literal["adam", "muon"] = "adam"
    """adam, or muon, which gets further in a short run."""
    learning_rate: Positive = 1e-3
    """The first rate of `plateau`, or the highest of `cosine`."""
    schedule: Literal["plateau", "cosine"] = "plateau"
    """plateau, or cosine, which warms up and then falls to zero. Short runs want cosine."""
    patience: Count = 5
    """`plateau` lowers the rate after so many epochs with no better validation loss."""
    factor: Annotated[Positive, Field(le=1)] = 0.8
    """What `plateau` then multiplies it by."""
    frozen_statistics: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    """The last share of the steps, in which batch normalisation keeps fixed statistics."""

    weight_decay: Annotated[Number, Field(ge=0, le=1)] = 0.0
    """What share of its own length each step of `muon` takes off the kernels."""
    gradient_limit: Positive | None = None
    """A longer gradient is scaled down to this norm."""

    def rate(self, done: float, validation_losses: list[float]) -> float:
        """The learning rate when the share `done` of the steps is over."""
        if self.schedule == "cosine":
            warm = min(0.02 + done / 0.03, 1)
            return self.learning_rate * warm * (1 + math.cos(math.pi * done)) / 2
        rate, best, waited = self.learning_rate, math.inf, 0
        for loss in validation_losses:
            best, waited = min(best, loss), 0 if loss < best else waited + 1
            if waited == self.patience:
                rate, waited = rate * self.factor, 0
        return rate


class DenoiserStage(Stage):
    """The paper's second stage. These keys differ from the first's, or are its own."""

    width: Width = 64
    """Channels at the finest level; 64 is ResNet-34's."""
    batch: Batch = 16
    """Phantoms in a step, over all devices together."""
    epochs_per_draw: Count = 1
    """How many epochs share one draw of noise, and so one pass of the first stage."""


class CompactStage(Stage):
    """The compact network. These keys differ from those of `[reconstruction]`."""

    width: Width = 32
    """Channels at the finest level."""
    epochs: Count = 60
    """Passes over the training split."""
    batch: Batch = 16
    """Phantoms in a step, over all devices together."""
    optimizer: Literal["adam", "muon"] = "muon"
    """adam or muon."""
    learning_rate: Positive = 3e-3
    """The highest rate."""
    schedule: Literal["plateau", "cosine"] = "cosine"
    """plateau or cosine."""
    weight_decay: Annotated[Number, Field(ge=0, le=1)] = 0.02
    """It has no normalising layers, so its kernels would else grow without end."""
    gradient_limit: Positive | None = 1.0
    """So that a nearly invisible inclusion does not drown the other phantoms."""


class BaselineStage(Stage):
    """A comparison network. It takes the keys and the defaults of `[reconstruction]`."""


class SpeedStage(Stage):
    """ST-3DCNN. These keys differ from those of `[reconstruction]`, or are its own."""

    input: Literal["rf", "rf_loupas", "das_loupas", "filtered"] = "filtered"
    """The array that it reads: rf, rf_loupas, das_loupas or filtered."""
    frames: Annotated[Count, Field(ge=4)] = 12
    """In a clip."""
    width: Width = 5
    """The maps of each first convolution, and the growth of the dense blocks."""
    epochs: Count = 20
    """Passes over the training split's clips."""
    batch: Batch = 10
    """Clips in a step, over all devices together."""
    schedule: Literal["plateau", "cosine"] = "cosine"
    """plateau or cosine."""
    frozen_statistics: Annotated[Number, Field(ge=0, lt=1)] = 0.3
    """A small batch's own statistics would else limit the precision."""


class LesionStage(CompactStage):
    """HMINet. These keys differ from those of `[compact]`, or are its own."""

    input: Literal["both", "b_mode", "hmi"] = "both"
    """The images that it reads: both, b_mode or hmi."""
    width: Annotated[Count, Field(le=64)] = 8
    """Channels at the finest of the five stages. Each of the others has twice as many."""
    batch: Batch = 8
    """Lesions in a step, over all devices together."""
    dropout: Annotated[Number, Field(ge=0, le=0.5)] = 0.1
    """The share of the training items that lack B-mode, and likewise the harmonic images."""
    folds: Annotated[int, Field(ge=3, le=100, strict=True)] | None = None
    """Cross-validates: all the samples are dealt into so many folds, and each has its own run."""
    fold: Count | None = None
    """Trains only the run that holds this fold out, from 1 up."""

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.fold and self.fold > (self.folds or 0):
            raise ValueError(f"fold is {self.fold}, and there are {self.folds or 'no'} folds")
        return self

    @property
    def modalities(self) -> tuple[str, ...]:
        return ("b_mode", "hmi") if self.input == "both" else (self.input,)


class Valid(Model):
    """`predict` gives no map outside these limits. By default they are the training stores'."""

    background_kpa: Range[Positive] | None = None
    """The lowest and the highest."""
    inclusion_kpa: Range[Positive] | None = None
    """Likewise."""
    one_sided: Share | None = None
    """The least ratio of a movie's mean to its mean magnitude. Velocity's is near zero."""
    diameter_mm: Range[Positive] | None = None
    """Of a circle with the mask's area. It holds only if it is given, as does the next."""
    edge_contact: Positive | None = None
    """How much of one edge of the window the mask may lie along, as a share of that diameter."""


class Loss(Model):
    """The weights of the denoiser's loss (equation 58). α₁ comes from the data, and α₂ is 1."""

    kappa: Share = 0.5
    """κ: the fused map's absolute error has the weight β₁ = κ(α₁ + α₂)."""
    correlation: NotNegative = 50.0
    """β₂, the weight of one minus the normalised cross-correlation."""
    variation: NotNegative = 10.0
    """γ, the weight of the total variation."""
    variation_per: Literal["pixel", "side"] = "pixel"
    """What its sums are divided by: pixel for their counts, or side for one side's length."""
    overlap: NotNegative = 1.0
    """μ, the weight of one minus the masks' IoU."""


class Settings(Model):
    """A model, its data and its schedule."""

    model: Literal[
        "compact", "paper", "paper-patch", "neidhardt", "dswe-net", "st3dcnn", "hminet"
    ] = "compact"
    """If it is not given, the model whose tables are."""
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = 0
    """Of the first weights, the order and the noise."""
    snr_db: Annotated[Levels, BeforeValidator(_level_field)] = None
    """A level, "clean", or [lowest, highest] to draw from. By default, each store's own."""
    samples_per_epoch: Count | None = None
    """The most phantoms that one store gives an epoch. By default, all."""
    flips: StrictBool = False
    """Whether half the training items are mirrored in depth, or for st3dcnn in time and width."""
    reconstruction: Stage = Stage()
    denoiser: DenoiserStage = DenoiserStage()
    loss: Loss = Loss()
    compact: CompactStage = CompactStage()
    neidhardt: BaselineStage = BaselineStage()
    dswe_net: BaselineStage = BaselineStage()
    st3dcnn: SpeedStage = SpeedStage()
    hminet: LesionStage = LesionStage()
    valid: Valid = Valid()

    @model_validator(mode="before")
    @classmethod
    def _model_of_the_tables(cls, fields: Any) -> Any:
        given = (name for name, tables in _TABLES.items() if set(tables) & set(fields))
        return {"model": next(given, "compact")} | fields

    @model_validator(mode="after")
    def _no_idle_table(self) -> Self:
        for table in self._idle:
            if getattr(self, table) != type(self).model_fields[table].default:
                owner = next(name for name, tables in _TABLES.items() if table in tables)
                raise ValueError(f"{table}: this table is for model {owner}, not {self.model}")
        return self

    @property
    def _idle(self) -> set[str]:
        return set[str]().union(*_TABLES.values()) - set(_TABLES[self.model])

    def in_use(self) -> dict[str, Any]:
        """Without the other models' tables."""
        return self.model_dump(exclude=self._idle)

    @property
    def stages(self) -> dict[str, Stage]:
        return {name: getattr(self, name) for name in MODELS[self.model]}

    @property
    def patches(self) -> bool:
        return self.model == "paper-patch"


type SettingsLike = Settings | str | os.PathLike[str] | None


def load_settings(
    settings: SettingsLike = None, defaults: dict[str, Any] | None = None, /, **changes: Any
) -> Settings:
    """The defaults, or a TOML file's changes to them, with any further changes laid over it."""
    if isinstance(settings, Settings):
        return settings.replace(**changes)
    fields = defaults or {}
    if settings is not None:
        with named(after=f" (in {settings})"):
            Settings(**(fields := merge(fields, read_toml(Path(settings)))))
    return Settings(**merge(fields, changes))
