"""What a training run can be told. The defaults are the paper's."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool

from shearsim.base import Count, Model, NotNegative, Number, Positive, merge, named, read_toml
from shearsim.datasets.noise import Noise

STAGES = ("reconstruction", "denoiser")
# Sixteen times the paper's first stage, and four times its second.
MAX_WIDTH = 256

Share = Annotated[Number, Field(ge=0, le=1)]
Width = Annotated[Count, Field(le=MAX_WIDTH)]
Batch = Annotated[Count, Field(le=4096)]
type Level = float | Literal["clean"] | None


def noise_level(value: Any) -> Level:
    """A signal-to-noise ratio in dB, "clean", or None for a store's own."""
    if value is None:
        return None
    clean = str(value).strip().lower() in ("clean", "inf")
    return "clean" if clean else Noise(snr_db=value).snr_db


def _level_field(value: Any) -> Level:
    try:
        return noise_level(value)
    except ValueError as error:
        raise ValueError(str(error).removeprefix("snr_db: ")) from None


class Stage(Model):
    """How the first stage is sized and fitted."""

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
    """The second stage takes all the first's keys. These differ, or are its own."""

    width: Width = 64
    """Channels at the finest level; 64 is ResNet-34's."""
    batch: Batch = 16
    """Phantoms in a step, over all devices together."""
    epochs_per_draw: Count = 1
    """How many epochs share one draw of noise, and so one pass of the first stage."""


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

    model: Literal["paper", "paper-patch"] = "paper"
    """paper takes whole regions, and paper-patch takes patches of them."""
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = 0
    """Of the first weights, the order and the noise."""
    snr_db: Annotated[Level, BeforeValidator(_level_field)] = None
    """The noise level to train at, or "clean". By default, each store's own."""
    samples_per_epoch: Count | None = None
    """The most phantoms that one store gives an epoch. By default, all."""
    flips: StrictBool = False
    """Whether half the training items are mirrored in depth."""
    reconstruction: Stage = Stage()
    denoiser: DenoiserStage = DenoiserStage()
    loss: Loss = Loss()

    @property
    def patches(self) -> bool:
        return self.model == "paper-patch"


type SettingsLike = Settings | str | os.PathLike[str] | None


def load_settings(settings: SettingsLike = None, /, **changes: Any) -> Settings:
    """The defaults, or a TOML file's changes to them, with any further changes laid over it."""
    if settings is None or isinstance(settings, Settings):
        return (settings or Settings()).replace(**changes)
    with named(after=f" (in {settings})"):
        from_file = Settings(**read_toml(Path(settings)))
    return Settings(**merge(from_file.model_dump(), changes))
