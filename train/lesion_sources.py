"""The lesions of a store or a table, each with the method that may be judged on it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shearsim.base import InputError, StoreError
from shearsim.datasets.cases import Case, Row, read_rows, stored_cases
from shearsim.datasets.kinds import kind_of
from shearsim.datasets.progress import open_complete
from shearsim.datasets.splits import SPLITS, split_code
from shearsim.datasets.store import Location, Store
from shearsim.train.outliners import Outliner


def is_table(source: Location) -> bool:
    return Path(source).suffix.lower() in (".csv", ".tsv", ".txt")


class Source(NamedTuple):
    """Some samples of a store, or some rows of a table."""

    store: Store | None
    samples: list[int]
    rows: list[Row]
    stretch: bool = False

    @classmethod
    def open(cls, source: Location, split: str | None, stretch: bool = False) -> "Source":
        """A table that names no splits is taken whole."""
        code = None if split is None else split_code(split)
        if is_table(source):
            rows = read_rows(Path(source))
            if code is not None and any(row.split is not None for row in rows):
                rows = [row for row in rows if row.split == code]
            found = cls(None, [], rows, stretch)
        else:
            (store,) = open_complete(source)
            if "b_mode" not in store.fields:
                raise InputError(f"{source} has no images of lesions; {kind_of(store.recipe).USE}")
            among = np.isin(store.columns["split"], range(len(SPLITS)) if code is None else code)
            found = cls(store, np.flatnonzero(among).tolist(), [])
        if not found.size:
            raise StoreError(f"the {split} split of {source} is empty")
        return found

    @property
    def size(self) -> int:
        return len(self.samples or self.rows)

    def cases(self) -> Iterator[Case]:
        if self.store:
            return stored_cases(self.store, self.samples)
        return (case for row in self.rows for case in row.cases(self.stretch))

    def judges(self, outliner: Outliner) -> dict[int, Outliner]:
        """For a store that was cross-validated on: by sample, the run that held it out."""
        folds = outliner.folds_in(self.store) if self.store else None
        return {} if folds is None else {i: outliner.holding_out(folds[i]) for i in self.samples}
