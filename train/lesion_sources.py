"""The lesions of a store or a table, each with the run that may be judged on it."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shearsim.base import InputError, StoreError
from shearsim.datasets.cases import Case, Row, read_rows, stored_cases, stored_pair
from shearsim.datasets.kinds import kind_of
from shearsim.datasets.progress import open_complete
from shearsim.datasets.splits import split_code
from shearsim.datasets.store import Location, Store
from shearsim.imaging.pairs import MODALITIES
from shearsim.train.bins import in_training_bins
from shearsim.train.folds import dealt, folds_of
from shearsim.train.outliners import Outliner


def is_table(source: Location) -> bool:
    return Path(source).suffix.lower() in (".csv", ".tsv", ".txt")


class Judge(NamedTuple):
    outliner: Outliner
    seen: bool
    """Whether it was trained on this patient, or on this bin of stiffness."""


class Source(NamedTuple):
    """Some samples of a store, or some rows of a table."""

    name: str
    store: Store | None
    samples: list[int]
    rows: list[Row]
    stretch: bool = False

    @classmethod
    def open(cls, source: Location, stretch: bool = False) -> "Source":
        if is_table(source):
            return cls(str(source), None, [], read_rows(Path(source)), stretch)
        if Path(source).is_file():
            raise InputError(f"{source} is no store or table; give an image as --b-mode and so on")
        (store,) = open_complete(source)
        if "b_mode" not in store.fields:
            raise InputError(f"{source} has no images of lesions; {kind_of(store.recipe).USE}")
        return cls(str(source), store, list(range(store.count)), [])

    @property
    def size(self) -> int:
        return len(self.samples or self.rows)

    @property
    def has_splits(self) -> bool:
        return bool(self.store) or any(row.split is not None for row in self.rows)

    def only(self, split: str) -> "Source":
        code, store = split_code(split), self.store
        part = self._replace(
            samples=np.flatnonzero(store.columns["split"] == code).tolist() if store else [],
            rows=[row for row in self.rows if row.split == code],
        )
        if not part.size:
            raise StoreError(f"the {split} split of {self.name} is empty")
        return part

    def modalities(self) -> set[str]:
        """Those that any lesion has."""
        if not (store := self.store):
            return {name for row in self.rows for name in row.files.paths if name in MODALITIES}
        samples = self.samples if store.imported else self.samples[:1]
        return {name for index in samples for name in stored_pair(store, index).given}

    def cases(self) -> Iterator[Case]:
        if self.store:
            return stored_cases(self.store, self.samples)
        return (case for row in self.rows for case in row.cases(self.stretch))

    def trained(self, outliner: Outliner) -> bool:
        """Whether this is the very store that it learned from."""
        if not (self.store and outliner.runs):
            return False
        own = self.store.attrs["shearsim_id"], self.store.attrs["phantoms"]["checksum"]
        return any((one["id"], one["phantoms"]) == own for one in outliner.runs[0].stores)

    def judges(self, outliner: Outliner) -> Callable[[Case], Judge]:
        """Of several folds, the one that held a lesion out outlines it. Any other gets the vote."""
        simulated, count = self.store and not self.store.imported, len(outliner.runs)
        folds: dict[int, int] = {}
        if count > 1 and not simulated:
            own = (run.stores[0]["bins"].get("groups", []) for run in outliner.runs)
            groups = np.array(sorted(set().union(*own)))
            folds = dict(zip(groups.tolist(), dealt(groups, count).tolist(), strict=True))
        elif count > 1 and self.store and self.trained(outliner):
            folds = dict(enumerate(folds_of(self.store, count).tolist()))

        @functools.cache
        def of_fold(fold: int | None) -> tuple[Outliner, set[int]]:
            judge = outliner.holding_out(fold) if fold else outliner
            records = [record["bins"] for run in judge.runs for record in run.lineage]
            if simulated and self.store:
                return judge, set(np.flatnonzero(in_training_bins(records, self.store)).tolist())
            return judge, {group for record in records for group in record.get("groups", [])}

        def judge(case: Case) -> Judge:
            found, seen = of_fold(folds.get(case.group))
            return Judge(found, case.group in seen)

        return judge
