"""A trained model or a classical estimator, behind one interface."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shearsim.base import InputError, RunError, suggestion
from shearsim.datasets.recipe import Recipe
from shearsim.train.classical import CLASSICAL, prepared
from shearsim.train.devices import Machine, placed
from shearsim.train.mapper import Mapper
from shearsim.train.run import DESCRIPTION, SHIPPED, Run
from shearsim.train.settings import Valid
from shearsim.train.validity import Estimate

type MethodLike = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Method:
    name: str
    """The model's, or the classical estimator's."""
    run: Run | None = None
    model: Mapper | None = None

    @classmethod
    def open(cls, method: MethodLike = None, device: str = "auto") -> "Method":
        """A run's folder, a shipped model or a classical estimator. By default, `compact`."""
        machine, name = Machine(device=device), str(method).lower().replace("-", "_")
        if method is not None and not (Path(method) / DESCRIPTION).exists():
            if name in CLASSICAL:
                return cls(name)
            known = [*os.listdir(SHIPPED), *(name.replace("_", "-") for name in CLASSICAL)]
            if name not in known and not Path(method).exists():
                hint = suggestion(name, known)
                if name == "mrf":
                    raise InputError("mrf outlines lesions, in a harmonic or a strain store")
                raise RunError(f"{method} does not exist, and is no built-in method; {hint}")
        run = Run.open(method)
        run.grid  # noqa: B018  It refuses a model that takes no waves.
        name = run.folder.name if run.shipped else run.settings.model
        return cls(name, run, placed(run.load(), machine.device))

    @property
    def valid(self) -> Valid | None:
        return self.model.settings.valid if self.model else None

    def require_maps(self) -> None:
        if self.name == "st3dcnn":
            raise InputError(
                "st3dcnn gives wave speeds, not maps; evaluate it on a store of echoes"
            )

    def estimate(self, movies: np.ndarray, recipe: Recipe) -> Estimate:
        """From one phantom's movies, which lie on the recipe's grid."""
        if self.model:
            return self.model.estimate(movies)
        return Estimate(CLASSICAL[self.name](prepared(movies, recipe), recipe))

    def outputs(self, estimate: Estimate) -> dict[str, Estimate]:
        """What is scored, by name. The final map is last."""
        if estimate.first_stage is None:
            return {self.name: estimate}
        return {"first_stage": Estimate(estimate.first_stage), "denoised": estimate}
