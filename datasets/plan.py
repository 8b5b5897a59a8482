"""From a request to a store that is ready for workers. Refusals come here, before any work."""

import contextlib
import functools
import os
import re
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from shearsim.base import InputError, StoreError, named
from shearsim.datasets.metadata import metadata_files, outdated, write_metadata
from shearsim.datasets.recipe import MAX_SAMPLES, Recipe, RecipeLike, load_recipe
from shearsim.datasets.sampling import Columns, draw, row_at
from shearsim.datasets.scenes import corners, scene
from shearsim.datasets.shards import read_record
from shearsim.datasets.store import (
    FORMAT_VERSION,
    IMPORTED,
    LOCK,
    Folder,
    Location,
    Store,
    columns_checksum,
    digest,
)
from shearsim.datasets.table import read_phantoms
from shearsim.files import locked
from shearsim.simulate.limits import check_solvable

_LIBRARIES = ("shearsim", "fenics-dolfinx", "numba", "numpy", "scipy", "zarr", "numcodecs")


class Plan:
    """A checked request. Nothing is written until `create`."""

    def __init__(
        self,
        recipe: RecipeLike,
        location: Location,
        count: int | None = None,
        seed: int = 0,
        phantoms: Location | None = None,
    ) -> None:
        self.recipe, self.seed = load_recipe(recipe), int(seed)
        if not 0 <= self.seed < 2**53:
            raise InputError(f"seed: {seed} is outside 0..2^53")
        self.folder = Folder(os.fspath(location))
        self.path = self.folder.path
        self._table, self._source = None, "drawn"
        if phantoms is None:
            self.count = self.recipe.count if count is None else int(count)
        else:
            self._table, own_splits = read_phantoms(Path(phantoms), self.recipe, self.seed)
            self._source = "table with splits" if own_splits else "table"
            rows = len(self._table["split"])
            self.count = rows if count is None else int(count)
            if self.count > rows:
                raise InputError(f"count: {count} is more than the {rows} rows of {phantoms}")
        if not 1 <= self.count <= MAX_SAMPLES:
            raise InputError(f"count: {self.count} is outside 1..{MAX_SAMPLES:,}")
        self._check_extremes()

    def _check_extremes(self) -> None:
        if (table := self._table) is None:
            for corner in corners(self.recipe):
                check_solvable(*corner)
            return
        corners(self.recipe.replace(phantom={"diameter_mm": 0}))
        inside, outside = table["inclusion_kpa"], table["background_kpa"]
        for cost in (1 / outside, outside, table["diameter_mm"] ** 2 / inside):
            index = int(np.argmax(cost[: self.count]))
            with named(after=f" (phantom {index + 1} of the table)"):
                check_solvable(*scene(self.recipe, row_at(table, index), self.seed, index))

    def create(self) -> Store:
        """Make the store, or extend or mend it. Any number of processes may do so at once."""
        # The files are made outside the lock, for which a thousand ranks may be queueing.
        group, store = self.folder.read("zarr.json"), self.store()
        files = metadata_files(store)
        if outdated(self.folder, files):
            with locked(self.path / LOCK):
                if self.folder.read("zarr.json") not in (group, files["zarr.json"]):
                    store = self.store()
                    files = metadata_files(store)
                write_metadata(self.folder, files)
        return store

    def store(self) -> Store:
        """The store as `create` would leave it. Raises `StoreError` if the place is taken."""
        old = self.folder.attributes()
        count = max(self.count, old["count"] if old else 0)
        columns = self._columns(count)
        attrs = new_attributes(self.recipe, self.seed, columns, self._source)
        if old is None:
            store = Store(self.folder, attrs, self.recipe, columns)
            _check_vacant(store)
            return store
        self._check_same(old, columns)
        if count > old["count"]:  # The card and the statistics are those of the smaller store.
            old = {key: value for key, value in old.items() if key not in ("card", "statistics")}
            old |= {key: attrs[key] for key in ("count", "phantoms")}
        return Store(self.folder, old, self.recipe, columns)

    def _columns(self, count: int) -> Columns:
        if self._table is None:
            return draw(self.recipe, self.seed, count)
        return {name: values[:count] for name, values in self._table.items()}

    def _check_same(self, old: dict[str, Any], columns: Columns) -> None:
        theirs = Recipe(**old["recipe"], count=self.recipe.count)
        changed = [
            one.replace(", not ", " there, not ", 1) for one in self.recipe.differences(theirs)
        ]
        if old["phantoms"]["source"] == IMPORTED:
            fault = "by import"
        elif changed:
            fault = f"from another recipe ({'; '.join(changed):.300})"
        elif old["seed"] != self.seed:
            fault = f"with seed {old['seed']}, not {self.seed}"
        elif old["phantoms"] != {
            "source": self._source,
            "checksum": columns_checksum(columns, old["count"]),
        }:
            fault = f"from other phantoms ({old['count']}, {old['phantoms']['source']})"
        else:
            return
        raise StoreError(f"{self.folder.url} was made {fault}. It is untouched; use another path")


def new_attributes(recipe: Recipe, seed: int, columns: Columns, source: str) -> dict[str, Any]:
    fields, count = recipe.model_dump(mode="json", exclude={"count"}), len(columns["split"])
    return {
        "format_version": FORMAT_VERSION,
        "shearsim_id": digest([fields, seed]),
        "recipe": fields,
        "seed": seed,
        "count": count,
        "phantoms": {"source": source, "checksum": columns_checksum(columns, count)},
        "versions": _versions(),
    }


def _check_vacant(store: Store) -> None:
    """Accept a folder with no files, or one whose making was cut short, or that lost its group."""
    root = store.folder.path
    holds_files = root.is_file() or any(names for _, _, names in os.walk(root))
    if not holds_files:
        return
    # The lock is a store's first file, and it is looked for last: it may only just have appeared.
    if not (root / LOCK).exists():
        raise StoreError(f"{store.folder.url} is not empty, and is not a shearsim store")
    for path in root.glob("*/record.*[0-9]"):
        for index, entry in read_record(store, int(path.suffix[1:])).done.items():
            if index >= store.count or entry["key"] != store.sample_key(index):
                raise StoreError(
                    f"{store.folder.url} has a damaged zarr.json; only the recipe, seed and count "
                    "that made it can mend it"
                )


@functools.cache
def _versions() -> dict[str, str]:
    found = {}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    # conda's gmsh has no package metadata, and importing it needs OpenGL.
    if (spec := find_spec("gmsh")) and spec.origin:
        stated = re.search(r'GMSH_API_VERSION = "(.+)"', Path(spec.origin).read_text())
        found["gmsh"] = stated[1] if stated else "unknown"
    return found
