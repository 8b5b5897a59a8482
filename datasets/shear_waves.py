"""The shear-wave kind of dataset: its arrays, their axes, and how one sample is made."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from shearsim.datasets.noise import rounded, with_noise
from shearsim.datasets.ranges import Vary, keys_in, numbers
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.scenes import scene
from shearsim.meshes.phantom import Phantom
from shearsim.simulate.experiment import Experiment


class Spec(NamedTuple):
    """What an array holds."""

    dims: tuple[str, ...]
    units: str
    description: str
    dtype: str = "float64"

    @property
    def attrs(self) -> dict[str, str]:
        return {"units": self.units, "description": self.description}


_MOVIE = ("sample", "push", "time", "axial", "lateral")
_MAP = ("sample", "axial", "map_lateral")
SPECS = {
    "displacement": Spec(_MOVIE, "µm", "Axial displacement, positive downwards", "float32"),
    "displacement_noisy": Spec(_MOVIE, "µm", "Axial displacement with white noise", "float32"),
    "lateral_displacement": Spec(_MOVIE, "µm", "Lateral displacement, positive in +x", "float32"),
    "velocity": Spec(_MOVIE, "mm/s", "Axial particle velocity, positive downwards", "float32"),
    "velocity_noisy": Spec(_MOVIE, "mm/s", "Axial particle velocity with white noise", "float32"),
    "lateral_velocity": Spec(_MOVIE, "mm/s", "Lateral velocity, positive in +x", "float32"),
    "viscosity": Spec(_MAP, "Pa s", "Shear viscosity at low frequency", "float32"),
    "region": Spec(_MAP, "1", "0 background, 1 inclusion, then the further regions", "uint8"),
    "case": Spec(("sample",), "1", "Which of the recipe's cases it is", "int64"),
    "modulus": Spec(_MAP, "kPa", "Young's modulus", "float32"),
    "mask": Spec(_MAP, "1", "1 in the inclusion, 0 in the background", "uint8"),
    "split": Spec(("sample",), "1", "0 train, 1 validation, 2 test", "uint8"),
    "group": Spec(("sample",), "1", "A digest of the patient's or phantom's name", "int64"),
    "x_mm": Spec(("sample",), "mm", "Lateral position of the inclusion's centre"),
    "z_mm": Spec(("sample",), "mm", "Depth of the inclusion's centre"),
    "diameter_mm": Spec(("sample",), "mm", "Diameter of the inclusion; 0 if there is none"),
    "inclusion_kpa": Spec(("sample",), "kPa", "Young's modulus of the inclusion"),
    "background_kpa": Spec(("sample",), "kPa", "Young's modulus of the background"),
    "sample": Spec(("sample",), "1", "Index of the sample", "int64"),
    "push": Spec(("push",), "1", "Index of the push", "int64"),
    "time": Spec(("time",), "ms", "Time since the push began"),
    "axial": Spec(("axial",), "mm", "Depth"),
    "lateral": Spec(("lateral",), "mm", "Lateral offset from the push"),
    "map_lateral": Spec(("map_lateral",), "mm", "Lateral position of a label's pixel"),
    "tracked_x_mm": Spec(("push", "lateral"), "mm", "Lateral position of a tracked line"),
}
_UNITS = {"mm": "mm", "ms": "ms", "s": "Pa s", "deg": "degree"}
SPECS |= {
    name: Spec(
        ("sample",),
        _UNITS.get(name.rpartition("_")[2], "1"),
        str(field.description).removesuffix("."),
        "int64" if field.annotation is int else "float64",
    )
    for name, field in (Phantom.model_fields | Vary.model_fields).items()
    if name in (*numbers(Phantom), *Vary.model_fields) and name not in SPECS
}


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
    image = (recipe.tracking.axial_pixels, len(recipe.map_lateral_mm))
    return dict.fromkeys(movies, recipe.shape) | dict.fromkeys(_labels(recipe.phantom.used), image)


def _labels(used: Collection[str]) -> list[str]:
    viscous = any(key.endswith(("pa_s", "maxwell")) for key in used)
    several = any(key in used for key in ("layers", "regions", "polygons", "inclusions"))
    return ["modulus", "mask", *["viscosity"] * viscous, *["region"] * several]


def label_images(recipe: Recipe, phantom: Phantom) -> dict[str, np.ndarray]:
    """Those that the recipe's store has, and any more that this phantom needs."""
    images = phantom.images(recipe.tracking.axial_mm, recipe.map_lateral_mm)
    names = _labels(recipe.phantom.used | keys_in(phantom))
    return {name: images[name].astype(SPECS[name].dtype) for name in names}


def solved(phantom: Phantom, experiment: Experiment) -> dict[str, np.ndarray]:
    """The clean movies by name."""
    from shearsim.simulate.solve import motion

    names = Movies.of(experiment)
    return dict(zip((names.clean, names.lateral), motion(phantom, experiment), strict=False))


def make_sample(
    recipe: Recipe, row: dict[str, float], seed: int, index: int
) -> dict[str, np.ndarray]:
    (phantom, experiment), names = scene(recipe, row, seed, index), Movies.of(recipe)
    fields = {n: rounded(u, recipe.solver.accuracy) for n, u in solved(phantom, experiment).items()}
    fields[names.noisy] = with_noise(
        fields[names.clean], recipe.noise.snr_db, seed, index, lost=experiment.tracking.lost
    )
    return fields | label_images(recipe, phantom)
