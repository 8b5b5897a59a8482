"""The shear-wave kind of dataset: its arrays, their axes, and how one sample is made."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from shearsim.datasets.noise import rounded, with_noise
from shearsim.datasets.ranges import is_viscous, keys_in
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.scenes import Finding, Sample
from shearsim.datasets.specs import SPECS
from shearsim.meshes.phantom import Phantom
from shearsim.simulate.experiment import Experiment

USE = "it suits the models that give maps, such as compact"


class Movies(NamedTuple):
    """The arrays' names."""

    clean: str
    noisy: str
    lateral: str

    @classmethod
    def of(cls, experiment: Experiment) -> "Movies":
        name = experiment.tracking.quantity
        return cls(name, f"{name}_noisy", f"lateral_{name}")


def movie_axes(experiment: Experiment) -> dict[str, np.ndarray]:
    tracking = experiment.tracking
    return {
        "push": np.arange(experiment.push.count),
        "time": tracking.time_ms,
        "axial": tracking.axial_mm,
        "lateral": tracking.lateral_mm,
        "tracked_x_mm": experiment.tracked_x_mm,
    }


def coordinates(recipe: Recipe) -> dict[str, np.ndarray]:
    return movie_axes(recipe) | {"map_lateral": recipe.map_lateral_mm}


def field_shapes(recipe: Recipe) -> dict[str, tuple[int, ...]]:
    """The arrays that are written sample by sample, with the shape of one sample."""
    movies = Movies.of(recipe)[: 2 + (recipe.tracking.components == "both")]
    return dict.fromkeys(movies, recipe.shape) | label_shapes(recipe)


def label_shapes(recipe: Recipe) -> dict[str, tuple[int, ...]]:
    image = (recipe.tracking.axial_pixels, len(recipe.map_lateral_mm))
    return dict.fromkeys(_labels(recipe.phantom.used), image)


def _labels(used: Collection[str]) -> list[str]:
    several = any(key in used for key in ("layers", "regions", "polygons", "inclusions"))
    return ["modulus", "mask", *["viscosity"] * is_viscous(used), *["region"] * several]


def label_images(recipe: Recipe, phantom: Phantom) -> dict[str, np.ndarray]:
    """Those that the recipe's store has, and any more that this phantom needs."""
    images = phantom.images(recipe.tracking.axial_mm, recipe.map_lateral_mm)
    names = _labels(recipe.phantom.used | keys_in(phantom))
    return {name: images[name].astype(SPECS[name].dtype) for name in names}


def label_fault(recipe: Recipe, phantom: Phantom, fields: dict[str, np.ndarray]) -> str | None:
    # Variation comes from cosines, whose last bits differ between CPUs. Other labels are exact.
    slack = 1e-5 * any(tissue.variation for tissue in phantom.present)
    for name, image in label_images(recipe, phantom).items():
        if not np.allclose(fields[name], image, rtol=slack, atol=0):
            return f"its {name} does not show its parameters"
    return None


def solved(phantom: Phantom, experiment: Experiment) -> dict[str, np.ndarray]:
    """The clean movies by name."""
    from shearsim.simulate.solve import motion

    return _named(motion(phantom, experiment), experiment)


def _named(components: np.ndarray, experiment: Experiment) -> dict[str, np.ndarray]:
    names = Movies.of(experiment)
    return dict(zip((names.clean, names.lateral), components, strict=False))


def make(sample: Sample) -> dict[str, np.ndarray]:
    from shearsim.simulate.solve import converge

    recipe, (phantom, experiment), names = sample.recipe, sample.scene, Movies.of(sample.recipe)
    motion, solution = converge(phantom, experiment)
    fields = {n: rounded(u, recipe.solver.accuracy) for n, u in _named(motion, recipe).items()}
    if recipe.noise.tracked:
        from shearsim.datasets.speckle import tracked

        fields[names.noisy] = rounded(tracked(sample, solution), recipe.solver.accuracy)
    else:
        fields[names.noisy] = with_noise(
            fields[names.clean],
            recipe.noise.snr_db,
            sample.seed,
            sample.index,
            lost=experiment.tracking.lost,
        )
    return fields | label_images(recipe, phantom)


def check(sample: Sample, fields: dict[str, np.ndarray], axes: dict[str, np.ndarray]) -> Finding:
    from shearsim.datasets import physics

    recipe, (phantom, experiment) = sample.recipe, sample.scene
    if fault := label_fault(recipe, phantom, fields):
        return Finding(fault)
    (clean, noisy), lost = (fields[n] for n in Movies.of(recipe)[:2]), experiment.tracking.lost
    if lost.any():
        if clean[:, lost].any() or noisy[:, lost].any():
            return Finding("a frame that should be lost is not zero")
        clean, noisy = clean[:, ~lost], noisy[:, ~lost]
    if fault := physics.frame_fault(clean) or (
        physics.tracking_fault(clean, noisy)
        if recipe.noise.tracked
        else physics.noise_fault(clean, noisy, recipe.noise.snr_db)
    ):
        return Finding(fault)
    return Finding(speed_ratio=physics.speed_ratio(experiment, phantom, fields, axes))


def describe(recipe: Recipe) -> tuple[str, str]:
    noise = (
        "The noisy movies are what Loupas's method recovers from simulated speckle."
        if recipe.noise.tracked
        else f"The noise is white and Gaussian, at {recipe.noise.snr_db:g} dB. "
        "With no speckle, these are not ultrasound measurements."
    )
    lost = "Frames that are lost hold zeros. " * (recipe.lost_range_ms[1] > 0)
    return "Simulated shear waves", lost + noise
