"""Cross-validation. Each fold is one run's test split, and the next run's validation split."""

import dataclasses
from pathlib import Path

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.store import Store
from shearsim.datasets.streams import stream


def fold_folder(run: Path, fold: int | str) -> Path:
    return run / f"fold-{fold}"


def folds_of(store: Store, count: int) -> np.ndarray:
    """(sample,), from 1 up. A patient, or a bin that the recipe holds out, is in one fold."""
    split = store.recipe.split
    if store.imported:
        units, kind = store.columns["group"], "groups"
    elif split.by == "index":
        units, kind = np.arange(store.count), "samples"
    else:
        units, kind = split.bins_of(store.columns), f"bins of {split.by}"
    if (found := len(np.unique(units))) < count:
        raise InputError(f"folds: {store.folder.url} has only {found} {kind}, and not {count}")
    return dealt(units, count)


def dealt(units: np.ndarray, count: int) -> np.ndarray:
    """The fold of each. It depends on the set of units alone."""
    found, numbers = np.unique(units, return_inverse=True)
    return 1 + stream(0, "folds").permutation(len(found))[numbers] % count


def folded(stores: list[Store], fold: int, count: int) -> Store:
    """With the splits of the run that holds this fold out."""
    if len(stores) > 1:
        raise InputError("folds: cross-validation takes one store, and no --mix")
    (store,) = stores
    behind = (fold - folds_of(store, count)) % count
    splits = np.select([behind == 0, behind == 1], [2, 1], 0).astype(np.uint8)
    return dataclasses.replace(store, columns=store.columns | {"split": splits})
