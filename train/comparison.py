"""The results table: several methods on the same phantoms and the same noise."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from threadpoolctl import threadpool_limits

from shearsim.datasets.card import markdown_table
from shearsim.datasets.progress import open_complete
from shearsim.datasets.store import Location
from shearsim.files import csv_text
from shearsim.train.classical import CLASSICAL
from shearsim.train.evaluation import Evaluation, phantoms_of, require_grid, score, shows_lesions
from shearsim.train.methods import Method, MethodLike
from shearsim.train.outline_scores import Outlines, score_outlines
from shearsim.train.outliners import Outliner
from shearsim.train.published import CAVEAT
from shearsim.train.run import SHIPPED, Run
from shearsim.train.scores import HEADLINES, SCORES, label
from shearsim.train.settings import level_text
from shearsim.train.speeds import Speeds, score_speeds

LEVELS = "clean", 11, 3
_RESERVED = *os.listdir(SHIPPED), *map(label, CLASSICAL), "published", "mrf"


class Interval(NamedTuple):
    """A mean over phantoms, with its 95 % interval."""

    mean: float
    low: float
    high: float
    phantoms: int

    @classmethod
    def of(cls, values: np.ndarray) -> "Interval":
        """Of the finite values. Errors are far from normal, so it is a bootstrap's."""
        kept = values[np.isfinite(values)]
        if len(kept) < 2:
            return cls(float(kept[0]) if len(kept) else np.nan, np.nan, np.nan, len(kept))
        options = {"method": "percentile", "n_resamples": 2000, "rng": np.random.default_rng(0)}
        found = stats.bootstrap((kept,), np.mean, batch=10**7 // len(kept) + 1, **options)
        low, high = found.confidence_interval
        return cls(float(kept.mean()), float(low), float(high), len(kept))

    def text(self, decimals: int, sign: str = "") -> str:
        mean, low, high = (f"{number:{sign}.{decimals}f}".replace("-", "−") for number in self[:3])
        return f"{mean} ({low} to {high})" if self.phantoms > 1 else mean * self.phantoms


@dataclass(frozen=True)
class Comparison:
    """Printing it gives the tables in Markdown. Differences are from the first method."""

    levels: list[dict[str, Evaluation]]
    """For each noise level, each method's evaluation by its name."""

    def intervals(self, level: int, paired: bool = False) -> dict[str, dict[str, Interval]]:
        """For each method, each headline score that it has, or its difference from the first's."""
        values = {name: e.scores.values[e.final] for name, e in self.levels[level].items()}
        first = values.pop(next(iter(values))) if paired else dict.fromkeys(HEADLINES, 0)
        return {
            name: {s: Interval.of(own[s] - first[s]) for s in HEADLINES if s in own and s in first}
            for name, own in values.items()
        }

    def table(self, paired: bool = False) -> str:
        rows = []
        for level, evaluations in enumerate(self.levels):
            first = next(iter(evaluations.values()))
            for name, found in self.intervals(level, paired).items():
                texts = {s: i.text(SCORES[s][1], "+" * paired) for s, i in found.items()}
                rows.append([first.noise, name, *(texts.get(s, "") for s in HEADLINES)])
            if first.published and not paired:
                theirs = (str(first.published.get(name, "")) for name in HEADLINES)
                rows.append([first.noise, "published", *theirs])
        return markdown_table(["noise", "method", *(SCORES[s][0] for s in HEADLINES)], rows)

    def costs(self) -> str:
        rows = []
        for name, evaluation in self.levels[0].items():
            seconds = np.median([level[name].seconds for level in self.levels])
            training = ["", "", "", ""]
            if (run := evaluation.run) and (model := evaluation.method.model):
                training = [
                    f"{sum(store['training_samples'] for store in run.lineage):,}",
                    ", ".join(dict.fromkeys(level_text(store["snr_db"]) for store in run.lineage)),
                    f"{sum(weight.numel() for weight in model.parameters()):,}",
                    f"{run.seconds() / 60:.1f}",
                ]
            rows.append([name, *training, f"{1000 * seconds:.1f}"])
        header = ["training phantoms", "their noise", "weights", "training, minutes"]
        return markdown_table(["method", *header, "inference, ms"], rows)

    def notes(self) -> list[str]:
        notes = []
        for name, evaluation in self.levels[0].items():
            notes += [f"{name}: {note}" for note in evaluation.run_notes()]
            for level in self.levels:
                left = level[name].scores.left_out(evaluation.final)
                notes += [
                    f"{name}, {level[name].noise}: {left[s]} phantoms have no {SCORES[s][0]}."
                    for s in HEADLINES
                    if s in left
                ]
        return notes + [CAVEAT] * any(e.published for one in self.levels for e in one.values())

    def csv(self) -> str:
        """A row for each noise level, method and phantom."""
        rows = [
            row | {"noise": evaluation.noise, "method": name}
            for level in self.levels
            for name, evaluation in level.items()
            for row in evaluation.scores.rows(evaluation.final)
        ]
        return csv_text(rows)

    def __str__(self) -> str:
        name, first = next(iter(self.levels[0].items()))
        count = len(first.scores.phantoms["sample"])
        parts = [
            f"Means over {count} {first.split} phantoms, with 95 % bootstrap intervals:",
            self.table(),
            f"Paired differences from {name}:",
            self.table(paired=True),
            "Training time is each run's own. Inference is for a phantom, on one core:",
            self.costs(),
            "\n".join(f"- {note}" for note in self.notes()),
        ]
        return "\n\n".join(parts)


def compare(
    store: Location,
    runs: Sequence[MethodLike] = (),
    *,
    split: str = "test",
    snr_db: Sequence[float | str] | None = None,
    stretch: bool = False,
    progress: bool = True,
) -> Comparison | Speeds | Outlines:
    """Score runs, the classical methods, and the shipped model if it has the store's grid.

    The noise levels are by default clean, 11 and 3 dB, or clean and tracked. All run on one core
    of the CPU, so that their times can be compared. A store of echoes gives wave speeds' scores.
    On lesions, the runs stand beside the MRF, and are tested against the first.
    """
    if shows_lesions(store, snr_db or None):
        outliners: dict[str, Outliner] = {}
        for outliner, given in ((Outliner.open(r or "hminet"), r) for r in (*runs, "mrf")):
            own = outliner.runs and not outliner.runs[0].shipped
            outliners[_name(Path(str(given)), outliners) if own else outliner.name] = outliner
        return score_outlines(
            outliners, store, split, ablate=False, stretch=stretch, shown=progress
        )
    (whole,) = open_complete(store)
    if whole.recipe.echoes:
        return score_speeds(_opened(runs), whole, split, snr_db or None, progress)
    usual = ("clean", "tracked") if whole.recipe.noise.tracked else LEVELS
    phantoms = [phantoms_of(whole, split, level) for level in snr_db or usual]
    opened = _opened([*[None] * (Run.open().grid == phantoms[0].grid), *runs])
    for method in opened.values():
        require_grid(method, phantoms[0])
    opened |= {label(name): Method(name) for name in CLASSICAL}
    threads = torch.get_num_threads()
    try:
        with threadpool_limits(1):
            torch.set_num_threads(1)
            levels = [{n: score(m, p, progress) for n, m in opened.items()} for p in phantoms]
    finally:
        torch.set_num_threads(threads)
    return Comparison(levels)


def _opened(runs: Sequence[MethodLike]) -> dict[str, Method]:
    opened: dict[str, Method] = {}
    for method in (Method.open(given, "cpu") for given in runs):
        run = method.run
        name = _name(run.folder, opened) if run and not run.shipped else label(method.name)
        opened[name] = method
    return opened


def _name(folder: Path, taken: Collection[str]) -> str:
    """A run's folder, as plain words that no table or spreadsheet takes for its own syntax."""
    name = re.sub(r"[^\w .-]+", "_", folder.resolve().name).lstrip("-")
    while name in taken or name in _RESERVED:
        name += " run"
    return name
