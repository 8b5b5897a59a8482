"""Which bins of the split variable a run was trained on, so that a leak can be reported."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shearsim.datasets.splits import Split
from shearsim.datasets.store import Store


def training_bins(store: Store) -> dict[str, Any]:
    """A store that is split by index holds nothing out; its bins are of the default rule."""
    rule = store.recipe.split if store.recipe.split.by != "index" else Split()
    trained = store.columns["split"] == 0
    bins = {
        name: np.unique(found[trained & has]).tolist() for name, has, found in _bins(rule, store)
    }
    return {"by": rule.by, "bin_width": rule.bin_width, **bins}


def in_training_bins(records: list[dict[str, Any]], store: Store) -> np.ndarray:
    """For each sample of a store, whether it lies in a bin that any of the records holds."""
    seen = np.zeros(len(store.columns["split"]), bool)
    for record in records:
        rule = Split(by=record["by"], bin_width=record["bin_width"])
        for name, has, found in _bins(rule, store):
            seen |= has & np.isin(found, record[name])
    return seen


def _bins(rule: Split, store: Store) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Phantoms with an inclusion and without one may be binned by different variables."""
    found, has = rule.bins_of(store.columns), store.columns["diameter_mm"] > 0
    yield "with_inclusion", has, found
    yield "without_inclusion", ~has, found
