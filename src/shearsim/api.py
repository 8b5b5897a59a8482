"""Solving one phantom from Python."""

from typing import Any

import numpy as np
import xarray as xr

from shearsim.datasets.pool import require_solver
from shearsim.datasets.reader import labelled
from shearsim.datasets.recipe import RecipeLike, load_recipe
from shearsim.datasets.shear_waves import COMPONENTS, coordinates, label_images
from shearsim.meshes.phantom import Phantom


def solve(phantom: Phantom, recipe: RecipeLike = "paper", **changes: Any) -> xr.Dataset:
    """The clean waves in one phantom, and its labels, named as in a store.

    `displacement` is (push, time, axial, lateral) in µm. Keywords change the recipe's tables:
    `solve(phantom, solver={"accuracy": 0.001})`.
    """
    recipe = load_recipe(recipe, **changes)
    require_solver()
    from shearsim.simulate.solve import displacement

    movies = dict(zip(COMPONENTS, displacement(phantom, recipe).astype(np.float32), strict=False))
    fields = labelled(movies | label_images(recipe, phantom))
    return xr.Dataset(fields, labelled(coordinates(recipe)), phantom.model_dump())
