"""Scoring a run on one split of a store, with time of flight beside it."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shearsim.base import RunError, named
from shearsim.datasets.launchers import usable_cores
from shearsim.datasets.progress import progress_bar
from shearsim.datasets.recipe import PARAMETERS
from shearsim.datasets.store import Location, Store
from shearsim.imaging.metrics import map_scores, mask_scores
from shearsim.train.baseline import time_of_flight_map
from shearsim.train.bins import in_training_bins
from shearsim.train.data import WaveDataset
from shearsim.train.devices import Machine, use_cpu
from shearsim.train.published import CAVEAT, published
from shearsim.train.run import Run
from shearsim.train.scores import METHODS, SCORES, Scores, Table
from shearsim.train.settings import STAGES, Level
from shearsim.train.stack import Maps, Stack


class Case(NamedTuple):
    """One phantom's images. `row` is its place among the scores."""

    row: int
    truth: np.ndarray
    true_mask: np.ndarray
    time_of_flight: np.ndarray
    maps: Maps


@dataclass(frozen=True)
class Evaluation:
    """Printing it gives the table of means."""

    run: Run
    store: Store
    split: str
    snr_db: Level
    scores: Scores
    curves: dict[str, list[dict[str, float]]]
    cases: dict[str, Case]
    """The best, median and worst phantoms, by the denoised map's MAE."""

    @property
    def title(self) -> str:
        level = "clean" if self.snr_db == "clean" else f"at {self.snr_db:g} dB"
        count = len(self.scores.phantoms["sample"])
        return f"{self.run.settings.model} on {count} {self.split} phantoms, {level}"

    @property
    def published(self) -> dict[str, float]:
        drawn = self.store.attrs["phantoms"]["source"] == "drawn"
        return published(self.store.recipe, self.snr_db) if drawn and self.split == "test" else {}

    def table(self) -> Table:
        return self.scores.table({"published": self.published} if self.published else {})

    def notes(self) -> list[str]:
        """All that a reader of the means must be told."""
        seen = self.scores.phantoms["in_training_bins"]
        notes = [f"{seen.sum()} of {len(seen)} phantoms lie in bins that the run was trained on."]
        if (plain := self.scores.phantoms["diameter_mm"] == 0).any():
            false = self.scores.phantoms["lesion_found"][plain].sum()
            notes.append(
                f"{false} of {plain.sum()} phantoms with no inclusion were given a lesion."
            )
        for stage in STAGES:
            done, wanted = len(self.curves[stage]), getattr(self.run.settings, stage).epochs
            if done < wanted and self.run.checkpoint_path(stage).exists():
                notes.append(f"The {stage} has had only {done} of its {wanted} epochs.")
        for method in METHODS:
            if counts := self.scores.left_out(method):
                which = "; ".join(f"{SCORES[name][0]}: {n}" for name, n in counts.items())
                notes.append(
                    f"Infinite or undefined, and left out of the {METHODS[method]} means: {which}."
                )
        return notes + [CAVEAT] * bool(self.published)

    def summary(self) -> dict[str, Any]:
        """For JSON."""
        scores = self.scores
        return {
            "model": self.run.settings.model,
            "split": self.split,
            "snr_db": self.snr_db,
            "phantoms": len(scores.phantoms["sample"]),
            "in_training_bins": int(scores.phantoms["in_training_bins"].sum()),
            "means": {method: scores.means(method) for method in METHODS},
            "left_out": {method: scores.left_out(method) for method in METHODS},
            "groups": {
                label: {"phantoms": int(among.sum())} | {m: scores.means(m, among) for m in METHODS}
                for label, among in scores.groups().items()
            },
            "published": self.published,
            "notes": self.notes(),
        }

    def __str__(self) -> str:
        tables = map(_aligned, (self.table(), self.scores.group_table("denoised")))
        return "\n\n".join([self.title, *tables, "\n".join(self.notes())])


def evaluate(
    run: str | os.PathLike[str],
    store: Location,
    *,
    split: str = "test",
    snr_db: float | str | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Evaluation:
    """Score a run's best weights, in float32. The noise is the store's own draw, at any level."""
    opened, machine = Run.open(run), Machine(device=device)
    items = WaveDataset(store, split, "phantom", snr_db=snr_db, fixed=True)
    source, samples = items.stores[0], items.samples[0]
    with named(f"{store}: "):
        opened.grid.require(items.grid, f"the run in {run}")
    stack = opened.load().to("cuda" if machine.gpu else "cpu")
    use_cpu(usable_cores())
    rows, found = [], []
    with progress_bar(len(samples), progress, "phantoms") as advance:
        for row in range(len(samples)):
            rows.append(_score(case := _case(stack, items, row), stack))
            found.append(case.maps.mask.any())
            advance(1)
    values = {
        method: {name: np.array([row[method][name] for row in rows]) for name in rows[0][method]}
        for method in METHODS
    }
    phantoms = {"sample": samples} | {name: source.columns[name][samples] for name in PARAMETERS}
    ratio = phantoms["inclusion_kpa"] / phantoms["background_kpa"]
    phantoms["contrast"] = np.where(phantoms["diameter_mm"] > 0, np.maximum(ratio, 1 / ratio), 1)
    seen = in_training_bins([record["bins"] for record in opened.stores], source)
    phantoms["in_training_bins"] = seen[samples].astype(int)
    phantoms["lesion_found"] = np.array(found, int)
    ranked = values["denoised"]["mae_kpa"].argsort().tolist()
    places = {"best": 0, "median": len(ranked) // 2, "worst": -1}
    cases = {name: _case(stack, items, ranked[place]) for name, place in places.items()}
    level = source.recipe.noise.snr_db if items.snr_db is None else items.snr_db
    scores = Scores(phantoms, values)
    return Evaluation(opened, source, items.split, level, scores, opened.curves(), cases)


def _case(stack: Stack, items: WaveDataset, row: int) -> Case:
    movies, truth, mask = (tensor.numpy() for tensor in items[row].values())
    maps = stack.predict(movies)
    if not np.isfinite(maps.modulus).all():
        raise RunError(f"the networks give NaN or infinity for sample {items.samples[0][row]}")
    return Case(row, truth, mask > 0, time_of_flight_map(movies, items.stores[0].recipe), maps)


def _score(case: Case, stack: Stack) -> dict[str, dict[str, float]]:
    images = case.time_of_flight, case.maps.first_stage, case.maps.modulus
    scores = {
        method: map_scores(image, case.truth, case.true_mask)
        for method, image in zip(METHODS, images, strict=True)
    }
    pixel_mm = stack.grid.axial_step_mm, stack.grid.map_step_mm
    scores["denoised"] |= mask_scores(case.maps.mask, case.true_mask, pixel_mm)
    return scores


def _aligned(table: Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], widths)] for row in table)
    return "\n".join("  ".join(line).rstrip() for line in lines)
