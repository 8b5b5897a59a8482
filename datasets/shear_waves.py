"""The shear-wave kind of dataset: its arrays, their axes, and how one sample is made."""

from typing import NamedTuple

import numpy as np

from shearsim.datasets.noise import rounded, with_noise
from shearsim.datasets.recipe import Recipe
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


COMPONENTS = ("displacement", "lateral_displacement")
_MOVIE = ("sample", "push", "time", "axial", "lateral")
_MAP = ("sample", "axial", "map_lateral")
SPECS = {
    "displacement": Spec(_MOVIE, "µm", "Axial displacement, positive downwards", "float32"),
    "displacement_noisy": Spec(_MOVIE, "µm", "Axial displacement with white noise", "float32"),
    "lateral_displacement": Spec(_MOVIE, "µm", "Lateral displacement, positive in +x", "float32"),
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
    movies = ["displacement", "displacement_noisy"]
    movies += ["lateral_displacement"] * (recipe.tracking.components == "both")
    image = (recipe.tracking.axial_pixels, len(recipe.map_lateral_mm))
    return dict.fromkeys(movies, recipe.shape) | {"modulus": image, "mask": image}


def label_images(recipe: Recipe, phantom: Phantom) -> dict[str, np.ndarray]:
    grid = recipe.tracking.axial_mm, recipe.map_lateral_mm
    return {
        "modulus": phantom.modulus(*grid).astype(np.float32),
        "mask": phantom.mask(*grid).astype(np.uint8),
    }


def make_sample(recipe: Recipe, phantom: Phantom, seed: int, index: int) -> dict[str, np.ndarray]:
    from shearsim.simulate.solve import displacement

    components = (rounded(u, recipe.solver.accuracy) for u in displacement(phantom, recipe))
    fields = dict(zip(COMPONENTS, components, strict=False))
    fields["displacement_noisy"] = with_noise(
        fields["displacement"], recipe.noise.snr_db, seed, index
    )
    return fields | label_images(recipe, phantom)
