"""The whole pipeline at a size that a laptop gets through in a few minutes."""

import sys
from pathlib import Path

from shearsim.datasets.generate import generate
from shearsim.datasets.recipe import load_recipe
from shearsim.report import write_results
from shearsim.train.evaluation import evaluate
from shearsim.train.settings import load_settings
from shearsim.train.stages import fit

# The paper's phantoms, with larger inclusions, seen by two pushes on a coarser grid.
RECIPE = load_recipe(
    "paper",
    count=400,
    phantom={"diameter_mm": (5, 9)},
    push={"count": 2},
    tracking={
        "frames": 28,
        "frame_rate_khz": 4,
        "top_mm": 12,
        "axial_pixels": 24,
        "axial_step_mm": 0.65,
    },
    solver={"accuracy": 0.05},
)
_SHORT = {"schedule": "cosine", "learning_rate": 4e-3, "batch": 8, "frozen_statistics": 0.8}
SETTINGS = load_settings(
    flips=True,
    reconstruction={"width": 4, "epochs": 10, **_SHORT},
    denoiser={"width": 8, "epochs": 16, "epochs_per_draw": 8, **_SHORT},
)


def demo(folder: Path) -> None:
    """Like the commands that it stands for, it resumes where it stopped."""
    store, run = folder / "phantoms.zarr", folder / "run"
    print(f"1 of 3: simulating {RECIPE.count} phantoms into {store}", file=sys.stderr)
    generate(RECIPE, store)
    print(f"2 of 3: training both stages into {run}", file=sys.stderr)
    fit(store, run, SETTINGS, processes=1)
    print("3 of 3: scoring the test split", file=sys.stderr)
    evaluation = evaluate(run, store)
    print(evaluation)
    print(f"\nOpen {write_results(evaluation, folder)} in a browser.")
