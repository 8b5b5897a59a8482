"""The model card's tables: `python -m validation.model FOLDER [NGSOLVE_FOLDER]`.

The stores are made in FOLDER, and kept. Phantoms within the model's range lie in test bins.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from threadpoolctl import threadpool_limits

import shearsim
from shearsim.datasets.noise import with_noise
from shearsim.imaging.metrics import map_scores, mask_scores
from shearsim.train import export_onnx, load_model, predict
from shearsim.train.devices import use_cpu
from shearsim.train.models import new_model
from shearsim.train.scores import HEADLINES, SCORES
from shearsim.train.settings import Settings
from tools.pages import write_table

PAGE, SEED = "model.md", 61
COLUMNS = [SCORES[name][0] for name in HEADLINES]
# What the model must refuse: other phantoms, other acquisitions, and movies that are mishandled.
BEYOND = {
    "inclusion of 130 to 300 kPa": {"phantom": {"inclusion_kpa": (130, 300)}},
    "inclusion of 2 to 6 kPa": {"phantom": {"inclusion_kpa": (2, 6)}},
    "background of 42 to 120 kPa": {"phantom": {"background_kpa": (42, 120)}},
    "background of 4 to 8 kPa": {"phantom": {"background_kpa": (4, 8)}},
}
MISHANDLED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "velocity": lambda movies: np.gradient(movies, axis=1),
    "reversed time": lambda movies: movies[:, ::-1],
    "pure noise": lambda movies: with_noise(movies, 0, SEED, int(movies.sum()) % 9973) - movies,
}
UNDECLARED = {
    "inclusion of 1 to 2.5 mm": {"phantom": {"diameter_mm": (1, 2.5)}},
    "inclusion of 14 to 17 mm": {"phantom": {"diameter_mm": (14, 17)}},
    "inclusion cut by the far edge": {"phantom": {"diameter_mm": (5, 10), "x_mm": (26.5, 29)}},
    "distant walls": {"domain": {"margin_mm": 300}},
    "a push of 0.8 ms": {"push": {"duration_ms": 0.8}},
    "lines 1 mm further out": {"push": {"x_mm": 5.25}, "tracking": {"offset_mm": 5}},
}
_KEYS = "lateral_step_mm", "lateral_pixels", "frame_rate_khz", "frames"
OTHER_GRIDS = {
    "lines every 0.25 mm, at 10 kHz": dict(zip(_KEYS, (0.25, 28, 10, 88), strict=True)),
    "lines every 0.5 mm, at 5 kHz": dict(zip(_KEYS, (0.5, 14, 5, 45), strict=True)),
    "rows every 0.5 mm": {"axial_step_mm": 0.5, "axial_pixels": 42},
}


class Study:
    def __init__(
        self, folder: Path, run: str | None = None, seed: int = SEED, recipe: str = "paper"
    ) -> None:
        self.recipe = recipe
        self.folder, self.run, self.seed, self.model = folder, run, seed, load_model(run)

    def store(self, name: str, count: int, **changes) -> Path:
        path = self.folder / f"{self.recipe}-{name.replace(' ', '-')}.zarr"
        # Some of the ranges beyond the model's hold no test bin.
        split = {"by": "index"} if name in BEYOND else {"samples": (0, 0, 1)}
        recipe = shearsim.load_recipe(self.recipe, split=split, **changes)
        shearsim.generate(recipe, path, count=count, seed=self.seed, progress=False)
        return path

    def usual(self) -> Path:
        return self.store("usual", 300)

    def plain(self) -> Path:
        return self.store("plain", 300, phantom={"diameter_mm": 0})

    def invalid(self, cases: Iterator[np.ndarray]) -> np.ndarray:
        return np.array([not self.model.predict(one).valid for one in cases])

    def mishandled(self) -> dict[str, np.ndarray]:
        clean = list(movies(self.usual(), None, 50))
        return {
            name: self.invalid(with_noise(change(one), 11, SEED, 0) for one in clean)
            for name, change in MISHANDLED.items()
        }

    def validity(self) -> None:
        def row(name: str, flags: np.ndarray) -> list:
            return [name, len(flags), f"{100 * flags.mean():.1f}"]

        beyond = {n: self.invalid(movies(self.store(n, 50, **c))) for n, c in BEYOND.items()}
        beyond |= self.mishandled()
        rows = [row(name, flags) for name, flags in beyond.items()]
        rows.append(row("**all of the above**", np.concatenate(list(beyond.values()))))
        for name, changes in UNDECLARED.items():
            rows.append(row(name, self.invalid(movies(self.store(name, 30, **changes)))))
        for level in None, 11, 3:
            flags = [self.invalid(movies(store, level)) for store in (self.usual(), self.plain())]
            name = f"**in range, {f'at {level} dB' if level else 'clean'}**"
            rows.append(row(name, np.concatenate(flags)))
        write_table(PAGE, "validity", ["input", "cases", "% marked invalid"], rows)

    def false_lesions(self) -> None:
        rows = []
        for level in None, 11, 3:
            found = [self.model.estimate(one).mask.any() for one in movies(self.plain(), level)]
            rows.append([f"{level} dB" if level else "clean", len(found), sum(found)])
        write_table(PAGE, "lesions", ["noise", "phantoms", "given a lesion"], rows)

    def other_fields(self, ngsolve: Path | None) -> None:
        """Rows with the same phantoms also have the same noise."""
        tight = self.store("tight", 80, solver={"accuracy": 0.001})
        rows = [
            self.scored(f"80 phantoms at accuracy {accuracy}", movies(store, 11, 80), store)
            for accuracy, store in ((0.01, self.usual()), (0.001, tight))
        ]
        if ngsolve:
            ours = self.folder / "ngsolve.zarr"
            shearsim.generate("paper", ours, phantoms=ngsolve / "phantoms.csv", progress=False)
            theirs = np.load(ngsolve / "displacement.npz")["displacement"]
            for solver, fields in ("shearsim", list(movies(ours, None))), ("NGSolve", theirs):
                noisy = (
                    with_noise(f, 11, SEED, i, d) for d in range(20) for i, f in enumerate(fields)
                )
                rows.append(self.scored(f"3 hard phantoms × 20 noises, by {solver}", noisy, ours))
        write_table(PAGE, "fields", ["fields, at 11 dB", *COLUMNS, "% valid"], rows)

    def resampled(self) -> None:
        rows = []
        for name, tracking in {"the model's own": {}, **OTHER_GRIDS}.items():
            store = self.store(name, 40, tracking=tracking, noise={"snr_db": 20})
            maps = predict(store, model=self.run, progress=False)
            found = zip(
                maps.modulus.values, maps["mask"].values == 1, maps.valid.values, strict=True
            )
            rows.append(_row(name, found, self.usual()))
        write_table(PAGE, "grids", ["40 phantoms' grid, at 20 dB", *COLUMNS, "% valid"], rows)

    def scored(self, name: str, cases: Iterator[np.ndarray], labels: Path) -> list:
        return _row(name, map(self.model.predict, cases), labels)

    def speed(self) -> None:
        """Medians over 30 phantoms. The paper's stack has its full width, and untrained weights."""
        cases = list(movies(self.usual(), 11, 30))
        stack = new_model(Settings(model="paper"), self.model.grid)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        with tempfile.TemporaryDirectory() as folder:
            export_onnx(self.run, path := Path(folder, "compact.onnx"))
            session = onnxruntime.InferenceSession(path, options)

        def exported(one: np.ndarray) -> np.ndarray:
            return session.run(None, {"displacement": one[None]})[0][0]

        use_cpu(1)
        with threadpool_limits(1):
            times = {
                "compact, `predict` with all its checks": _median(self.model.predict, cases),
                "compact, the network alone": _median(self.model.estimate, cases),
                "compact, under onnxruntime": _median(exported, cases),
                "the paper's stack": (slowest := _median(stack.estimate, cases[:7])),
            }
        rows = [[name, f"{1000 * s:.1f}", f"{slowest / s:.0f}"] for name, s in times.items()]
        write_table(PAGE, "speed", ["on one core", "ms a phantom", "times the stack's speed"], rows)
        apart = np.nanmax([abs(exported(c) / self.model.predict(c).modulus - 1) for c in cases])
        print(f"ONNX and PyTorch {torch.__version__} differ by at most {apart:.0e} of the modulus")


def movies(store: Path, snr_db: float | None = 11, count: int | None = None) -> Iterator:
    data = shearsim.open_store(store, snr_db=snr_db, chunks=None).isel(sample=slice(count))
    return (one.values for one in data["displacement_noisy" if snr_db else "displacement"])


def _row(name: str, found: Iterator, labels: Path) -> list:
    """The means over the valid maps. The labels repeat if there are more maps."""
    data, scores, valid = shearsim.open_store(labels, chunks=None), [], []
    for number, (modulus, mask, ok) in enumerate(found):
        truth = data.isel(sample=number % data.sizes["sample"])
        valid.append(ok)
        if ok:
            inside = truth["mask"].values
            scores.append(
                map_scores(modulus, truth.modulus, inside) | mask_scores(mask, inside, (1, 1))
            )
    means = (f"{np.mean([s[key] for s in scores]):.{SCORES[key][1]}f}" for key in HEADLINES)
    return [name, *means, f"{100 * np.mean(valid):.0f}"]


def _median(function: Callable, cases: list[np.ndarray]) -> float:
    times = []
    for case in cases:
        started = time.perf_counter()
        function(case)
        times.append(time.perf_counter() - started)
    return float(np.median(times))


if __name__ == "__main__":
    study = Study(Path(sys.argv[1]))
    study.false_lesions()
    study.other_fields(Path(sys.argv[2]) if sys.argv[2:] else None)
    study.validity()
    study.resampled()
    study.speed()
