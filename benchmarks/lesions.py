"""A sample of each recipe of lesions, and each way to outline one, on one core."""

import os
import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import shearsim
from benchmarks.echoes import sample_row, seconds
from benchmarks.measure import SHEARSIM, cost
from shearsim.imaging import mrf
from shearsim.imaging.pairs import resized
from shearsim.train import load_model
from shearsim.train.devices import use_cpu
from tools.pages import write_table

COUNT = 20
PAPERS, LARGE = (384, 294), (1536, 1176)


def outlines(folder: Path) -> list[list]:
    use_cpu(1)
    rows = []
    for name, recipe, second, outline, shapes in (
        ("HMINet", "harmonic", "hmi", load_model("hminet").predict, [(144, 144), PAPERS, LARGE]),
        ("the MRF", "strain", "strain", mrf.segment, [PAPERS, LARGE]),
    ):
        data = shearsim.open_store(store := folder / recipe, chunks=None)
        for shape in shapes:
            pairs = ([resized(data[n][i], shape) for n in ("b_mode", second)] for i in range(COUNT))
            times = [seconds(outline, *pair, repeats=2) for pair in pairs]
            what = "{} on {} × {} pixels".format(name, *shape)
            rows.append([what, f"{np.median(times):.3f} (slowest {max(times):.3f})", ""])
        np.savez(file := folder / "lesion.npz", b_mode=data.b_mode[0], **{second: data[second][0]})
        for what, given in (
            ("one lesion's files", ("--b-mode", file, f"--{second}", file)),
            (f"a store of {COUNT}", [store]),
        ):
            took = cost(*SHEARSIM, "segment", *given, "-o", folder / "out", one_core=True)
            rows.append(
                [
                    f"`segment` by {name}, {what}",
                    f"{took.seconds:.1f}",
                    f"{max(took.parent_mb):.0f}",
                ]
            )
    return rows


if __name__ == "__main__":
    rows = [
        [f"a sample of {name}", *rest] for name, *rest in map(sample_row, ("harmonic", "strain"))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        for recipe in "harmonic", "strain":
            shearsim.generate(recipe, Path(scratch, recipe), count=COUNT, seed=93)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        with threadpool_limits(1):
            rows += outlines(Path(scratch))
    write_table("benchmarks.md", "lesions", ["", "seconds", "MB"], rows)
