"""The whole pipeline at a size that a laptop gets through in about a minute."""

import sys
from pathlib import Path

from shearsim.datasets.generate import generate
from shearsim.datasets.recipe import load_recipe
from shearsim.report import write_results
from shearsim.train.evaluation import evaluate
from shearsim.train.settings import load_settings
from shearsim.train.stages import fit

# Plain stiff inclusions, seen by two of the paper's pushes on a coarser grid.
RECIPE = load_recipe(
    "paper",
    count=500,
    phantom={"diameter_mm": (4, 8), "inclusion_kpa": (40, 100), "background_kpa": (15, 30)},
    push={"count": 2},
    tracking={
        "frames": 22,
        "frame_rate_khz": 4,
        "top_mm": 14,
        "axial_pixels": 24,
        "axial_step_mm": 0.5,
    },
    solver={"accuracy": 0.02},
)
SETTINGS = load_settings(flips=True, compact={"width": 16, "epochs": 30})


def demo(folder: Path) -> None:
    """Like the commands that it stands for, it resumes where it stopped."""
    store, run = folder / "phantoms.zarr", folder / "run"
    print(f"1 of 3: simulating {RECIPE.count} phantoms into {store}", file=sys.stderr)
    generate(RECIPE, store)
    print(f"2 of 3: training a compact model into {run}", file=sys.stderr)
    fit(store, run, SETTINGS, device="cpu")
    print("3 of 3: scoring the test split", file=sys.stderr)
    evaluation = evaluate(run, store)
    print(evaluation)
    print(f"\nOpen {write_results(evaluation, folder)} in a browser.")
