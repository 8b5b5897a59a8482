"""Three solvers on the same phantoms, one core each, meshing included. It needs NGSolve."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import shearsim
from benchmarks.measure import SHEARSIM, cost
from benchmarks.tune import PHANTOMS, SETTINGS, converged, timed
from shearsim.datasets.ranges import PARAMETERS
from tools.pages import write_table
from validation.cases import error

# Our time is that of the whole command, start-up included, over this many of each phantom.
_REPEATS = 1380 // len(PHANTOMS)


def ours(accuracy: float, references: list[np.ndarray]) -> tuple[float, list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        recipe, table, store = (Path(folder, name) for name in ("r.toml", "t.csv", "s.zarr"))
        recipe.write_text(f"solver.accuracy = {accuracy}")
        rows = [
            ",".join(map(str, phantom.model_dump().values())) for phantom in PHANTOMS
        ] * _REPEATS
        table.write_text("\n".join([",".join(PARAMETERS), *rows]))
        seconds = cost(
            *SHEARSIM, "generate", recipe, store, "--phantoms", table, one_core=True
        ).seconds
        movies = shearsim.open_store(store).displacement[: len(PHANTOMS)].values
    return seconds / len(rows), list(map(error, movies, references))


def peer(name: str, repeats: int, references: list[np.ndarray]) -> tuple[float, list[float]]:
    """The best of `repeats`, in this process: no start-up, no noise and no writing."""
    cases = zip(PHANTOMS, json.loads(SETTINGS.read_text())[name], references, strict=True)
    seconds, errors = zip(
        *(min(timed(name.split(",")[0], *case) for _ in range(repeats)) for case in cases),
        strict=True,
    )
    return float(np.mean(seconds)), list(errors)


def main() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    references = [converged(phantom) for phantom in PHANTOMS]
    with threadpool_limits(1):
        found = {
            "`shearsim generate`, default accuracy": ours(0.01, references),
            "`shearsim generate`, `accuracy = 0.019`": ours(0.019, references),
            "NGSolve, one setting for all": peer("ngsolve_peer, one for all", 2, references),
            "NGSolve, tuned to each phantom": peer("ngsolve_peer", 2, references),
            "tutorial DOLFINx, tuned to each phantom": peer("tutorial_peer", 1, references),
        }
    (default, _), (loosened, _), *_ = found.values()
    rows = [
        [name, f"{min(errors):.2f} to {max(errors):.2f}"]
        + [f"{seconds / unit:.3g}" for unit in (1, default, loosened)]
        for name, (seconds, errors) in found.items()
    ]
    header = ["solver", "error, %", "seconds a phantom", "over row 1", "over row 2"]
    write_table("benchmarks.md", "race", header, rows)


if __name__ == "__main__":
    main()
