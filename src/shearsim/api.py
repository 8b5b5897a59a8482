"""The functions that join several packages."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from shearsim.base import InputError
from shearsim.datasets import sampling
from shearsim.datasets.pool import require_solver
from shearsim.datasets.ranges import numbers
from shearsim.datasets.reader import labelled
from shearsim.datasets.recipe import MAX_SAMPLES, RecipeLike, load_recipe
from shearsim.datasets.scenes import Scene, scene
from shearsim.datasets.shear_waves import coordinates, label_images, solved
from shearsim.meshes.phantom import Phantom


def solve(phantom: Phantom, recipe: RecipeLike = "paper", **changes: Any) -> xr.Dataset:
    """The clean waves in one phantom, and its labels, named as in a store.

    `displacement` is (push, time, axial, lateral) in µm. Keywords change the recipe's tables:
    `solve(phantom, solver={"accuracy": 0.001})`.
    """
    if "vary" in changes:
        raise InputError("vary: solve draws nothing; set push and tracking, or use draw")
    recipe = load_recipe(recipe, **changes)
    if recipe.section:
        raise InputError(f"solve gives shear waves; generate makes samples of [{recipe.kind}]")
    require_solver()
    movies = {name: movie.astype(np.float32) for name, movie in solved(phantom, recipe).items()}
    fields = labelled(movies | label_images(recipe, phantom))
    return xr.Dataset(
        fields, labelled(coordinates(recipe)), phantom.model_dump(include=set(numbers(Phantom)))
    )


def draw(recipe: RecipeLike = "paper", index: int = 0, seed: int = 0) -> Scene:
    """A sample's phantom, and the recipe with its own pushes and timing: `solve(*draw(...))`."""
    if not all(isinstance(n, Integral) and n >= 0 for n in (index, seed)) or index >= MAX_SAMPLES:
        raise InputError(
            f"index and seed must be whole and not negative; index under {MAX_SAMPLES:,}"
        )
    recipe = load_recipe(recipe)
    return scene(
        recipe, sampling.row_at(sampling.draw(recipe, seed, index + 1), index), seed, index
    )


def import_scans(
    source: str | os.PathLike[str],
    store: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    own_grid: bool = False,
    acquisition: str | os.PathLike[str] | None = None,
    stretch: bool = False,
    progress: bool = True,
    **keys: Any,
) -> Path | None:
    """Make a store from a CSV table of scans, a movie's file, or a folder of them.

    The movies are resampled to the grid of the run `model`, which is by default the shipped one.
    Keywords, or the TOML file `acquisition`, give what the files do not say. Returns the path of
    a recipe that simulates the same acquisition.

    A table with a `b_mode` column lists lesions' images, to train hminet on. It has no such
    recipe, and its one option is `stretch`, as in `shearsim segment`.
    """
    from shearsim.datasets.acquisition import load_acquisition
    from shearsim.datasets.cases import lists_images
    from shearsim.datasets.importing import import_movies
    from shearsim.datasets.importing_images import import_images

    if lists_images(Path(source)):
        if model or own_grid or acquisition or keys:
            raise InputError(f"{source} lists lesions' images, whose one option is --stretch")
        import_images(Path(source), store, stretch, progress)
        return None
    if stretch and Path(source).exists():
        raise InputError("stretch: it is for a table of lesions' images, which has a b_mode column")
    # The shipped model's recipe is known without PyTorch.
    like = load_recipe("paper")
    if model is not None:
        from shearsim.train.run import Run

        if (like := Run.open(model).recipe).section:
            raise InputError(f"model: {model} did not learn from shear waves")
    known = load_acquisition(acquisition, **keys)
    return import_movies(Path(source), store, like, known, own_grid, progress)
