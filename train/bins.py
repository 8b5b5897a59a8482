"""What a run was trained on, so that a leak can be reported and other stiffnesses refused."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shearsim.datasets.reader import read_field
from shearsim.datasets.splits import Split
from shearsim.datasets.store import Store
from shearsim.imaging.wave_checks import Signs

# A few listed phantoms are far from the ends of the range that they stand for.
_LISTED_MARGIN = 1.25


def limits(store: Store, samples: np.ndarray) -> dict[str, Any]:
    """The keys of `Valid`. Ranges are a recipe's own, or a little wider than listed samples'."""
    ranges: dict[str, Any] = {}
    axes = store.recipe.tracking.axial_step_mm, store.recipe.tracking.lateral_mm
    movies = (read_field(store, store.movies.clean, index) for index in samples[:8].tolist())
    if shares := [Signs.of(one, *axes).one_sided for one in movies]:
        # Movies that ring have too little of it to be told from velocity.
        ranges["one_sided"] = round(min(shares) / 3, 2) * (min(shares) > 0.25)
    lesions = samples[store.columns["diameter_mm"][samples] > 0]
    for name, among in ("background_kpa", samples), ("inclusion_kpa", lesions):
        if len(values := store.columns[name][among]):
            listed = float(values.min() / _LISTED_MARGIN), float(values.max() * _LISTED_MARGIN)
            drawn = store.attrs["phantoms"]["source"] == "drawn"
            own = [getattr(variant, name) for variant in store.recipe.phantom.variants]
            ranges[name] = _hull(own if drawn else [listed])
    for variant in store.recipe.phantom.variants:
        for part in *variant.layers, *variant.regions, *variant.polygons, *variant.inclusions:
            name = "inclusion_kpa" if part.lesion else "background_kpa"
            ranges[name] = _hull([ranges.get(name, part.kpa), part.kpa])
    return ranges


def _hull(ranges: list[tuple[float, float]]) -> tuple[float, float]:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def training_bins(store: Store) -> dict[str, Any]:
    """A store that is split by index holds nothing out; its bins are of the default rule.

    An imported store holds out groups, and not stiffnesses.
    """
    rule = store.recipe.split if store.recipe.split.by != "index" else Split()
    trained = (store.columns["split"] == 0) & store.labelled
    if store.imported:
        return {"groups": np.unique(store.columns["group"][trained]).tolist()}
    bins = {
        name: np.unique(found[trained & has]).tolist() for name, has, found in _bins(rule, store)
    }
    return {"by": rule.by, "bin_width": rule.bin_width, **bins}


def in_training_bins(records: list[dict[str, Any]], store: Store) -> np.ndarray:
    """For each sample of a store, whether it lies in a bin that any of the records holds."""
    seen = np.zeros(len(store.columns["split"]), bool)
    for record in records:
        if store.imported or "groups" in record:
            seen |= np.isin(store.columns.get("group", -1), record.get("groups", []))
            continue
        rule = Split(by=record["by"], bin_width=record["bin_width"])
        for name, has, found in _bins(rule, store):
            seen |= has & np.isin(found, record[name])
    return seen


def _bins(rule: Split, store: Store) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Phantoms with an inclusion and without one may be binned by different variables."""
    found, has = rule.bins_of(store.columns), store.columns["diameter_mm"] > 0
    yield "with_inclusion", has, found
    yield "without_inclusion", ~has, found
