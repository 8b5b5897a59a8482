"""HMINet or the MRF, behind one interface. The MRF needs no PyTorch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shearsim.base import InputError, RunError, suggestion
from shearsim.imaging.mrf import segment_pair
from shearsim.imaging.pairs import MODALITIES, Pair
from shearsim.train.folds import fold_folder

if TYPE_CHECKING:
    from shearsim.train.run import Run
    from shearsim.train.segmenter import Segmenter

_BUILT_IN = "mrf", "hminet"


@dataclass(frozen=True)
class Outliner:
    """With no runs it is the MRF. With several, they are the folds of a cross-validation."""

    name: str
    runs: tuple["Run", ...] = ()
    models: tuple["Segmenter", ...] = ()

    @classmethod
    def open(cls, method: str | os.PathLike[str], device: str = "auto") -> "Outliner":
        """A run's folder, the folder of all its folds, "hminet" for the shipped run, or "mrf"."""
        folder, name = Path(method), str(method).lower()
        folds = sorted(folder.glob(f"{fold_folder(Path(), '*')}/run.json"))
        if not folds and not (folder / "run.json").exists():
            if name == "mrf":
                return cls(name)
            if name not in _BUILT_IN and not folder.exists():
                raise RunError(f"{method} outlines no lesions; {suggestion(name, _BUILT_IN)}")
        from shearsim.train.devices import placed
        from shearsim.train.run import Run

        runs = [Run.open(folds[0].parent if folds else method)]
        if (model := runs[0].settings.model) != "hminet":
            raise InputError(f"{method} is {model}, which outlines no lesions; use hminet or mrf")
        if folds:
            count = runs[0].settings.hminet.folds or 0
            if len(folds) != count:
                raise RunError(f"{method} has {len(folds)} of its {count} folds; train it again")
            runs = [Run.open(fold_folder(folder, fold)) for fold in range(1, count + 1)]
        return cls("hminet", tuple(runs), tuple(placed(run.load(), device) for run in runs))

    @property
    def modalities(self) -> tuple[str, ...]:
        return self.models[0].modalities if self.models else MODALITIES

    def holding_out(self, fold: int) -> "Outliner":
        return Outliner(self.name, self.runs[fold - 1 : fold], self.models[fold - 1 : fold])

    def mask(self, pair: Pair) -> np.ndarray:
        """Several folds vote, by their mean probability."""
        if not self.models:
            return segment_pair(pair).mask
        probability = np.mean([model.probability(pair) for model in self.models], axis=0)
        if not np.isfinite(probability).all():
            raise RunError(f"the run in {self.runs[0].folder} gives NaN or infinity")
        return probability > 0.5

    def saliency(self, pair: Pair, reference: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """As `Segmenter.saliency`. Several folds give their mean."""
        if reference is None:
            raise InputError("saliency: it needs a reference mask")
        images, counts = zip(*(one.saliency(pair, reference) for one in self.models), strict=True)
        return np.mean(images, axis=0), np.mean(counts, axis=0)
