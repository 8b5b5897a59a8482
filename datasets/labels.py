"""A user's labels: a drawn mask with nominal moduli, or a map of the modulus."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from shearsim.base import InputError, Model, Positive, named
from shearsim.datasets.arrays import SUFFIXES, image_in, picture
from shearsim.datasets.layouts import step_of
from shearsim.datasets.ranges import PARAMETERS
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.recordings import Recording

UNKNOWN = 255
_WHICH_WAY = (
    "an axis of the movie falls, so a picture might be either way round; "
    "give the mask as an array, in the movie's own order"
)


class Labels(Model):
    """An image covers the whole recorded window, at any size of pixel."""

    mask: Path | None = None
    modulus: Path | None = None
    inclusion_kpa: Positive | None = None
    background_kpa: Positive | None = None

    def images(self, recording: Recording, recipe: Recipe) -> dict[str, np.ndarray]:
        """`modulus` and `mask` on the recipe's label grid. With no labels, NaN and 255."""
        shape = recipe.tracking.axial_pixels, len(recipe.map_lateral_mm)
        modulus, mask = np.full(shape, np.nan), np.full(shape, UNKNOWN)
        if self != Labels():
            self._require_whole()
            mask = np.zeros(shape)
            if self.mask:
                with named(f"mask {self.mask}: "):
                    mask = _on_grid(read_mask(self.mask), recording, recipe)
                    if recording.turned and self.mask.suffix.lower() not in SUFFIXES:
                        raise InputError(_WHICH_WAY)
                    if mask.any() and not (self.inclusion_kpa or self.modulus):
                        raise InputError("give its inclusion_kpa too")
            if self.modulus:
                with named(f"modulus {self.modulus}: "):
                    modulus = _on_grid(image_in(self.modulus, "modulus"), recording, recipe)
                    if not (np.isfinite(modulus) & (modulus > 0)).all():
                        raise InputError("it must be positive and finite, in kPa")
            else:
                modulus = np.where(mask, self.inclusion_kpa or 0, self.background_kpa or 0)
        return {"modulus": modulus.astype(np.float32), "mask": mask.astype(np.uint8)}

    def _require_whole(self) -> None:
        if self.modulus and (self.inclusion_kpa or self.background_kpa):
            raise InputError("give a modulus map or nominal kPa, and not both")
        if self.modulus and not self.mask:
            raise InputError("give the modulus map a mask, which is all zero if there is no lesion")
        if not self.modulus and not self.background_kpa:
            raise InputError("give background_kpa too, or leave all the labels out")
        if not self.mask and self.inclusion_kpa not in (None, self.background_kpa):
            raise InputError("give a mask that shows where inclusion_kpa holds")


def parameters(images: dict[str, np.ndarray], recipe: Recipe) -> list[float]:
    """The nearest phantom: the mask's centre, a circle of its area, and the regions' medians."""
    modulus, inside = images["modulus"], images["mask"] == 1
    if np.isnan(modulus).all():
        return [np.nan] * len(PARAMETERS)
    rows, columns = np.nonzero(inside if inside.any() else ~inside)
    area = inside.sum() * recipe.tracking.axial_step_mm * recipe.labels.lateral_step_mm
    centre = recipe.map_lateral_mm[columns].mean(), recipe.tracking.axial_mm[rows].mean()
    levels = (np.median(modulus[r] if r.any() else modulus) for r in (inside, ~inside))
    return [*centre, 2 * np.sqrt(area / np.pi), *levels]


def read_mask(path: Path) -> np.ndarray:
    """True where the image is bright."""
    values = image_in(path, "mask") if path.suffix.lower() in SUFFIXES else _picture(path)
    if not np.isfinite(values).all() or values.min() < 0:
        raise InputError("it has values that are negative, NaN or infinite")
    level = values / (values.max() or 1)
    inside = level > 0.5
    # Smoothed edges and JPEG's ripples are allowed for.
    between = np.abs(level - inside) > 0.2
    if (between & ~ndimage.binary_dilation(inside, iterations=3)).any() or between.mean() > 0.15:
        raise InputError("it has more than two levels; draw the lesion white on black")
    if inside[[0, 0, -1, -1], [0, -1, 0, -1]].all():
        raise InputError("all its corners are bright; draw the lesion white on black")
    if np.sum(ndimage.binary_fill_holes(inside) & ~inside) > inside.sum() / 2:
        raise InputError("it is an outline; fill the lesion in")
    return inside


def _picture(path: Path) -> np.ndarray:
    image = picture(path)
    if image.mode in ("I", "I;16", "F"):
        return np.asarray(image, float)
    colours = np.asarray(image.convert("RGBA"), np.float32)
    # On a transparent layer, the lesion is whatever is drawn.
    return colours[..., 3] if np.ptp(colours[..., 3]) > 127 else colours[..., :3].max(2)


def _on_grid(image: np.ndarray, recording: Recording, recipe: Recipe) -> np.ndarray:
    """The nearest pixel to each of the grid's."""
    left, right, top, bottom = recording.window
    x_mm = recipe.map_lateral_mm - recipe.push.x_mm + recording.push_x_mm[0]
    shares = (recipe.tracking.axial_mm - top) / (bottom - top), (x_mm - left) / (right - left)
    lines = round((right - left) / step_of(recording.lateral_mm[0]))
    for own in (len(recording.axial_mm), lines), tuple(map(len, shares)):
        if image.shape == own[::-1] != own:
            raise InputError(f"its shape is {image.shape}; it must be (axial, lateral)")
    image = np.flip(image, recording.turned)
    pairs = zip(shares, image.shape, strict=True)
    return image[np.ix_(*((share * size).astype(int).clip(0, size - 1) for share, size in pairs))]
