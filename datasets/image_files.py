"""A user's images of a lesion: grey pictures, or arrays."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from shearsim.base import InputError, named
from shearsim.datasets.arrays import SUFFIXES, Array, arrays_in, pages, require_size
from shearsim.imaging.pairs import MOST_MISSING

_PICTURES = ".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg"
_NUMERIC = "I", "I;16", "I;16B", "F", "L"
# A grey JPEG's channels differ by this much.
_TINT = 8
_NAMES = {"bmode", "hmi", "strain", "mask"}


class Frames(NamedTuple):
    images: np.ndarray
    """(frame, axial, lateral), or for hmi (frame, frequency, axial, lateral)."""
    grey: bool
    """Whether the values have been fitted to a picture's grey levels."""


def read_frames(name: str, paths: list[Path]) -> Frames:
    found, grey = [], False
    for path in paths:
        with named(f"{name} {path}: "):
            images, own = _images(name, path)
            if images.ndim > (most := 3 + (name == "hmi")):
                raise InputError(f"its shape is {images.shape}, which has too many axes")
            # In a file for each frequency, a third axis is the frames'.
            if len(paths) > 1 and images.ndim == 3:
                images = images[:, None]
            found.append(images.reshape((1,) * (most - images.ndim) + images.shape))
            if found[-1].shape != found[0].shape:
                raise InputError(f"its shape is {images.shape}, which is not that of {paths[0]}")
            grey |= own
    return Frames(np.concatenate(found, axis=1) if len(found) > 1 else found[0], grey)


def _images(name: str, path: Path) -> tuple[np.ndarray, bool]:
    """(..., axial, lateral), and whether those are grey levels."""
    if not path.is_file():
        raise InputError("there is no such file")
    if path.suffix.lower() in SUFFIXES:
        values = _array(name, path)
        return _in_order(name, values), values.dtype.kind == "u"
    if path.suffix.lower() not in _PICTURES:
        raise InputError(f"its name must end in {', '.join((*_PICTURES, *SUFFIXES))}")
    found: list[np.ndarray] = []
    for page in pages(path):
        require_size((len(found) + 1, *page.size))
        found.append(_grey(page))
    return _stacked(found), page.mode != "F"


def _stacked(images: list[np.ndarray]) -> np.ndarray:
    if len({image.shape for image in images}) > 1:
        raise InputError("its images are of unlike sizes")
    return np.stack(images) if len(images) > 1 else images[0]


def _grey(picture: Image.Image) -> np.ndarray:
    """Transparent pixels, and a few marks in colour, are missing."""
    if picture.mode in _NUMERIC:
        return np.asarray(picture, np.float32)
    *colours, alpha = np.moveaxis(np.asarray(picture.convert("RGBA"), np.float32), 2, 0)
    if (coloured := np.ptp(colours, axis=0) > _TINT).mean() > MOST_MISSING:
        raise InputError(
            "it is in colour, and a colour map cannot be undone; save it in grey, or as an array"
        )
    return np.where(coloured | (alpha < 128), np.nan, np.mean(colours, axis=0))


def _array(name: str, path: Path) -> np.ndarray:
    """The array or the MATLAB cell of this name; or else the only one, unless it has another's."""
    groups: dict[str, list[Array]] = {}
    for key, array in arrays_in(path).items():
        if sum(size > 4 for size in array.shape) > 1:
            groups.setdefault(re.sub(r"\{\d+\}|_", "", key).lower(), []).append(array)
    own = name.replace("_", "")
    if own not in groups and (len(groups) != 1 or groups.keys() & _NAMES):
        has = f"; it has {', '.join(groups):.100}" * bool(groups)
        raise InputError(f"it must hold one array of images, or one that is called {name}{has}")
    arrays = groups.get(own) or next(iter(groups.values()))
    require_size((len(arrays), *arrays[0].shape))
    return _stacked([array.read() for array in arrays])


def _in_order(name: str, values: np.ndarray) -> np.ndarray:
    """Its two longest axes are the image's."""
    shape = values.shape
    if values.ndim == 2 or min(shape[-2:]) > max(shape[:-2]):
        return values
    if min(shape[:2]) > max(shape[2:]):
        if values.ndim == 3 and shape[2] in (3, 4):
            if values.dtype == np.uint8:
                return _grey(Image.fromarray(values))
            if name != "hmi" or 0 <= np.nanmin(values) <= np.nanmax(values) <= 1:
                raise InputError(
                    f"its shape is {shape}, as if in colour; save it in grey, or if those are "
                    "frames or frequencies, put that axis first"
                )
        # As MATLAB's users order them: (axial, lateral, frequency, frame).
        return values.T.mT
    raise InputError(
        f"its shape is {shape}; the two longest axes must be (axial, lateral), and stand first or "
        "last. List a long sequence's frames in a table"
    )
