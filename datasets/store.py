"""An existing store: what it was made from, and its raw bytes. It may lie at any fsspec URL."""

import functools
import hashlib
import itertools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
import google_crc32c
import numpy as np

from shearsim.base import InputError, StoreError
from shearsim.datasets.codecs import SHARD_SAMPLES
from shearsim.datasets.kinds import kind_of
from shearsim.datasets.ranges import PARAMETERS
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.sampling import Columns, row_at
from shearsim.datasets.scenes import Sample, Scene
from shearsim.datasets.shear_waves import Movies
from shearsim.datasets.specs import IMPORTED_IMAGES, SPECS, Spec, spec_of

FORMAT_VERSION = 1
IMPORTED = "imported"
_ATTRIBUTES = (
    "shearsim_id",
    "recipe",
    "seed",
    "count",
    "phantoms",
    "versions",
    "statistics",
    "card",
)
# Files of our own lie in an array's folder, where Zarr readers ignore them.
LOCK = "sample/shearsim.lock"

type Location = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Folder:
    """A local or remote folder."""

    url: str
    options: dict[str, Any] | None = None
    fs: Any = field(init=False, repr=False)
    root: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if "://" not in self.url:
            # Taken literally, as fsspec gives a meaning to "::".
            fs, root = fsspec.filesystem("file"), os.path.abspath(os.path.expanduser(self.url))
        else:
            try:
                fs, root = fsspec.url_to_fs(self.url, **(self.options or {}))
            except (ImportError, ValueError) as error:
                raise InputError(f"{self.url}: {error}") from None
        object.__setattr__(self, "fs", fs)
        object.__setattr__(self, "root", root)

    @property
    def path(self) -> Path:
        """Where to write. Only a file system gives the atomic renames that writing relies on."""
        if "file" not in self.fs.protocol:
            raise InputError(f"{self.url}: stores are written to a folder; upload it afterwards")
        return Path(self.root)

    def read(self, key: str, start: int | None = None, stop: int | None = None) -> bytes:
        """Part of a file; nothing if it is absent."""
        try:
            return self.fs.cat_file(f"{self.root}/{key}", start=start, end=stop)
        except (FileNotFoundError, NotADirectoryError):
            return b""

    def zarr_store(self) -> Any:
        from zarr.storage import FsspecStore, LocalStore

        if "file" in self.fs.protocol:
            return LocalStore(self.root, read_only=True)
        return FsspecStore.from_url(self.url, self.options, read_only=True)

    def attributes(self) -> dict[str, Any] | None:
        """The group's attributes, if shearsim wrote them and they are whole."""
        try:
            attrs = json.loads(self.read("zarr.json"))["attributes"]
            version = attrs["format_version"]
            if version != FORMAT_VERSION and "shearsim_id" in attrs:
                raise StoreError(f"{self.url} has format version {version}; upgrade shearsim")
            return attrs if attrs["checksum"] == attributes_checksum(attrs) else None
        except (ValueError, KeyError, TypeError):
            return None


@dataclass(frozen=True, eq=False)
class Store:
    folder: Folder
    attrs: dict[str, Any]
    recipe: Recipe
    columns: Columns

    @classmethod
    def open(cls, location: Location, options: dict[str, Any] | None = None) -> "Store":
        import zarr

        folder = Folder(os.fspath(location), options)
        attrs = folder.attributes()
        if attrs is None:
            fault = "is not a shearsim store" if folder.fs.exists(folder.root) else "does not exist"
            if folder.fs.exists(f"{folder.root}/{LOCK}"):
                fault = "has a damaged or unfinished zarr.json; run generate again"
            raise StoreError(f"{folder.url} {fault}")
        recipe = Recipe(**attrs["recipe"])
        try:
            group = zarr.open_group(folder.zarr_store(), mode="r", zarr_format=3)
            names = (
                *recipe.parameters,
                "split",
                *["group"] * (attrs["phantoms"]["source"] == IMPORTED),
            )
            columns = {name: np.asarray(group[name]) for name in names}
            sound = columns_checksum(columns, attrs["count"]) == attrs["phantoms"]["checksum"]
        except (ValueError, KeyError, TypeError, IndexError):
            sound = False
        if not sound:
            raise StoreError(f"the parameters in {folder.url} are damaged; run generate again")
        return cls(folder, attrs, recipe, columns)

    @property
    def count(self) -> int:
        return self.attrs["count"]

    @property
    def seed(self) -> int:
        return self.attrs["seed"]

    @property
    def imported(self) -> bool:
        return self.attrs["phantoms"]["source"] == IMPORTED

    @property
    def images_alone(self) -> bool:
        """Whether it holds a user's images of lesions, whose axes only count the pixels."""
        return self.imported and bool(self.recipe.harmonic)

    @property
    def labelled(self) -> np.ndarray:
        """(sample,). Only an imported sample can lack its labels."""
        return np.isfinite(self.columns["background_kpa"]) | self.images_alone

    @functools.cached_property
    def fields(self) -> dict[str, tuple[int, ...]]:
        shapes = kind_of(self.recipe).field_shapes(self.recipe)
        if self.images_alone:
            return {name: shapes[name] for name in ("b_mode", "hmi", "mask")} | {"window_mm": (2,)}
        return shapes

    @property
    def movies(self) -> Movies:
        return Movies.of(self.recipe)

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        if self.images_alone:
            sizes = (zip(SPECS[n].dims[1:], shape, strict=True) for n, shape in self.fields.items())
            return {dim: np.arange(size) for dim, size in itertools.chain(*sizes)}
        return kind_of(self.recipe).coordinates(self.recipe)

    def spec(self, name: str) -> Spec:
        own = IMPORTED_IMAGES if self.images_alone else {}
        return own.get(name) or spec_of(name, self.recipe.noise.model)

    def require(self, kind: str, user: str) -> None:
        """Refuse a store of another kind."""
        if self.recipe.kind != kind:
            ours = kind_of(self.recipe)
            raise InputError(
                f"{user} needs a store of {kind.replace('_', ' ')}, and {self.folder.url} holds "
                f"{self.recipe.kind.replace('_', ' ')}; {ours.USE}"
            )

    def sample(self, index: int) -> Sample:
        return Sample(self.recipe, row_at(self.columns, index), self.seed, index)

    def scene(self, index: int) -> Scene:
        return self.sample(index).scene

    def lost(self, index: int) -> np.ndarray:
        """(time,), true for the frames that this sample lacks."""
        return self.recipe.tracking_of(row_at(self.columns, index)).lost

    @property
    def shards(self) -> range:
        return range(-(-self.count // SHARD_SAMPLES))

    def samples(self, shard: int) -> range:
        return range(SHARD_SAMPLES * shard, min(SHARD_SAMPLES * (shard + 1), self.count))

    def shard_key(self, name: str, shard: int) -> str:
        return f"{name}/c.{shard}" + ".0" * len(self.fields[name])

    def sample_key(self, index: int) -> int:
        """Ties a sample's bytes to this store, this index and this phantom."""
        values = np.array([index, *(self.columns[name][index] for name in PARAMETERS)], "<f8")
        return google_crc32c.value(self.attrs["shearsim_id"].encode() + values.tobytes())


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def attributes_checksum(attrs: dict[str, Any]) -> str:
    """Of our own attributes. Users may add others."""
    return digest([attrs.get(name) for name in _ATTRIBUTES])


def columns_checksum(columns: Columns, count: int) -> int:
    names = *PARAMETERS, "split", *sorted(set(columns) - {*PARAMETERS, "split"})
    rows = np.column_stack([columns[name][:count] for name in names])
    return google_crc32c.value(rows.astype("<f8").tobytes())
