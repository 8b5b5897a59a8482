"""Scoring a method on one split of a store, with time of flight beside it."""

import functools
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shearsim.base import InputError, RunError, named
from shearsim.datasets import labels
from shearsim.datasets.progress import open_complete, progress_bar
from shearsim.datasets.ranges import PARAMETERS
from shearsim.datasets.reader import read_field
from shearsim.datasets.store import Location, Store
from shearsim.imaging.metrics import map_scores, mask_scores
from shearsim.train.bins import in_training_bins
from shearsim.train.data import WaveDataset
from shearsim.train.lesion_sources import is_table
from shearsim.train.methods import Method, MethodLike
from shearsim.train.outline_scores import Outlines, score_outlines
from shearsim.train.outliners import Outliner
from shearsim.train.published import CAVEAT, published
from shearsim.train.run import Run
from shearsim.train.scores import SCORES, Scores, Table, label
from shearsim.train.settings import Level, level_text, noise_level
from shearsim.train.speeds import Speeds, score_speeds
from shearsim.train.validity import Estimate, fault

_BESIDE = Method("time_of_flight")


class Case(NamedTuple):
    """One phantom's images. `row` is its place among the scores."""

    row: int
    truth: np.ndarray
    true_mask: np.ndarray
    outputs: dict[str, Estimate]
    seconds: float
    """What the method took."""
    valid: bool


@dataclass(frozen=True)
class Evaluation:
    """Printing it gives the table of means."""

    method: Method
    store: Store
    split: str
    snr_db: Level
    scores: Scores
    seconds: float
    """The method's median time for a phantom."""
    cases: dict[str, Case]
    """The best, median and worst phantoms, by the final map's MAE."""

    @property
    def run(self) -> Run | None:
        return self.method.run

    @property
    def final(self) -> str:
        """The name of the method's final map among the scores."""
        return list(self.scores.values)[-1]

    @functools.cached_property
    def curves(self) -> dict[str, list[dict[str, float]]]:
        return self.run.curves() if self.run else {}

    @property
    def noise(self) -> str:
        recorded = self.store.imported and self.snr_db in ("clean", self.store.recipe.noise.snr_db)
        if self.store.recipe.noise.tracked and not isinstance(self.snr_db, str):
            return f"tracked, with white noise at {level_text(self.snr_db)} added"
        return "as recorded" if recorded else level_text(self.snr_db)

    @property
    def title(self) -> str:
        count, at = len(self.scores.phantoms["sample"]), "at " * self.noise.endswith("dB")
        return f"{label(self.method.name)} on {count} {self.split} phantoms, {at}{self.noise}"

    @property
    def published(self) -> dict[str, float]:
        drawn = self.store.attrs["phantoms"]["source"] == "drawn"
        return published(self.store.recipe, self.snr_db) if drawn and self.split == "test" else {}

    def table(self) -> Table:
        return self.scores.table({"published": self.published} if self.published else {})

    def run_notes(self) -> list[str]:
        """What holds at any noise level."""
        if not (run := self.run):
            return []
        seen = self.scores.phantoms["in_training_bins"]
        held = "groups" if self.store.imported else "bins"
        notes = [f"{seen.sum()} of {len(seen)} phantoms lie in {held} that the run was trained on."]
        return notes + run.unfinished()

    def notes(self) -> list[str]:
        """All that a reader of the means must be told."""
        notes, plain = self.run_notes(), self.scores.phantoms["diameter_mm"] == 0
        if invalid := np.sum(self.scores.phantoms["valid"] == 0):
            notes.append(f"predict would withhold {invalid} of the maps. They are in the means.")
        if plain.any() and "iou" in self.scores.values[self.final]:
            false = self.scores.phantoms["lesion_found"][plain].sum()
            notes.append(
                f"{false} of {plain.sum()} phantoms with no inclusion were given a lesion."
            )
        for method in self.scores.values:
            if counts := self.scores.left_out(method):
                which = "; ".join(f"{SCORES[name][0]}: {n}" for name, n in counts.items())
                notes.append(
                    f"Infinite or undefined, and left out of the {label(method)} means: {which}."
                )
        return notes + [CAVEAT] * bool(self.published)

    def summary(self) -> dict[str, Any]:
        """For JSON."""
        scores, methods = self.scores, self.scores.values
        return {
            "model": self.method.name,
            "split": self.split,
            "snr_db": self.snr_db,
            "phantoms": len(scores.phantoms["sample"]),
            "in_training_bins": int(scores.phantoms["in_training_bins"].sum()),
            "invalid": int(np.sum(scores.phantoms["valid"] == 0)),
            "means": {method: scores.means(method) for method in methods},
            "left_out": {method: scores.left_out(method) for method in methods},
            "groups": {
                name: {"phantoms": int(among.sum())} | {m: scores.means(m, among) for m in methods}
                for name, among in scores.groups().items()
            },
            "published": self.published,
            "notes": self.notes(),
        }

    def __str__(self) -> str:
        tables = map(_aligned, (self.table(), self.scores.group_table(self.final)))
        return "\n\n".join([self.title, *tables, "\n".join(self.notes())])


def evaluate(
    run: MethodLike,
    store: Location,
    *,
    split: str = "test",
    snr_db: float | str | None = None,
    stretch: bool = False,
    device: str = "auto",
    progress: bool = True,
) -> Evaluation | Speeds | Outlines:
    """Score a run's best weights in float32, or "compact", "time-of-flight" or "lpvi".

    The noise is the store's own draw, at any level. A store of echoes gives wave speeds' scores.
    A store or a table of lesions gives outlines' scores, and takes "hminet" or "mrf" too.
    `stretch` lets a table's images have unlike proportions.
    """
    if shows_lesions(store, snr_db):
        outliner = Outliner.open(run or "hminet", device)
        return score_outlines(
            {outliner.name: outliner}, store, split, ablate=True, stretch=stretch, shown=progress
        )
    method = Method.open(run, device)
    (opened,) = open_complete(store)
    if opened.recipe.echoes:
        return score_speeds({label(method.name): method}, opened, split, snr_db, progress)
    return score(method, phantoms_of(opened, split, snr_db), progress, _BESIDE)


def shows_lesions(source: Location, snr_db: Any) -> bool:
    """Whether it is a table or a store of B-mode, with harmonic motion or strain."""
    lesions = is_table(source) or "b_mode" in Store.open(source).fields
    if lesions and snr_db is not None:
        raise InputError("snr_db: images of lesions have their own noise")
    return lesions


def phantoms_of(store: Store, split: str, snr_db: float | str | None) -> WaveDataset:
    return WaveDataset([store], split, "phantom", snr_db=noise_level(snr_db), fixed=True)


def require_grid(method: Method, items: WaveDataset) -> None:
    method.require_maps()
    if method.run:
        with named(f"{items.stores[0].folder.url}: "):
            method.run.grid.require(items.grid, f"the run in {method.run.folder}")


def score(
    method: Method, items: WaveDataset, shown: bool, beside: Method | None = None
) -> Evaluation:
    require_grid(method, items)
    store, samples = items.stores[0], items.samples[0]
    pixel_mm = items.grid.axial_step_mm, items.grid.map_step_mm

    def look(row: int) -> Case:
        movies, truth, mask = (tensor.numpy() for tensor in items[row].values())
        started = time.perf_counter()
        estimate = method.estimate(movies, store.recipe)
        seconds = time.perf_counter() - started
        if method.run and not np.isfinite(estimate.modulus).all():
            raise RunError(f"the networks give NaN or infinity for sample {samples[row]}")
        valid = not fault(estimate, movies, items.grid, method.valid)
        outputs = method.outputs(estimate)
        if beside and beside != method:
            outputs = beside.outputs(beside.estimate(movies, store.recipe)) | outputs
        return Case(row, truth, mask > 0, outputs, seconds, valid)

    seconds, found, valid = [], [], []
    values: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(list))
    with progress_bar(len(samples), shown, "phantoms") as advance:
        for case in map(look, range(len(samples))):
            for name, output in case.outputs.items():
                scored = map_scores(output.modulus, case.truth, case.true_mask)
                if output.mask is not None:
                    scored |= mask_scores(output.mask, case.true_mask, pixel_mm)
                for key, value in scored.items():
                    values[name][key].append(value)
            *_, final = case.outputs.values()
            found.append(final.mask is not None and final.mask.any())
            seconds.append(case.seconds)
            valid.append(case.valid)
            advance(1)
    values = {name: {k: np.array(v) for k, v in row.items()} for name, row in values.items()}
    phantoms = _described(store, samples, method.run)
    phantoms |= {"lesion_found": np.array(found, int), "valid": np.array(valid, int)}
    ranked = list(values.values())[-1]["mae_kpa"].argsort().tolist()
    places = {"best": 0, "median": len(ranked) // 2, "worst": -1}
    cases = {name: look(ranked[place]) for name, place in places.items()}
    level: Any = items.levels(0)
    scores = Scores(phantoms, values)
    return Evaluation(method, store, items.split, level, scores, float(np.median(seconds)), cases)


def _described(store: Store, samples: np.ndarray, run: Run | None) -> dict[str, np.ndarray]:
    phantoms = {"sample": samples} | {name: store.columns[name][samples] for name in PARAMETERS}
    if "region" in store.fields:  # Its lesions need not be the one that the parameters describe.
        images = (
            {n: read_field(store, n, i) for n in ("modulus", "mask")} for i in samples.tolist()
        )
        nearest = np.array([labels.parameters(one, store.recipe) for one in images])
        phantoms |= dict(zip(PARAMETERS, nearest.T, strict=True))
    ratio = phantoms["inclusion_kpa"] / phantoms["background_kpa"]
    phantoms["contrast"] = np.where(phantoms["diameter_mm"] > 0, np.maximum(ratio, 1 / ratio), 1)
    seen = in_training_bins([record["bins"] for record in run.lineage] if run else [], store)
    return phantoms | {"in_training_bins": seen[samples].astype(int)}


def _aligned(table: Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in table)
    return "\n".join("  ".join(line).rstrip() for line in lines)
