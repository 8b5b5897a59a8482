"""A training step beside plain loops, the loader beside the step, and the commands."""

import itertools
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from benchmarks.measure import SHEARSIM, cost
from benchmarks.plain import plain_forward
from shearsim.datasets.launchers import usable_cores
from shearsim.train import WaveDataset
from shearsim.train.devices import Machine, use_cpu
from shearsim.train.networks.reconstruction import Reconstruction
from tools.pages import write_table

BATCH = 8


def step(store: str, plain: bool, width: int = 16, unit: str = "region", steps: int = 3):
    """Seconds an item, peak MB, and the first output."""
    if not plain:
        use_cpu(usable_cores())
    torch.manual_seed(0)
    network = Reconstruction(width, patches=unit == "patch")
    optimizer = torch.optim.Adam(network.parameters(), fused=not plain or None)
    batch = next(iter(DataLoader(WaveDataset(store, unit=unit), BATCH)))
    mixed, times, outputs = Machine(device="cpu").mixed and not plain, [], []
    for _ in range(steps + 1):
        started = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            output = plain_forward(network, batch["movie"]) if plain else network(batch["movie"])
        optimizer.zero_grad()
        (output - batch["modulus"] / 100).abs().mean().backward()
        optimizer.step()
        times.append(time.perf_counter() - started)
        outputs.append(output.detach().numpy())
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return statistics.median(times[1:]) / BATCH, peak_mb, outputs[0]


def apart(function, *arguments):
    """In a new process, as the allocator's settings would carry over."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def steps(store: str) -> None:
    plain, ours = (apart(step, store, plain) for plain in (True, False))
    rows = [
        [name, f"{seconds:.3f}", f"{plain[0] / seconds:.2f}", f"{peak_mb:.0f}", f"{error:.0e}"]
        for name, (seconds, peak_mb, output) in {"plain loops": plain, "shearsim": ours}.items()
        for error in [abs(output - plain[2]).max() / abs(plain[2]).max()]
    ]
    header = ["first stage", "seconds a region", "speed-up", "peak MB", "largest difference"]
    write_table("benchmarks.md", "step", header, rows)


def loading(store: str, unit: str, items: int) -> float:
    use_cpu(1)
    loader = DataLoader(WaveDataset(store, unit=unit), BATCH)
    started = time.perf_counter()
    count = sum(len(batch["mask"]) for batch in itertools.islice(loader, items // BATCH))
    return (time.perf_counter() - started) / count


def loader(store: str) -> None:
    rows = []
    # Whole blocks of 64 phantoms, since each is read at its first use.
    for unit, items in ("region", 1024), ("patch", 8192):
        seconds = apart(loading, store, unit, items)
        shares = (seconds / apart(step, store, False, width, unit, 2)[0] for width in (16, 4))
        rows.append([unit, f"{1 / seconds:.0f}", *(f"{100 * share:.1f}" for share in shares)])
    header = ["item", "items a second", "% of a step at width 16", "at width 4"]
    write_table("benchmarks.md", "loader", header, rows)


def commands() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store, run = Path(folder) / "phantoms.zarr", Path(folder) / "run"
        cold = os.environ | {"XDG_CACHE_HOME": folder}
        timed = {
            "`demo`, the first time on a machine": cost(*SHEARSIM, "demo", folder, env=cold),
            "`evaluate` of its run": cost(*SHEARSIM, "evaluate", run, store),
        }
    rows = [[name, f"{spent.seconds:.0f}"] for name, spent in timed.items()]
    write_table("benchmarks.md", "demo", ["command", "seconds"], rows)


if __name__ == "__main__":
    steps(sys.argv[1])
    loader(sys.argv[1])
    commands()
