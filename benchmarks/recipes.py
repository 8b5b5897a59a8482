"""What a sample of each recipe in the gallery costs, through `shearsim generate` on one core."""

import tempfile
from pathlib import Path

from benchmarks.measure import SHEARSIM, cost
from tools.gallery import recipes
from tools.pages import write_table

COUNTS = {"paper": 500, "realistic": 500, "cirs049": 160, "qiba": 14}
OTHERS, SEED = 12, 77


def generating(recipe: Path, count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store.zarr")
        found = cost(
            *SHEARSIM, "generate", recipe, store, "--count", count, "--seed", SEED, one_core=True
        )
    return found.seconds, max(found.worker_mb)


if __name__ == "__main__":
    rows = []
    for recipe, picture in recipes():
        count = COUNTS.get(picture.stem, OTHERS)
        # The first run may compile. The second is the start-up, and one sample.
        _, one, (many, megabytes) = (generating(recipe, n) for n in (1, 1, count + 1))
        rows.append([picture.stem.replace("-", " "), count, (many - one[0]) / count, megabytes])
    header = ["recipe", "samples", "seconds each", "over `paper`", "worker's MB"]
    rows = [[name, n, f"{s:.3f}", f"{s / rows[0][2]:.1f}", f"{mb:.0f}"] for name, n, s, mb in rows]
    write_table("benchmarks.md", "recipes", header, rows)
