"""5000 samples in one solver process, to show that its memory stays flat."""

import tempfile

import numpy as np

from benchmarks.measure import SHEARSIM, cost
from tools.pages import write_table

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        spent = cost(
            *SHEARSIM, "generate", "paper", folder, "--count", 5000, "--seed", 1, "--workers", 1
        )
    rows = [
        [name, *(f"{part.max():.0f}" for part in np.array_split(sizes, 5))]
        for name, sizes in (("solver", spent.worker_mb), ("parent", spent.parent_mb))
    ]
    write_table("benchmarks.md", "endurance", ["peak MB in each fifth of the run", *"12345"], rows)
