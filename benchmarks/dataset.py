"""The paper's whole dataset: making it, checking it and reading it, through what users call."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr
from distributed import Client, LocalCluster

import shearsim
from benchmarks.measure import SHEARSIM, cost
from shearsim.datasets.estimate import estimate
from shearsim.datasets.plan import Plan
from tools.pages import DOCS, write_table


def making(folder: Path) -> Path:
    store, rows, seconds = folder / "paper.zarr", [], []
    for workers in 1, 2:
        shutil.rmtree(store, ignore_errors=True)
        spent = cost(*SHEARSIM, "generate", "paper", store, "--workers", workers)
        seconds.append(spent.seconds)
        memory = f"{max(spent.worker_mb):.0f}", f"{max(spent.parent_mb):.0f}"
        rows.append([workers, f"{spent.seconds:.0f}", f"{seconds[0] / spent.seconds:.2f}", *memory])
    header = ["workers", "seconds", "speed-up", "MB, each worker", "MB, parent"]
    write_table("benchmarks.md", "dataset", header, rows)
    return store


def commands(folder: Path, store: Path) -> None:
    few, cold = ("generate", "paper", "--count", 24), os.environ | {"XDG_CACHE_HOME": str(folder)}
    timed = {
        "`./run true`": cost(DOCS.parent / "run", "true"),
        "`shearsim --help`": cost(*SHEARSIM, "--help"),
        "`generate --count 24`, the first time on a machine": cost(
            *SHEARSIM, *few, folder / "a", env=cold
        ),
        "`generate --count 24`": cost(*SHEARSIM, *few, folder / "b"),
        "`generate` again on the finished 1380": cost(*SHEARSIM, "generate", "paper", store),
        "`status`": cost(*SHEARSIM, "status", store),
        "`status --quick`": cost(*SHEARSIM, "status", store, "--quick"),
        "`verify`": cost(*SHEARSIM, "verify", store),
        "`show`, picture": cost(*SHEARSIM, "show", store, "-o", folder / "a.png"),
        "`show`, film": cost(*SHEARSIM, "show", store, "-o", folder / "a.gif"),
        "`export`, MATLAB": cost(*SHEARSIM, "export", store, "-o", folder / "a.mat"),
        "`export`, ParaView": cost(*SHEARSIM, "export", store, "-o", folder / "a.vtkhdf"),
    }
    rows = [[name, f"{spent.seconds:.2f}"] for name, spent in timed.items()]
    write_table("benchmarks.md", "commands", ["command", "seconds"], rows)


def reading(store: Path) -> None:
    direct = shearsim.open_store(store, chunks=None)
    arrays = {
        "`open_store(chunks=None)`, clean": direct.displacement,
        "`open_store(chunks=None)`, stored noise": direct.displacement_noisy,
        "`open_store(chunks=None, snr_db=3)`": shearsim.open_store(
            store, chunks=None, snr_db=3
        ).displacement_noisy,
        "`open_store()`, through Dask": shearsim.open_store(store).displacement,
        "Zarr alone, clean": zarr.open_array(store / "displacement", mode="r"),
    }
    rows, cores = [], os.sched_getaffinity(0)
    _pin_threads([min(cores)])
    for name, array in arrays.items():
        order, started = np.random.default_rng(0).permutation(1380)[:600], time.perf_counter()
        for index in order.tolist():
            np.asarray(array[index])
        rows.append([name, f"{len(order) / (time.perf_counter() - started):.0f}"])
    _pin_threads(cores)
    write_table("benchmarks.md", "reading", ["reader", "random samples a second"], rows)


def _pin_threads(cores) -> None:
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)


def at_scale(folder: Path, store: Path) -> None:
    started = time.perf_counter()
    large = Plan("paper", folder / "large.zarr", 100_000).create()
    planned = time.perf_counter()
    shearsim.open_store(folder / "large.zarr")
    opened = time.perf_counter()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="400MB", **local) as cluster,
        Client(cluster),
    ):
        movies, reducing = shearsim.open_store(store).displacement, time.perf_counter()
        movies.std(["time", "axial", "lateral"]).compute()
        reduced = time.perf_counter()
    size = sum(path.stat().st_size for path in store.rglob("*"))
    rows = [
        ["size of the 1380 samples", f"{size / 1e9:.2f} GB"],
        [
            f"`std` by push over their {movies.nbytes / 1e9:.1f} GB, two Dask workers of 400 MB",
            f"{reduced - reducing:.0f} s",
        ],
        ["planning 100,000 samples", f"{planned - started:.2f} s"],
        ["opening them", f"{opened - planned:.2f} s"],
        ["their files when full, counted from the layout", f"{estimate(large).files:,}"],
    ]
    write_table("benchmarks.md", "scale", ["what", "measured"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        paper = making(Path(scratch))
        commands(Path(scratch), paper)
        reading(paper)
        at_scale(Path(scratch), paper)
