"""From a store or a user's files to maps."""

import itertools
import json
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from zarr.errors import ZarrUserWarning

from shearsim.base import InputError, StoreError, named
from shearsim.datasets.acquisition import Acquisition, load_acquisition
from shearsim.datasets.arrays import MOVIE_SUFFIXES
from shearsim.datasets.labels import UNKNOWN
from shearsim.datasets.progress import open_complete, progress_bar
from shearsim.datasets.reader import labelled
from shearsim.datasets.recipe import Recipe, load_recipe
from shearsim.datasets.recordings import Recording, from_files, from_store
from shearsim.datasets.resampling import on_grid, own_recipe, placed
from shearsim.datasets.splits import split_code
from shearsim.datasets.store import Folder, Location
from shearsim.files import occupied, staged
from shearsim.train import far_pushes
from shearsim.train.clear_parts import clear_part, thinned
from shearsim.train.grid import Grid
from shearsim.train.matching import require_known
from shearsim.train.methods import Method, MethodLike
from shearsim.train.scores import label
from shearsim.train.validity import checked

_MARK = "shearsim_prediction"
_OWN_FILES = {"zarr.json", "modulus", "mask", "valid", "reason", "sample", "axial", "map_lateral"}
_BLOCK = 256
_OTHER_WAYS = "; try --model {}time-of-flight, or train a model on this acquisition"

type Images = tuple[np.ndarray, np.ndarray, str]
"""A sample's modulus, its mask, and why it has none."""
type Maps = tuple[int, np.ndarray, np.ndarray, str]
type Mapping = tuple[dict[str, np.ndarray], Callable[[Recording], Images]]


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
    method.require_maps()
    like = method.run.recipe if method.run else load_recipe("paper")
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    samples, recordings, own = _recordings(sources, known, like, split)
    recordings = map(thinned, recordings) if method.name == "time_of_flight" else recordings
    first = next(recordings)
    shipped = "realistic, compact or " * (len(first.movies) == Recipe().push.count)
    with named(f"{sources[0]}: ", _OTHER_WAYS.format(shipped) * bool(method.run)):
        # Every sample of a source has the same geometry, so the first one's refusal is for all.
        if not method.run and samples is None and first.acquisition.frequency_mhz:
            first = clear_part(first)
        if not method.run and far_pushes.far_apart(first):
            axes, mapped = _between_pushes(first, method, own)
        else:
            axes, mapped = _on_one_grid(first, method, own)
        images = itertools.chain([mapped(first)], map(mapped, recordings))
    numbers = itertools.count() if samples is None else samples.tolist()
    with progress_bar(
        1 if samples is None else len(samples), progress and samples is not None
    ) as advance:

        def numbered(sample: int, one: Images) -> Maps:
            advance(1)
            return sample, *one

        maps = map(numbered, numbers, images)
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
    if len(sources) > 1 or Path(first).is_file() or first.lower().endswith(MOVIE_SUFFIXES):
        if split is not None:
            raise InputError("split: only a store has splits")
        return None, from_files(list(map(Path, sources)), known, like), like
    (store,) = open_complete(first)
    store.require("shear_waves", "predict")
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
            recording,
            declared.replace(tracking={"quantity": "displacement"}),
            far_pushes.NEAREST_MM,
        )
    if known.push_duration_ms:
        declared = declared.replace(push={"duration_ms": known.push_duration_ms})
    trained = [Recipe(**store["recipe"]) for store in run.lineage if "recipe" in store]
    require_known(declared, trained)
    if not trained and len(z) == run.grid.axial_pixels:
        # A run of format 1 does not know its focus, so any window of its size will do.
        recording = recording._replace(acquisition=known.replace(focus_mm=z.mean()))
    return placed(recording, run.recipe)


def _on_one_grid(first: Recording, method: Method, declared: Recipe) -> Mapping:
    """The maps' axes, and what maps a recording that is like the first."""
    recipe = _recipe(first, method, declared)

    def mapped(recording: Recording) -> Images:
        movies = on_grid(recording, recipe, strict=bool(method.run) and recording is first)
        estimate = method.estimate(movies, recipe)
        modulus, mask, fault = checked(estimate, movies, Grid.of(recipe), method.valid)
        unknown = fault or estimate.mask is None
        return modulus, np.where(bool(unknown), UNKNOWN, mask).astype(np.uint8), fault

    x_mm = np.round(recipe.map_lateral_mm - recipe.push.x_mm + first.push_x_mm[0], 9)
    return {"axial": recipe.tracking.axial_mm, "map_lateral": x_mm}, mapped


def _between_pushes(first: Recording, method: Method, declared: Recipe) -> Mapping:
    """Likewise, with each side of each push on a grid of its own."""
    x_mm = far_pushes.between(first)
    grids = [_on_one_grid(side, method, declared) for side in far_pushes.sides(first)]

    def mapped(recording: Recording) -> Images:
        parts, faults = [], []
        for (axes, of_side), side in zip(grids, far_pushes.sides(recording), strict=True):
            modulus, _, fault = of_side(side)
            parts.append((modulus, axes["map_lateral"], side.push_x_mm[0]))
            faults += [f"beside the push at {side.push_x_mm[0]:g} mm, {fault}"] * bool(fault)
        modulus = far_pushes.blended(x_mm, parts)
        return modulus, np.full(modulus.shape, UNKNOWN, np.uint8), next(iter(faults), "")

    return grids[0][0] | {"map_lateral": x_mm}, mapped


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
