"""Scoring outlines against reference masks, with paired tests between the methods."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from shearsim.base import InputError
from shearsim.datasets.card import markdown_table
from shearsim.datasets.cases import Case
from shearsim.datasets.lesion_images import FAINT_DB
from shearsim.datasets.progress import progress_bar
from shearsim.datasets.scans import code_of
from shearsim.datasets.store import Location
from shearsim.files import csv_text
from shearsim.imaging.metrics import outline_scores
from shearsim.imaging.pairs import MODALITIES
from shearsim.train.bins import in_training_bins
from shearsim.train.lesion_sources import Source
from shearsim.train.outliners import Outliner
from shearsim.train.scores import Table

HEADINGS = {
    "dice": "Dice",
    "area_overlap": "area overlap",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "surface_distance_mm": "surface distance, mm",
}
_IMAGES = {"b_mode": "B-mode", "hmi": "HMI", "strain": "strain"}
_CAVEAT = (
    "These lesions are simulated, so no score is a clinical one. Published Dice: HMINet 0.91 on "
    "phantoms and 0.80 on patients; the MRF 0.70 on cancers, and 0.49 from B-mode alone."
)


class Trial(NamedTuple):
    """A method, and the images that it is given."""

    name: str
    outliner: Outliner
    modalities: tuple[str, ...]

    @property
    def images(self) -> str:
        return " + ".join(_IMAGES[name] for name in self.modalities)

    def mask(self, case: Case, judges: dict[int, Outliner]) -> np.ndarray | None:
        """None if the lesion has none of those images."""
        pair = case.pair.without(*set(MODALITIES) - set(self.modalities))
        judge = judges.get(int(case.labels.get("sample", -1)), self.outliner)
        return judge.mask(pair) if pair.given else None


@dataclass(frozen=True)
class Outlines:
    """Printing it gives the table in Markdown."""

    source: Source
    split: str
    trials: list[Trial]
    labels: list[dict[str, Any]]
    """Of each lesion."""
    values: list[dict[str, np.ndarray]]
    """For each trial: (lesion,) of each score, of the area that it found, and of its seconds."""

    @property
    def title(self) -> str:
        return f"Outlines of {len(self.labels)} {self.split} lesions"

    def groups(self) -> dict[str, np.ndarray]:
        """(lesion,) for each. Only simulated lesions have known tissue."""
        groups, store = {"all": np.isfinite(self.values[0]["dice"])}, self.source.store
        if store and not store.imported:
            tissues = [store.scene(index).phantom for index in self.source.samples]
            decibels = np.array([one.inclusion_echo_db - one.background_echo_db for one in tissues])
            for names, among in (
                (("faint", "plain to see"), np.abs(decibels) <= FAINT_DB),
                (
                    ("stiffer", "softer"),
                    [one.inclusion_kpa > one.background_kpa for one in tissues],
                ),
                (("round", "irregular"), [one.is_circle for one in tissues]),
            ):
                sides = groups["all"] & among & [one.diameter_mm > 0 for one in tissues]
                rest = groups["all"] & ~np.array(among) & [one.diameter_mm > 0 for one in tissues]
                if sides.any() and (rest.any() or names[0] == "faint"):
                    groups |= {n: x for n, x in zip(names, (sides, rest), strict=True) if x.any()}
        return groups

    def scores(self, trial: int, among: np.ndarray) -> dict[str, Any]:
        """Means, and tests of the Dice against the first trial's, by patient."""
        values = {key: self.values[trial][key][among] for key in HEADINGS}
        finite = {key: found[np.isfinite(found)] for key, found in values.items()}
        scores: dict[str, Any] = {k: float(v.mean()) if len(v) else None for k, v in finite.items()}
        gains = self.values[0]["dice"] - self.values[trial]["dice"]
        scored = among & np.isfinite(gains)
        _, units = np.unique(self._units()[scored], return_inverse=True)
        gains = np.bincount(units, gains[scored]) / np.bincount(units) if len(units) else gains[:0]
        tested = len(gains) > 1 and np.ptp(gains) > 1e-9
        return scores | {
            "lesions": len(finite["dice"]),
            "dice_std": float(finite["dice"].std(ddof=1)) if len(finite["dice"]) > 1 else None,
            "wilcoxon_p": float(stats.wilcoxon(gains).pvalue) if tested else None,
            "t_test_p": float(stats.ttest_1samp(gains, 0).pvalue) if tested else None,
        }

    def _units(self) -> np.ndarray:
        if (store := self.source.store) and store.imported:
            return store.columns["group"][self.source.samples]
        names = [one.get("group") for one in self.labels]
        return np.array([code_of(name.encode()) if name else n for n, name in enumerate(names)])

    def table(self) -> Table:
        def text(value: float | None, form: str = ".3f") -> str:
            return "" if value is None else format(value, form)

        lines = [["lesions", "method", "images", *HEADINGS.values(), "p"]]
        for group, among in self.groups().items():
            for number, trial in enumerate(self.trials):
                found = self.scores(number, among)
                dice, *rest = (text(found[key]) for key in HEADINGS)
                dice += f" ± {text(found['dice_std'])}" * (found["dice_std"] is not None)
                first = [f"{group} ({found['lesions']})", trial.name, trial.images]
                lines.append([*first, dice, *rest, text(found["wilcoxon_p"], ".1g")])
        return lines

    def seen(self, trial: Trial) -> int:
        """How many lesions lie in the bins, or are of the patients, that it was trained on."""
        store, samples, judges = (
            self.source.store,
            self.source.samples,
            self.source.judges(trial.outliner),
        )

        def of(outliner: Outliner) -> np.ndarray:
            records = [record["bins"] for run in outliner.runs for record in run.lineage]
            if store:
                return in_training_bins(records, store)
            return np.isin(self._units(), [g for one in records for g in one.get("groups", [])])

        if judges:
            folds = {judge.runs[0].folder: judge for judge in judges.values()}
            seen = {folder: of(judge) for folder, judge in folds.items()}
            return sum(bool(seen[judges[index].runs[0].folder][index]) for index in samples)
        return int(of(trial.outliner)[samples if store else slice(None)].sum())

    def notes(self) -> list[str]:
        notes = [
            "Dice is the mean ± the standard deviation. p is Wilcoxon's paired test of it against "
            "the first method, by patient where there are patients."
        ]
        store, count = self.source.store, len(self.labels)
        for trial in {trial.name: trial for trial in self.trials if trial.outliner.runs}.values():
            held = "bins" if store and not store.imported else "groups"
            notes.append(
                f"{trial.name}: {self.seen(trial)} of {count} lie in {held} it was trained on."
            )
            notes += [f"{trial.name}: {n}" for run in trial.outliner.runs for n in run.unfinished()]
        for trial, values in zip(self.trials, self.values, strict=True):
            which, tried = f"{trial.name}, {trial.images}", np.isfinite(values["area_px"])
            if missed := np.sum(np.isfinite(values["dice"]) & (values["area_px"] == 0)):
                notes.append(
                    f"{which}: {missed} lesions were missed, and have no surface distance."
                )
            if (clear := tried & np.isnan(values["dice"])).any():
                false = np.sum(values["area_px"][clear] > 0)
                notes.append(f"{which}: {false} of {clear.sum()} with no lesion were given one.")
        return notes + [_CAVEAT] * bool(store and not store.imported)

    def summary(self) -> dict[str, Any]:
        """For JSON."""
        methods = [
            {"method": trial.name, "images": list(trial.modalities), "trained_on": self.seen(trial)}
            | {
                "groups": {
                    name: self.scores(number, among) for name, among in self.groups().items()
                }
            }
            for number, trial in enumerate(self.trials)
        ]
        found = {"split": self.split, "lesions": len(self.labels), "methods": methods}
        return found | {"notes": self.notes()}

    def csv(self) -> str:
        """A row for each method and lesion."""
        return csv_text(
            [
                {"method": trial.name, "images": trial.images}
                | labels
                | {key: column[at] for key, column in values.items()}
                for trial, values in zip(self.trials, self.values, strict=True)
                for at, labels in enumerate(self.labels)
            ]
        )

    def __str__(self) -> str:
        header, *rows = self.table()
        notes = "\n".join(f"- {note}" for note in self.notes())
        return "\n\n".join([self.title, markdown_table(header, rows), notes])


def score_outlines(
    outliners: dict[str, Outliner], location: Location, split: str, ablate: bool, shown: bool
) -> Outlines:
    """With `ablate`, the first method is also given each of its images alone.

    A cross-validation is scored on all of its own store.
    """
    source = Source.open(location, None, stretch=True)
    crossed = [bool(source.judges(outliner)) for outliner in outliners.values()]
    if any(crossed):
        split = "cross-validated"
    elif source.store or any(row.split is not None for row in source.rows):
        source = Source.open(location, split, stretch=True)
    else:
        split = "listed"
    held = source.store.fields if source.store else {n for r in source.rows for n in r.files.paths}
    trials = []
    for name, outliner in outliners.items():
        if not (usable := tuple(one for one in outliner.modalities if one in held)):
            raise InputError(
                f"{name} reads {' or '.join(outliner.modalities)}; {location} has none"
            )
        trials.append(Trial(name, outliner, usable))
    (name, first, usable), *_ = trials
    if ablate and len(usable) > 1 and all(run.settings.hminet.dropout for run in first.runs):
        trials[1:1] = [Trial(name, first, (one,)) for one in usable]
    judges = [source.judges(trial.outliner) for trial in trials]
    labels, rows = [], []
    with progress_bar(source.size, shown, "lesions") as advance:
        for case in source.cases():
            if case.reference is None:
                raise InputError(f"row {case.labels['row']} has no mask to score against")
            rows.append([_scored(case, *pair) for pair in zip(trials, judges, strict=True)])
            labels.append(case.labels)
            advance(1)
    keys = *HEADINGS, "area_px", "seconds"
    values = [
        {key: np.array([row.get(key, np.nan) for row in own]) for key in keys}
        for own in zip(*rows, strict=True)
    ]
    return Outlines(source, split, trials, labels, values)


def _scored(case: Case, trial: Trial, judges: dict[int, Outliner]) -> dict[str, float]:
    started = time.perf_counter()
    if (mask := trial.mask(case, judges)) is None or case.reference is None:
        return {}
    found = {"seconds": time.perf_counter() - started, "area_px": float(mask.sum())}
    return outline_scores(mask, case.reference, case.pixel_mm) | found
