"""Making a store from users' own movies, and the recipe that simulates their acquisition."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from shearsim.base import InputError, StoreError, named
from shearsim.datasets import labels
from shearsim.datasets.acquisition import Acquisition
from shearsim.datasets.card import finish
from shearsim.datasets.kinds import Arrays
from shearsim.datasets.metadata import metadata_files, write_metadata
from shearsim.datasets.plan import new_attributes
from shearsim.datasets.progress import progress_bar
from shearsim.datasets.ranges import PARAMETERS, Vary
from shearsim.datasets.recipe import MAX_SAMPLES, Recipe
from shearsim.datasets.recordings import Recording, from_files
from shearsim.datasets.resampling import blank_ms, on_grid, own_recipe, placed
from shearsim.datasets.scans import Scan, code_of, read_scans, splits_by_group
from shearsim.datasets.shards import Encoded, write_shard
from shearsim.datasets.shear_waves import Movies
from shearsim.datasets.store import IMPORTED, Folder, Location, Store, digest
from shearsim.files import occupied, staged, write_atomically
from shearsim.simulate.scanner import Scanner

# The movies have their own noise, so training adds next to none.
_AS_RECORDED = {
    "noise": {"snr_db": 100, "model": "white"},
    "scanner": Scanner(),
    "split": {"by": "index"},
    "tracking": {"components": "axial"},
}


def import_movies(
    source: Path,
    location: Location,
    like: Recipe,
    acquisition: Acquisition,
    own_grid: bool = False,
    progress: bool = True,
) -> Path:
    """Write a new store on `like`'s grid, or on the first movie's own. Returns the recipe's path.

    Nothing appears unless every scan can be used.
    """
    scans, target = read_scans(source), vacant(location)
    with staged(target) as folder, progress_bar(len(scans), progress, "scans") as advance:
        # A sample's bytes are tied to the store's id, which is known only after the last one.
        spool = _Spool(folder.parent, like, own_grid)
        for scan in scans:
            with named(after=scan.where):
                for recording in from_files(scan.files, acquisition, like):
                    spool.add(scan, recording)
            advance(1)
        text = _toml(_simulating(spool.recipe, columns := spool.columns()))
        path = target.with_suffix(".recipe.toml")
        if path.exists() and path.read_text() != text:
            raise StoreError(f"{path} holds another recipe. It is untouched; move it away")
        spool.write(Folder(str(folder)), columns)
        write_atomically(path, text.encode())
    return path


class _Spool:
    def __init__(self, folder: Path, like: Recipe, own_grid: bool) -> None:
        self.folder, self.recipe, self.own_grid = folder, like, own_grid
        self.rows: list[tuple[Scan, list[float], int, int]] = []
        self.lost_ms: list[float] = []

    def add(self, scan: Scan, recording: Recording) -> None:
        if len(self.rows) == MAX_SAMPLES:
            raise InputError(f"there are more than the limit of {MAX_SAMPLES:,} samples")
        with named(f"{scan.files[0]}: "):
            recording.acquisition.require("unit", *["focus_mm"] * self.own_grid)
            if not self.rows and self.own_grid:
                self.recipe = own_recipe(recording, self.recipe)
            with named(after="; --own-grid keeps the first scan's grid" * (not self.own_grid)):
                self.recipe = placed(recording, self.recipe)
                movies = on_grid(
                    recording, self.recipe, strict=not self.own_grid or bool(self.rows)
                )
        images = scan.labels.images(recording, self.recipe)
        np.savez(self.folder / str(len(self.rows)), movies=movies, **images)  # type: ignore[arg-type]
        codes = code_of(np.ascontiguousarray(movies)), code_of(images["modulus"])
        self.lost_ms.append(blank_ms(recording, self.recipe))
        self.rows.append((scan, labels.parameters(images, self.recipe), *codes))

    def columns(self) -> dict[str, np.ndarray]:
        scans, parameters, movies, _ = map(list, zip(*self.rows, strict=True))
        groups, firsts = [], dict[str, int]()
        for scan, movie in zip(scans, movies, strict=True):
            # Movies that share one row's labels are of one phantom.
            own = movie if scan.labels == labels.Labels() else firsts.setdefault(scan.where, movie)
            groups.append(code_of(scan.group.encode()) if scan.group else own)
        columns = dict(zip(PARAMETERS, np.array(parameters, float).T, strict=True))
        if self.recipe.vary.lost_ms:
            columns["lost_ms"] = np.array(self.lost_ms)
        return columns | {
            "split": splits_by_group(scans, groups, movies),
            "group": np.array(groups),
        }

    def write(self, folder: Folder, columns: dict[str, np.ndarray]) -> None:
        # Its only parameters and labels are those that the scans have.
        usual = {"phantom": Recipe().phantom, "vary": Vary(lost_ms=self.recipe.vary.lost_ms)}
        recipe = self.recipe.replace(**usual, **_AS_RECORDED)
        write_imported(folder, recipe, columns, [row[2:] for row in self.rows], self._take)

    def _take(self, index: int) -> Arrays:
        fields = unspooled(self.folder, index)
        movies = fields.pop("movies")
        return fields | dict.fromkeys(Movies.of(self.recipe)[:2], movies)


def unspooled(folder: Path, index: int) -> Arrays:
    with np.load(path := folder / f"{index}.npz") as file:
        fields: Arrays = dict(file)
    path.unlink()
    return fields


def write_imported(
    folder: Folder, recipe: Recipe, columns: Arrays, codes: list[Any], take: Callable[[int], Arrays]
) -> None:
    """`codes` stand for the samples' contents, and `take` gives each one's arrays."""
    attrs = new_attributes(recipe, 0, columns, IMPORTED)
    attrs["shearsim_id"] = digest([attrs["shearsim_id"], codes])
    store = Store(folder, attrs, recipe, columns)
    write_metadata(folder, metadata_files(store))
    for shard in store.shards:
        write_shard(store, shard, {i: Encoded.of(take(i)) for i in store.samples(shard)})
    finish(folder)


def vacant(location: Location) -> Path:
    if occupied(target := Folder(os.fspath(location)).path):
        raise StoreError(f"{location} is not empty. It is untouched; import into a new folder")
    return target


def _simulating(recipe: Recipe, columns: dict[str, np.ndarray]) -> Recipe:
    """With distant walls, inclusions that fit the window, and ranges that hold the labels."""
    usual, window = Recipe(), recipe.window
    widest = min(
        window.right - window.left, window.bottom - window.top, usual.phantom.diameter_mm[1]
    )
    ranges = {"diameter_mm": (round(widest / 4, 3), round(widest - 5e-4, 3))}
    for name in "inclusion_kpa", "background_kpa":
        ends = np.append(columns[name], getattr(usual.phantom, name))
        ranges[name] = round(float(np.nanmin(ends)), 2), round(float(np.nanmax(ends)), 2)
    parts = {name: getattr(usual, name).model_dump() for name in ("phantom", "noise", "split")}
    return recipe.replace(**parts, domain={"margin_mm": 300}).replace(phantom=ranges)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_value(v)}" for k, v in value.items()) + "}"
    return f"[{', '.join(map(_value, value))}]" if isinstance(value, list) else json.dumps(value)


def _toml(recipe: Recipe) -> str:
    lines = [
        "# The imported scans' grid and pushes, with distant walls.",
        "# Scans do not show the push's widths or force, or the noise: set those that you know.",
    ]
    for name, table in recipe.model_dump(mode="json", exclude={"count"}, exclude_none=True).items():
        lines += [
            "",
            f"[{name}]",
            *(f"{key} = {_value(value)}" for key, value in table.items()),
        ]
    return "\n".join(lines) + "\n"
