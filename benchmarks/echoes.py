"""RF synthesis and beamforming beside PyMUST, and a sample of each recipe, on one core."""

import os
import time
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.recipes import generating
from shearsim.simulate.echoes import channel_rf
from tools.pages import write_table
from validation.echoes import SCANNER, few_scatterers, imaged, peer_images, peer_rf, record

FRAMES = 70


def seconds(function: Callable, *arguments, repeats: int = 3, **options) -> float:
    """The least of some runs, so that compiling is left out."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - started)
    return min(times)


def beside_pymust() -> list[list]:
    rows, random = [], np.random.default_rng(0)
    for count, depth_mm in (1000, 20), (20_000, 40):
        scatterers, listening = few_scatterers(count, depth_mm), record(depth_mm * 1.15)
        theirs = seconds(peer_rf, scatterers, 0.5, repeats=2)
        ours = seconds(channel_rf, scatterers, SCANNER, *listening, db_cm_mhz=0.5)
        rows.append([f"RF of {count:,} scatterers, one frame", ours, theirs])
    motion = random.uniform(-10, 10, (count, 2, FRAMES)).astype(np.float32)
    ours = seconds(channel_rf, scatterers, SCANNER, *listening, motion, 0.5)
    rows.append([f"the same, {FRAMES} frames (PyMUST's time multiplied)", ours, FRAMES * theirs])
    for depth_mm, lines in (20, 32), (40, 128):
        channels, samples = record(depth_mm)
        rf = random.standard_normal((FRAMES, samples, SCANNER.elements), np.float32)
        z, x = np.arange(5, depth_mm, 0.077), 0.3 * (np.arange(lines) - lines / 2)
        ours, theirs = (
            seconds(imaged, rf, channels, z, x),
            seconds(peer_images, rf, z, x, repeats=2),
        )
        rows.append([f"{FRAMES} frames from RF to images of {len(z)} × {lines}", ours, theirs])
    return [
        [name, f"{a:.3f}", f"{b:.3g}" if b < 100 else f"{b:.0f}", f"{b / a:.0f}"]
        for name, a, b in rows
    ]


def sample_row(recipe: str) -> list[str]:
    _, one, (many, megabytes) = (generating(recipe, count) for count in (1, 1, 11))
    return [f"`{recipe}`", f"{(many - one[0]) / 10:.1f}", f"{megabytes:.0f}"]


if __name__ == "__main__":
    rows = list(map(sample_row, ("tracked", "echoes", "liver")))
    write_table("benchmarks.md", "echo recipes", ["recipe", "seconds each", "worker's MB"], rows)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with threadpool_limits(1):
        header = ["", "shearsim, s", "PyMUST, s", "times as fast"]
        write_table("benchmarks.md", "pymust", header, beside_pymust())
