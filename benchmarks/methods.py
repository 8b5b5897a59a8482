"""The results page: `python -m benchmarks.methods FOLDER` trains what is missing, and compares."""

import sys
from pathlib import Path

import shearsim
from shearsim.report import write_comparison
from shearsim.train import compare, fit
from tools.pages import DOCS, with_part

# No other store of the project has this seed, so the test split is fresh.
SEED = 6
RUNS = "compact-1010", "paper", "neidhardt", "dswe-net"

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    shearsim.generate("paper", store := folder / "paper.zarr", seed=SEED)
    for name in RUNS:
        fit(store, folder / name, Path(__file__).parent / "results" / f"{name}.toml")
    comparison = compare(store, [folder / name for name in RUNS])
    write_comparison(comparison, folder)
    (DOCS / "results.md").write_text(with_part("results.md", "comparison", str(comparison)))
