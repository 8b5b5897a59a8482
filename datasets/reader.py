"""Reading a store lazily, with an error in place of any sample that is not done."""

import copy
import uuid
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from shearsim.base import InputError
from shearsim.datasets import codecs
from shearsim.datasets.noise import Noise, with_noise
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.shards import read_chunk
from shearsim.datasets.specs import SPECS
from shearsim.datasets.splits import split_code
from shearsim.datasets.store import Location, Store


def open_store(
    store: Location,
    *,
    split: str | None = None,
    snr_db: float | None = None,
    noise_draw: int = 0,
    chunks: int | None = 1,
    storage_options: dict[str, Any] | None = None,
) -> xr.Dataset:
    """Open a store from a path or an fsspec URL. Reading an unfinished sample raises `StoreError`.

    `split` is "train", "validation" or "test"; the `sample` coordinate keeps the store's indices.
    `snr_db` makes the noisy movies at another level. Each `noise_draw`, such as an epoch's
    number, gives them independent noise; 0 is the stored draw. Tracked movies have only that one,
    and `snr_db` adds white noise to them.
    `chunks` is the number of samples in a Dask chunk. None reads on demand without Dask, which is
    faster for single samples.
    """
    opened = Store.open(store, storage_options)
    if noise_draw < 0:
        raise InputError(f"noise_draw: {noise_draw} is negative")
    if chunks is not None and chunks < 1:
        raise InputError(f"chunks: {chunks} is not positive")
    if snr_db is not None or noise_draw:
        opened.require("shear_waves", "snr_db or noise_draw")
    level = opened.recipe.noise.level if snr_db is None else Noise(snr_db=snr_db).snr_db
    if level == "tracked" and noise_draw:
        raise InputError("noise_draw: tracked movies have one draw; give snr_db to add white noise")
    codes = opened.columns["split"]
    samples = (
        np.arange(opened.count) if split is None else np.flatnonzero(codes == split_code(split))
    )
    columns = {name: values[samples] for name, values in opened.columns.items()}
    axes = opened.coordinates | {"sample": samples}
    data = xr.Dataset(labelled(columns), labelled(axes), copy.deepcopy(opened.attrs))
    for name in axes:
        data[name].attrs = opened.spec(name).attrs
    for name in opened.fields:
        array, spec = _Field(opened, name, samples, (level, noise_draw)), opened.spec(name)
        field = xr.Variable(spec.dims, indexing.LazilyIndexedArray(array), spec.attrs)
        data[name] = field.chunk({"sample": chunks}, name=uuid.uuid4().hex) if chunks else field
    if opened.movies.noisy not in data or level == "tracked":
        return data
    data[opened.movies.noisy].attrs["snr_db"] = level
    if level != opened.recipe.noise.level and (statistics := data.attrs.get("statistics")):
        mean, std = (statistics[least_noisy(opened)][name] for name in ("mean", "std"))
        variance = std**2 + (std**2 + mean**2) * 10 ** (-level / 10)
        statistics[opened.movies.noisy] = {"mean": mean, "std": variance**0.5}
    return data


def labelled(arrays: dict[str, np.ndarray]) -> dict[str, xr.Variable]:
    """With their dimensions and units. An array of one sample has no `sample` dimension."""
    return {
        name: xr.Variable(SPECS[name].dims[-values.ndim :], values, SPECS[name].attrs)
        for name, values in arrays.items()
    }


def open_sample(store: Location, index: int) -> tuple[xr.Dataset, Recipe]:
    """One sample, not yet read, and the recipe that made it."""
    data = open_store(store, chunks=None)
    if not 0 <= index < data.sizes["sample"]:
        raise InputError(f"sample: {index} is outside 0..{data.sizes['sample'] - 1}")
    return data.isel(sample=index), Recipe(**data.attrs["recipe"])


def read_field(store: Store, name: str, index: int) -> np.ndarray:
    return decoded(store, name, read_chunk(store, name, index))


def least_noisy(store: Store) -> str:
    """The array to which white noise is added."""
    return store.movies.noisy if store.recipe.noise.tracked else store.movies.clean


def read_noisy(store: Store, index: int, level: Any, draw: int) -> np.ndarray:
    """The stored noisy movies if they are the ones asked for, or else newly made ones."""
    if level == "tracked" or (level, draw) == (store.recipe.noise.level, 0):
        return read_field(store, store.movies.noisy, index)
    movies = read_field(store, least_noisy(store), index)
    return with_noise(movies, level, store.seed, index, draw, store.lost(index))


def decoded(store: Store, name: str, chunk: bytes) -> np.ndarray:
    return codecs.decode(chunk, np.empty(store.fields[name], SPECS[name].dtype))


class _Field(xr.backends.BackendArray):
    """One array at some samples. `noise` is the level and the draw of the noisy movies."""

    def __init__(
        self, store: Store, name: str, samples: np.ndarray, noise: tuple[Any, int]
    ) -> None:
        self.store, self.name, self.samples, self.noise = store, name, samples, noise
        self.shape = (len(samples), *store.fields[name])
        self.dtype = np.dtype(SPECS[name].dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        def cut(values: np.ndarray) -> np.ndarray:
            for axis in reversed(range(values.ndim)):
                values = values[(slice(None),) * axis + (key[1 + axis],)]
            return np.asarray(values)

        indices = self.samples[key[0]]
        if indices.ndim == 0:
            return cut(self._sample(int(indices)))
        shape = cut(np.broadcast_to(0, self.shape[1:])).shape
        out = np.empty((len(indices), *shape), self.dtype)
        for row, index in enumerate(indices.tolist()):
            out[row] = cut(self._sample(index))
        return out

    def _sample(self, index: int) -> np.ndarray:
        if self.name != self.store.movies.noisy:
            return read_field(self.store, self.name, index)
        return read_noisy(self.store, index, *self.noise)
