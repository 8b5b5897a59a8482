"""Scoring outlines against reference masks, with paired tests between the methods."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from shearsim.base import InputError
from shearsim.datasets.card import markdown_table
from shearsim.datasets.cases import Case
from shearsim.datasets.lesion_images import FAINT_DB
from shearsim.datasets.progress import progress_bar
from shearsim.datasets.store import Location
from shearsim.files import csv_text
from shearsim.imaging.metrics import outline_scores
from shearsim.imaging.pairs import MODALITIES, Pair
from shearsim.meshes.phantom import Phantom
from shearsim.train.folds import folded
from shearsim.train.lesion_sources import Judge, Source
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
_KINDS: dict[tuple[str, str], Callable[[Phantom], bool]] = {
    ("faint", "visible"): lambda p: abs(p.inclusion_echo_db - p.background_echo_db) <= FAINT_DB,
    ("stiffer", "softer"): lambda p: p.inclusion_kpa > p.background_kpa,
    ("round", "irregular"): lambda p: p.is_circle,
}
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

    def pair(self, case: Case) -> Pair | None:
        """None unless the lesion has all those images."""
        pair = case.pair.without(*set(MODALITIES) - set(self.modalities))
        return pair if len(pair.given) == len(self.modalities) else None


@dataclass(frozen=True)
class Outlines:
    """Printing it gives the table in Markdown."""

    source: Source
    split: str
    trials: list[Trial]
    labels: list[dict[str, Any]]
    """Of each lesion, as is the next."""
    patients: np.ndarray
    values: list[dict[str, np.ndarray]]
    """For each trial: (lesion,) of each score, the area found, and whether it was trained on."""

    @property
    def title(self) -> str:
        return f"Outlines of {len(self.labels)} {self.split} lesions"

    def groups(self) -> dict[str, np.ndarray]:
        """(lesion,) for each. Only simulated lesions have known tissue."""
        every = np.isfinite([values["dice"] for values in self.values]).any(axis=0)
        groups, store = {"all": every}, self.source.store
        if not store or store.imported:
            return groups
        phantoms = [store.scene(index).phantom for index in self.source.samples]
        known = every & [one.diameter_mm > 0 for one in phantoms]
        for names, holds in _KINDS.items():
            first = known & list(map(holds, phantoms))
            sides = {n: x for n, x in zip(names, (first, known & ~first), strict=True) if x.any()}
            groups |= sides if len(sides) > 1 or "faint" in sides else {}
        return groups

    def scores(self, trial: int, among: np.ndarray) -> dict[str, Any]:
        """Means, and tests of the Dice against the first trial's, by patient."""
        values = {key: self.values[trial][key][among] for key in HEADINGS}
        finite = {key: found[np.isfinite(found)] for key, found in values.items()}
        scores: dict[str, Any] = {k: float(v.mean()) if len(v) else None for k, v in finite.items()}
        gains = self.values[0]["dice"] - self.values[trial]["dice"]
        scored = among & np.isfinite(gains)
        _, units = np.unique(self.patients[scored], return_inverse=True)
        gains = np.bincount(units, gains[scored]) / np.bincount(units) if len(units) else gains[:0]
        tested = len(gains) > 1 and np.ptp(gains) > 1e-9
        return scores | {
            "lesions": len(finite["dice"]),
            "dice_std": float(finite["dice"].std(ddof=1)) if len(finite["dice"]) > 1 else None,
            "wilcoxon_p": float(stats.wilcoxon(gains).pvalue) if tested else None,
            "t_test_p": float(stats.ttest_1samp(gains, 0).pvalue) if tested else None,
        }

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
                lines.append([*first, dice, *rest, text(found["wilcoxon_p"], ".2g")])
        return lines

    def seen(self, name: str) -> int:
        """How many lesions lie in the bins, or are of the patients, that a run was trained on."""
        pairs = zip(self.trials, self.values, strict=True)
        return int(np.any([v["trained_on"] == 1 for t, v in pairs if t.name == name], axis=0).sum())

    def notes(self) -> list[str]:
        notes = [
            "Dice is the mean ± the standard deviation. p is Wilcoxon's paired test of it against "
            "the first method, by patient where there are patients."
        ]
        store, count = self.source.store, len(self.labels)
        for trial in {trial.name: trial for trial in self.trials if trial.outliner.runs}.values():
            held = "bins" if store and not store.imported else "groups"
            notes.append(
                f"{trial.name}: {self.seen(trial.name)} of {count} lie in {held} it was trained on."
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
            {
                "method": trial.name,
                "images": list(trial.modalities),
            }
            | {"trained_on": self.seen(trial.name)}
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
    outliners: dict[str, Outliner],
    location: Location,
    split: str,
    *,
    ablate: bool,
    stretch: bool = False,
    shown: bool = False,
) -> Outlines:
    """With `ablate`, the first method is also given each of its images alone."""
    source, split = _held_out(Source.open(location, stretch), outliners, split)
    held, trials = source.modalities(), []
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
    labels, patients, rows = [], [], []
    with progress_bar(source.size, shown, "lesions") as advance:
        for case in source.cases():
            pairs = zip(trials, judges, strict=True)
            rows.append([_scored(case, trial, judge(case)) for trial, judge in pairs])
            labels.append(case.labels)
            patients.append(case.group)
            advance(1)
    keys = *HEADINGS, "area_px", "trained_on"
    values = [
        {key: np.array([row.get(key, np.nan) for row in own]) for key in keys}
        for own in zip(*rows, strict=True)
    ]
    return Outlines(source, split, trials, labels, np.array(patients), values)


def _held_out(source: Source, outliners: dict[str, Outliner], split: str) -> tuple[Source, str]:
    """On its own store, a cross-validation is scored whole, and one fold on its own splits."""
    own = {name: one.runs for name, one in outliners.items() if source.trained(one)}
    stages = [(len(runs) > 1, runs[0].settings.hminet) for runs in own.values()]
    if len({"all" if whole else (stage.fold, stage.folds) for whole, stage in stages}) > 1:
        raise InputError(f"{' and '.join(own)} hold out different lesions of {source.name}")
    for runs in own.values():
        if len(runs) > 1:
            return source, "cross-validated"
        if source.store and (stage := runs[0].settings.hminet).fold and stage.folds:
            return source._replace(store=folded([source.store], stage.fold, stage.folds)).only(
                split
            ), split
    return (source.only(split), split) if source.has_splits else (source, "listed")


def _scored(case: Case, trial: Trial, judge: Judge) -> dict[str, float]:
    if case.reference is None:
        raise InputError(f"row {case.labels['row']} has no mask to score against")
    if (pair := trial.pair(case)) is None:
        return {}
    mask = judge.outliner.mask(pair)
    found = {"area_px": float(mask.sum()), "trained_on": judge.seen}
    return outline_scores(mask, case.reference, case.pixel_mm) | found
