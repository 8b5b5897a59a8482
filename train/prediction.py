"""From a store or a user's files to maps."""

import itertools
import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from zarr.errors import ZarrUserWarning

from shearsim.base import InputError, StoreError, named
from shearsim.datasets.acquisition import Acquisition, load_acquisition
from shearsim.datasets.arrays import SUFFIXES
from shearsim.datasets.labels import UNKNOWN
from shearsim.datasets.progress import progress_bar
from shearsim.datasets.reader import labelled
from shearsim.datasets.recipe import Recipe, load_recipe
from shearsim.datasets.recordings import Recording, from_files, from_store
from shearsim.datasets.resampling import on_grid, own_recipe, placed
from shearsim.datasets.splits import split_code
from shearsim.datasets.store import Folder, Location
from shearsim.files import occupied, staged
from shearsim.train.data import open_complete
from shearsim.train.grid import Grid
from shearsim.train.matching import require_known
from shearsim.train.methods import Method, MethodLike
from shearsim.train.scores import label
from shearsim.train.validity import checked

_MARK = "shearsim_prediction"
_OWN_FILES = {"zarr.json", "modulus", "mask", "valid", "reason", "sample", "axial", "map_lateral"}
_BLOCK = 256
# Nearer than this, the motion is the push's own, and has no speed to measure.
_NEAREST_MM = 2.0
_OTHER_WAYS = (
    "; try --model realistic, compact or time-of-flight, or train a model on this acquisition"
)

type Maps = tuple[int, np.ndarray, np.ndarray, str]


def predict(
    source: Location | Sequence[Location],
    output: Location | None = None,
    *,
    model: MethodLike = None,
    acquisition: Location | None = None,
    split: str | None = None,
    device: str = "auto",
    progress: bool = True,
    **keys: Any,
) -> xr.Dataset:
    """`modulus`, `mask`, `valid` and `reason` for a store, a file, or a file for each push.

    `model` is a run, "time-of-flight" or "lpvi"; by default, the shipped model. Keywords, or the
    TOML file `acquisition`, give what a file does not say. A sample that is not valid has a
    modulus of NaN and a mask of 255. With `output`, the maps are streamed to that Zarr store.
    """
    target = None if output is None else _vacant(output)
    method, known = Method.open(model, device), load_acquisition(acquisition, **keys)
    like = method.run.recipe if method.run else load_recipe("paper")
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    samples, recordings, own = _recordings(sources, known, like, split)
    first = next(recordings)
    with named(f"{sources[0]}: ", _OTHER_WAYS * bool(method.run)):
        recipe = _recipe(first, method, own)
        # Every sample of a source has the same geometry, so the first one's refusal is for all.
        movies = on_grid(first, recipe, strict=bool(method.run))
    rest = (on_grid(recording, recipe, strict=False) for recording in recordings)
    numbered = zip(
        itertools.count() if samples is None else samples.tolist(),
        itertools.chain([movies], rest),
        strict=False,
    )
    x_mm = np.round(recipe.map_lateral_mm - recipe.push.x_mm + first.push_x_mm[0], 9)
    axes = {"axial": recipe.tracking.axial_mm, "map_lateral": x_mm}
    with progress_bar(
        1 if samples is None else len(samples), progress and samples is not None
    ) as advance:
        maps = (_maps(*pair, method, recipe, advance) for pair in numbered)
        blocks = (_dataset(block, axes, method) for block in itertools.batched(maps, _BLOCK))
        return xr.concat(list(blocks), "sample") if target is None else _written(blocks, target)


def summary(maps: xr.Dataset) -> str:
    reasons = maps.reason.values.tolist()
    lines = [f"{reasons.count('')} of {len(reasons)} samples have a map."]
    for reason, count in Counter(filter(None, reasons)).most_common(5):
        sample = maps["sample"].values[reasons.index(reason)]
        lines.append(f"Sample {sample}{f' and {count - 1} more' * (count > 1)}, invalid: {reason}")
    return "\n".join(lines)


def _recordings(
    sources: list[Location], known: Acquisition, like: Recipe, split: str | None
) -> tuple[np.ndarray | None, Iterator[Recording], Recipe]:
    """A store's sample numbers, recordings and recipe. For files, the first is None."""
    if not sources:
        raise InputError("there is no input")
    first = os.fspath(sources[0])
    if len(sources) > 1 or Path(first).is_file() or first.lower().endswith(SUFFIXES):
        if split is not None:
            raise InputError("split: only a store has splits")
        return None, from_files(list(map(Path, sources)), known, like), like
    (store,) = open_complete(first)
    if given := known.model_dump(exclude_none=True):
        raise InputError(f"{', '.join(given)}: a store knows its own acquisition")
    codes = store.columns["split"]
    samples = np.flatnonzero(codes == (codes if split is None else split_code(split)))
    if not len(samples):
        raise StoreError(f"the {split} split of {first} is empty")
    return samples, from_store(store, samples, like), store.recipe


def _recipe(recording: Recording, method: Method, declared: Recipe) -> Recipe:
    """The grid that the method works on. A file's `declared` recipe is the model's own."""
    known, z = recording.acquisition, recording.axial_mm
    if not (run := method.run):
        if len(declared.push.comb_mm) > 1:
            raise InputError(
                "push.comb_mm: a comb's waves cross, and cannot be timed; train a model"
            )
        return own_recipe(
            recording, declared.replace(tracking={"quantity": "displacement"}), _NEAREST_MM
        )
    if known.push_duration_ms:
        declared = declared.replace(push={"duration_ms": known.push_duration_ms})
    trained = [Recipe(**store["recipe"]) for store in run.lineage if "recipe" in store]
    require_known(declared, trained)
    if not trained and len(z) == run.grid.axial_pixels:
        # A run of format 1 does not know its focus, so any window of its size will do.
        recording = recording._replace(acquisition=known.replace(focus_mm=z.mean()))
    return placed(recording, run.recipe)


def _maps(sample: int, movies: np.ndarray, method: Method, recipe: Recipe, advance: Any) -> Maps:
    estimate = method.estimate(movies, recipe)
    modulus, mask, fault = checked(estimate, movies, Grid.of(recipe), method.valid)
    advance(1)
    unknown = fault or estimate.mask is None
    return sample, modulus, np.where(bool(unknown), UNKNOWN, mask).astype(np.uint8), fault


def _dataset(block: tuple[Maps, ...], axes: dict[str, np.ndarray], method: Method) -> xr.Dataset:
    samples, moduli, masks, faults = zip(*block, strict=True)
    maps = xr.Dataset(
        labelled({"modulus": np.stack(moduli), "mask": np.stack(masks)}),
        labelled(axes | {"sample": np.array(samples)}),
        {_MARK: 1, "method": label(method.name)},
    )
    about = {"units": "1", "description": "Whether the sample has a map"}
    maps["valid"] = "sample", np.array([not fault for fault in faults]), about
    maps["reason"] = "sample", np.array(faults, object), about | {"description": "Why it has none"}
    return maps


def _vacant(output: Location) -> Path:
    """Only an earlier prediction is replaced."""
    folder = Folder(os.fspath(output))
    if occupied(folder.path):
        try:
            json.loads(folder.read("zarr.json"))["attributes"][_MARK]
        except (ValueError, KeyError, TypeError):
            raise StoreError(
                f"{output} is not empty, and is no prediction. It is untouched"
            ) from None
        if others := sorted(set(os.listdir(folder.path)) - _OWN_FILES):
            raise StoreError(f"{output} also holds {others[0]}. It is untouched")
    return folder.path


def _written(blocks: Iterator[xr.Dataset], target: Path) -> xr.Dataset:
    with staged(target) as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata", ZarrUserWarning)
        first = next(blocks)
        chunks = {"chunks": (min(_BLOCK, first.sizes["sample"]), *first.modulus.shape[1:])}
        fill = {"fill_value": UNKNOWN, "_FillValue": UNKNOWN}
        first.to_zarr(folder, encoding={"modulus": chunks, "mask": chunks | fill}, zarr_format=3)
        for block in blocks:
            block.to_zarr(folder, append_dim="sample")
    return xr.open_zarr(target, chunks=None, mask_and_scale=False)
