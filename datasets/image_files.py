"""A user's images of a lesion: grey pictures, or arrays."""

from pathlib import Path

import numpy as np
from PIL import Image

from shearsim.base import InputError, named
from shearsim.datasets.arrays import SUFFIXES, arrays_in, before_cells, pages, require_size

_PICTURES = ".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg"
_NUMERIC = "I", "I;16", "I;16B", "F", "L"
# A grey JPEG's channels differ by this much.
_TINT = 8
# A caliper or a label in colour covers less of a grey picture than this.
_MARKED = 0.02


def read_frames(name: str, paths: list[Path]) -> np.ndarray:
    """(frame, axial, lateral), or for hmi (frame, frequency, axial, lateral)."""
    found = []
    for path in paths:
        with named(f"{name} {path}: "):
            images = _images(name, path)
            if images.ndim > (most := 3 + (name == "hmi")):
                raise InputError(f"its shape is {images.shape}, which has too many axes")
            # In a file for each frequency, a third axis is the frames'.
            if len(paths) > 1 and images.ndim == 3:
                images = images[:, None]
            found.append(images.reshape((1,) * (most - images.ndim) + images.shape))
            if found[-1].shape != found[0].shape:
                raise InputError(f"its shape is {images.shape}, which is not that of {paths[0]}")
    return np.concatenate(found, axis=1) if len(found) > 1 else found[0]


def is_scaled(path: Path) -> bool:
    """Whether its values have been fitted to a picture's grey levels."""
    return path.suffix.lower() in _PICTURES and next(pages(path)).mode != "F"


def _images(name: str, path: Path) -> np.ndarray:
    """(..., axial, lateral)."""
    if not path.is_file():
        raise InputError("there is no such file")
    if path.suffix.lower() in SUFFIXES:
        return _array(name, path)
    if path.suffix.lower() not in _PICTURES:
        raise InputError(f"its name must end in {', '.join((*_PICTURES, *SUFFIXES))}")
    found: list[np.ndarray] = []
    for page in pages(path):
        require_size((len(found) + 1, *page.size))
        found.append(_grey(page))
        if found[-1].shape != found[0].shape:
            raise InputError("its pages are of unlike sizes")
    return np.stack(found) if len(found) > 1 else found[0]


def _grey(picture: Image.Image) -> np.ndarray:
    """Transparent pixels, and a few marks in colour, are missing."""
    if picture.mode in _NUMERIC:
        return np.asarray(picture, np.float32)
    *colours, alpha = np.moveaxis(np.asarray(picture.convert("RGBA"), np.float32), 2, 0)
    if (coloured := np.ptp(colours, axis=0) > _TINT).mean() > _MARKED:
        raise InputError(
            "it is in colour, and a colour map cannot be undone; save it in grey, or as an array"
        )
    return np.where(coloured | (alpha < 128), np.nan, np.mean(colours, axis=0))


def _array(name: str, path: Path) -> np.ndarray:
    """The file's one image, or the one of this name. Its two longest axes are the image's."""
    arrays = {n: a for n, a in arrays_in(path).items() if sum(size > 4 for size in a.shape) > 1}
    spelt = {n: a for n, a in arrays.items() if n.lower().replace("_", "") == name.replace("_", "")}
    if len(arrays := spelt or before_cells(arrays)) != 1:
        raise InputError(f"it must hold one array of images, or one that is called {name}")
    values = next(iter(arrays.values())).read()
    shape = values.shape
    if values.ndim == 2 or min(shape[-2:]) > max(shape[:-2]):
        return values
    if min(shape[:2]) > max(shape[2:]):
        if values.ndim == 3 and shape[2] in (3, 4) and (name != "hmi" or values.dtype == np.uint8):
            if values.dtype != np.uint8:
                raise InputError(f"its shape is {shape}, as if in colour; save it in grey")
            return _grey(Image.fromarray(values))
        # As MATLAB's users order them: (axial, lateral, frequency, frame).
        return values.T.mT
    raise InputError(
        f"its shape is {shape}; the two longest axes must be (axial, lateral), and stand first or "
        "last. List a long sequence's frames in a table"
    )
