"""Find each peer's cheapest setting that comes within 1 % on each phantom of the race.

A user has no converged run to tune against, so this favours the peers.
Orders 4 and 7 were tried for NGSolve, and were slower than these.
"""

import importlib
import itertools
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from shearsim import Phantom
from shearsim.simulate.solve import converge
from validation.cases import error, paper_case, refined

SETTINGS = Path(__file__).with_name("peer_settings.json")
PHANTOMS = [paper_case(index)[0] for index in range(5)]
# The orders that each peer may use, each with a cell size in mm that is too coarse to pass.
START = {"ngsolve_peer": {5: 2.8, 6: 3.6}, "tutorial_peer": {2: 0.66}}
_SHRINK = 0.92
_MOST_STEPS = 6


def converged(phantom: Phantom) -> np.ndarray:
    return refined(phantom, converge(phantom, paper_case(0)[1])[1])[0]


def timed(peer: str, phantom: Phantom, setting: dict, reference: np.ndarray) -> tuple[float, float]:
    """Seconds, and the error in per cent."""
    solve = importlib.import_module(f"benchmarks.{peer}").solve
    started = time.perf_counter()
    movie = solve(phantom, **setting)
    return time.perf_counter() - started, error(movie, reference)


def cheapest(peer: str, phantom: Phantom) -> dict:
    """For each order, shrink the cells until one size passes; then trade time steps for cells."""
    reference, passed = converged(phantom), []
    for order, coarse in START[peer].items():
        steps, sizes_that_passed = _MOST_STEPS, 0
        for shrunk in itertools.count():
            size_mm, before = round(coarse * _SHRINK**shrunk, 3), len(passed)
            while steps:
                setting = {"order": order, "size_mm": size_mm, "steps_per_frame": steps}
                seconds, found = timed(peer, phantom, setting, reference)
                print(peer, setting, f"{found:.2f} % in {seconds:.1f} s", flush=True)
                if found > 1:
                    break
                passed.append((seconds, setting))
                steps -= 1
            sizes_that_passed += bool(sizes_that_passed or len(passed) > before)
            if sizes_that_passed == 2:
                break
    return min(passed, key=lambda found: found[0])[1]


if __name__ == "__main__":
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        found = {peer: pool.map(cheapest, itertools.repeat(peer), PHANTOMS) for peer in START}
        SETTINGS.write_text(json.dumps({p: list(s) for p, s in found.items()}, indent=1) + "\n")
