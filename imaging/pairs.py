"""Registered images of one lesion: B-mode, and harmonic motion or strain. They cover one window."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from shearsim.base import InputError

MODALITIES = ("b_mode", "hmi", "strain")
MAX_PIXELS = 25_000_000
LEAST_SIDE = 16
# Shares of the pixels, and of the shorter side.
MOST_MISSING, _WIDEST_GAP = 0.05, 0.05
# Grids whose proportions differ by less than this are taken to show one window.
_SAME_WINDOW = 0.05
_LEVELS = 1024


class Pair(NamedTuple):
    """Each is (axial, lateral), but `hmi` is (frequency, axial, lateral). Any may be missing."""

    b_mode: np.ndarray | None = None
    """As it is displayed: in dB, or in grey levels."""
    hmi: np.ndarray | None = None
    strain: np.ndarray | None = None

    @property
    def given(self) -> dict[str, np.ndarray]:
        return {name: one for name, one in self._asdict().items() if one is not None}

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first image, and so of the mask."""
        return next(iter(self.given.values())).shape[-2:]

    def without(self, *names: str) -> "Pair":
        return self._replace(**dict.fromkeys(names))


def paired(stretch: bool = False, **images: np.ndarray | None) -> Pair:
    """Checked, with their gaps filled, and on the grid of the first.

    Grids of unlike proportions may show unlike windows, and are refused unless `stretch`.
    """
    pair = Pair(**{name: checked(name, one) for name, one in images.items() if one is not None})
    if not pair.given:
        raise InputError(f"there is no image; give {', '.join(MODALITIES)}")
    first, shape = next(iter(pair.given)), pair.shape
    for name, one in pair.given.items():
        require_alike(name, one.shape[-2:], first, shape, stretch)
    return Pair(**{name: resized(one, shape) for name, one in pair.given.items()})


def require_alike(
    name: str, shape: tuple[int, ...], first: str, wanted: tuple[int, ...], stretch: bool
) -> None:
    if shape == wanted[::-1] != wanted:
        raise InputError(
            f"{name} is {_size(shape)} and {first} {_size(wanted)}; is one transposed?"
        )
    if not stretch and abs(np.log(shape[0] * wanted[1] / shape[1] / wanted[0])) > _SAME_WINDOW:
        raise InputError(
            f"{name} is {_size(shape)} pixels and {first} {_size(wanted)}, which are unlike "
            "proportions; crop them to one window, or give --stretch if they already show one"
        )


def checked(name: str, images: np.ndarray) -> np.ndarray:
    """As float32. A few pixels that are NaN or infinite take their nearest neighbours' values."""
    images = np.asarray(images)
    if images.dtype.kind not in "biuf":
        raise InputError(f"{name}: its values are {images.dtype}, and not real numbers")
    images = images[None] if name == "hmi" and images.ndim == 2 else images
    if images.ndim != 2 + (name == "hmi") or min(images.shape[-2:]) < LEAST_SIDE or not images.size:
        colour = images.ndim == 3 and images.shape[2] in (3, 4)
        raise InputError(
            f"{name}: its shape is {images.shape}{', as if in colour' * colour}; it must be "
            f"({'frequency, ' * (name == 'hmi')}axial, lateral), with sides of {LEAST_SIDE} or more"
        )
    if images.size > MAX_PIXELS:
        raise InputError(f"{name}: it has {images.size:,} pixels; the limit is {MAX_PIXELS:,}")
    images = images.astype(np.float32, order="C")
    for number, image in enumerate(images if name == "hmi" else [images], 1):
        which = f"{name}, image {number}" if name == "hmi" and len(images) > 1 else name
        if (share := (missing := ~np.isfinite(image)).mean()) > MOST_MISSING:
            raise InputError(
                f"{which}: {share:.0%} of its pixels are NaN or infinite, and the limit is "
                f"{MOST_MISSING:.0%}; crop the images to where they have values"
            )
        if share:
            _fill(which, image, missing)
        if image.min() == image.max():
            raise InputError(f"{which}: it is constant, so it shows no lesion")
    return images


def _fill(name: str, image: np.ndarray, missing: np.ndarray) -> None:
    """A gap at the edge may be wide. One inside might be the very lesion."""
    distance, nearest = ndimage.distance_transform_edt(missing, return_indices=True)
    inner = missing & ndimage.binary_fill_holes(~missing)
    if (width := 2 * distance[inner].max(initial=0)) > max(_WIDEST_GAP * min(image.shape), 4):
        raise InputError(
            f"{name}: a patch of NaN is about {width:.0f} pixels wide, and could hide the lesion"
        )
    image[:] = image[tuple(nearest)]


def evenly(count: int, wanted: int) -> np.ndarray:
    """The indices of so many images. Too few are repeated, and too many are thinned."""
    return (2 * np.arange(wanted) + 1) * count // (2 * wanted)


def resized(images: np.ndarray, shape: tuple[int, ...], box: Any = None) -> np.ndarray:
    """(..., axial, lateral) as float32, over the window or a (left, top, right, bottom) of it.

    It is linear between the pixels, and averages those that it merges.
    """
    images, size = np.asarray(images, np.float32), (shape[1], shape[0])
    if images.shape[-2:] == shape and not box:
        return images
    each = map(Image.fromarray, images.reshape(-1, *images.shape[-2:]))
    found = [np.asarray(one.resize(size, Image.Resampling.BILINEAR, box)) for one in each]
    return np.reshape(found, images.shape[:-2] + shape)


def rescaled_and_equalised(image: np.ndarray) -> np.ndarray:
    """(2, axial, lateral), each from 0 to 1. A few wild pixels do not set the range."""
    ordered = np.sort(image, axis=None)
    low, high = ordered[[len(ordered) // 1000, -1 - len(ordered) // 1000]]
    low, high = (low, high) if low < high else ordered[[0, -1]]
    rescaled = ((image - low) / (high - low or 1)).clip(0, 1)
    levels = (rescaled * (_LEVELS - 1)).astype(np.intp)
    counts = np.bincount(levels.ravel())
    return np.stack(
        [rescaled, ((counts.cumsum() - counts / 2) / image.size).astype(np.float32)[levels]]
    )


def _size(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))
