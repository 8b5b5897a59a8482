"""`predict`, `import` and the ONNX export, as whole commands on small and large inputs."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.io
from scipy import ndimage

import shearsim
from benchmarks.measure import SHEARSIM, cost
from tools.pages import write_table


def inputs(store: str, folder: Path) -> None:
    movies = shearsim.open_store(store, chunks=None).displacement_noisy
    np.save(folder / "one.npy", movies[0])
    np.save(folder / "many.npy", movies[:300])
    # A scanner's finer grid, with 30 times the values.
    fine = ndimage.zoom(movies[0].values, (1, 2, 3, 5), order=1).transpose(2, 3, 1, 0)
    ends = {name: movies[name].values[[0, -1]] for name in ("axial", "lateral", "time")}
    z, x, t = (
        np.linspace(*pair, size) for pair, size in zip(ends.values(), fine.shape, strict=False)
    )
    scipy.io.savemat(
        folder / "fine.mat", {"arfidata_pushes": fine, "axial": z, "lat": x, "t": t / 1e3}
    )


if __name__ == "__main__":
    store, rows = str(Path(sys.argv[1]).resolve()), []
    out, fine = ("-o", "maps.zarr"), ("fine.mat", "--set", "spacing_mm=3.5", "--set", "focus_mm=20")
    commands = {
        "`predict`, one phantom": ("predict", "one.npy", *out),
        "`predict`, one on a grid 30 times as fine": ("predict", *fine, *out),
        "the same by `time-of-flight`": ("predict", *fine, *out, "--model", "time-of-flight"),
        "the same by `lpvi`": ("predict", *fine, *out, "--model", "lpvi"),
        "`predict`, a store of 1380": ("predict", store, *out),
        "`import`, one phantom": ("import", "one.npy", "one.zarr", "--set", "unit=um"),
        "`import`, 300": ("import", "many.npy", "many.zarr", "--set", "unit=um"),
        "`export` to ONNX": ("export", "compact", "-o", "compact.onnx"),
    }
    with tempfile.TemporaryDirectory() as folder:
        inputs(store, Path(folder))
        for name, command in commands.items():
            spent = cost(*SHEARSIM, *command, one_core=True, cwd=folder)
            rows.append([name, f"{spent.seconds:.1f}", f"{max(spent.parent_mb):.0f}"])
    write_table("benchmarks.md", "prediction", ["command", "seconds", "peak MB"], rows)
