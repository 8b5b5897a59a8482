"""What the harmonic and the strain kinds of dataset share: B-mode and the labels, on one grid."""

from typing import TYPE_CHECKING

import numpy as np

from shearsim.datasets.recipe import Recipe
from shearsim.imaging.iq import b_mode
from shearsim.meshes.tissue import SOFT_TISSUE_DB_CM_MHZ

if TYPE_CHECKING:
    from shearsim.datasets.speckle import Record, Speckle

FAINT_DB = 3.0
_DB_STEP = 2**-4


def image_axes(recipe: Recipe) -> dict[str, np.ndarray]:
    return {"axial": recipe.tracking.axial_mm, "map_lateral": recipe.map_lateral_mm}


def b_mode_of(speckle: "Speckle", record: "Record") -> np.ndarray:
    """With a scanner's depth gain, which makes up for usual tissue and for the beam's spreading."""
    z_mm, x_mm = image_axes(speckle.sample.recipe).values()
    gain = 10 ** (SOFT_TISSUE_DB_CM_MHZ * speckle.scanner.frequency_mhz * z_mm / 100) / z_mm**0.5
    decibels = b_mode(speckle.images(record, x_mm, z_mm)[0] * gain[:, None])
    return (np.rint(decibels / _DB_STEP) * _DB_STEP).astype(np.float32)


def across(values: np.ndarray, have_mm: np.ndarray, x_mm: np.ndarray) -> np.ndarray:
    """With its last axis linearly interpolated, and held level beyond its ends."""
    shares = [np.interp(x_mm, have_mm, line) for line in np.eye(len(have_mm))]
    return values @ np.array(shares, np.float32)
