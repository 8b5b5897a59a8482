"""The numeric arrays in a user's file. Nothing in it is executed, and no other file is opened."""

import functools
import itertools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import scipy.io
from PIL import Image, ImageOps, ImageSequence

from shearsim.base import InputError
from shearsim.simulate.experiment import MAX_TRACKED_VALUES
from shearsim.simulate.push import MAX_PUSHES

SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")
USTB = ".uff"
MOVIE_SUFFIXES = (*SUFFIXES, USTB)
_DAMAGE = (OSError, ValueError, EOFError, IndexError, TypeError, zlib.error, zipfile.BadZipFile)


class Array(NamedTuple):
    """Its axes are in the order in which the program that saved it shows them."""

    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]
    mapped: bool = False
    """Whether loading it takes no memory."""

    def read(self) -> np.ndarray:
        if (values := self._loaded()).dtype.kind not in "biuf":
            hint = "; IQ data must have the a-MEM layout" * (values.dtype.kind in "cV")
            raise InputError(f"its values are {values.dtype}, and not real numbers{hint}")
        return values

    def read_finite(self) -> np.ndarray:
        if not (values := self.read()).size or not np.isfinite(values).all():
            raise InputError("it is empty, or holds NaN or infinity")
        return values

    def read_complex(self) -> np.ndarray:
        if (values := self._loaded()).dtype.names == ("real", "imag"):  # As MATLAB's v7.3 has it.
            values = values["real"] + np.complex64(1j) * values["imag"]
        if values.dtype.kind != "c":
            raise InputError(f"its values are {values.dtype}, and not complex numbers")
        return values.astype(np.complex64, copy=False)

    def _loaded(self) -> np.ndarray:
        if not self.mapped:
            require_size(self.shape)
        with readable():
            return np.asarray(self.load())


def require_size(shape: tuple[int, ...]) -> None:
    if (size := math.prod(shape)) > MAX_TRACKED_VALUES:
        raise InputError(f"an array has {size:,} values; the limit is {MAX_TRACKED_VALUES:,}")


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """In the order of their names, without the hidden ones."""
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in suffixes and p.name[0] != ".")


def arrays_in(path: Path) -> dict[str, Array]:
    """By name. The one array of a .npy file is named "", and a MATLAB cell as in "IQ{2}"."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError("there is no such file")
    if suffix not in SUFFIXES:
        raise InputError(f"its name must end in {', '.join(SUFFIXES)}")
    with readable():
        if suffix == ".npy":
            values = np.lib.format.open_memmap(path, "r")
            return {"": Array(values.shape, lambda: values, mapped=True)}
        if suffix == ".npz":
            return _zipped(path)
        if suffix == ".mat" and not h5py.is_hdf5(path):
            return _mat(path)
        return _hdf5(path)


def image_in(path: Path, name: str) -> np.ndarray:
    """A file's one 2D array, or the one of this name."""
    images = {n: a for n, a in arrays_in(path).items() if sum(s > 1 for s in a.shape) == 2}
    images = {n: a for n, a in images.items() if n.lower() == name} or before_cells(images)
    if len(images) != 1:
        raise InputError(f"it must hold one image (axial, lateral), or one that is called {name}")
    return next(iter(images.values())).read().squeeze()


def before_cells(arrays: dict[str, Array]) -> dict[str, Array]:
    """A MATLAB cell's arrays count only if there is no other."""
    return {name: array for name, array in arrays.items() if not name.endswith("}")} or arrays


def picture(path: Path) -> Image.Image:
    first, *rest = itertools.islice(pages(path), 2)
    if rest and path.suffix.lower() in (".tif", ".tiff") and rest[0].size == first.size:
        raise InputError("it has several pages; give one")
    return first


def pages(path: Path) -> Iterator[Image.Image]:
    """Each the way up that a viewer shows it."""
    with (
        readable(SyntaxError, Image.DecompressionBombError),
        Image.open(path, formats=["PNG", "TIFF", "BMP", "JPEG", "GIF"]) as file,
    ):
        yield from map(ImageOps.exif_transpose, ImageSequence.Iterator(file))


@contextmanager
def readable(*further: type[Exception]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, *further, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"it cannot be read: {error}") from None


def is_own(array: h5py.Dataset) -> bool:
    """Whether its values lie in its own file."""
    return not (array.external or array.is_virtual)


def _mat(path: Path) -> dict[str, Array]:
    """It is read whole: SciPy cannot list a file with MATLAB's objects. Its arrays end at 2 GB."""
    found = scipy.io.loadmat(path)
    for name, cells in list(found.items()):
        if type(cells) is np.ndarray and cells.dtype.kind == "O":
            found |= {f"{name}{{{n}}}": cell for n, cell in enumerate(cells.ravel("F"), 1)}
    return {
        name: Array(values.shape, functools.partial(np.asarray, values))
        for name, values in found.items()
        if type(values) is np.ndarray and values.dtype.kind in "biufc" and name[0] != "_"
    }


def _zipped(path: Path) -> dict[str, Array]:
    def load(name: str) -> np.ndarray:
        with np.load(path) as file:
            return file[name]

    found = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                np.lib.format.read_magic(member)
                shape = np.lib.format.read_array_header_1_0(member)[0]
            found[name.removesuffix(".npy")] = Array(shape, functools.partial(load, name))
    return found


def _hdf5(path: Path) -> dict[str, Array]:
    """MATLAB's v7.3 files hold each array with its axes reversed."""

    def load(name: str, order: int) -> np.ndarray:
        with h5py.File(path) as file:
            return np.transpose(file[name][()], range(file[name].ndim)[::order])

    def add(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and is_own(node) and node.shape is not None:
            order = -1 if "MATLAB_class" in node.attrs or path.suffix.lower() == ".mat" else 1
            found[name] = Array(node.shape[::order], functools.partial(load, node.name, order))

    def visit(name: str, node: Any) -> None:
        if name.startswith("#"):
            return
        add(name, node)
        if name in found and h5py.check_ref_dtype(node.dtype) and node.size <= MAX_PUSHES:
            del found[name]
            for number, cell in enumerate(np.ravel(node[()]), 1):
                add(f"{name}{{{number}}}", file[cell] if cell else None)

    found: dict[str, Array] = {}
    with h5py.File(path) as file:
        file.visititems(visit)
    return found
