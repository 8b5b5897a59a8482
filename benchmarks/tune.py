"""Find each peer's cheapest settings that come within 1 % on the phantoms of the race.

A user has no converged run to tune against, so this favours the peers. It takes half an hour.
Orders 4 and 7 were tried for NGSolve, and were slower than these.
"""

import importlib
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
# For each order that a peer may use, falling cell sizes in mm.
SIZES = {
    "ngsolve_peer": {5: 2.58 * 0.92 ** np.arange(20), 6: 3.3 * 0.92 ** np.arange(20)},
    "tutorial_peer": {2: 0.6 * 0.85 ** np.arange(10)},
}
_MOST_STEPS = 5


def converged(phantom: Phantom) -> np.ndarray:
    return refined(phantom, converge(phantom, paper_case(0)[1])[1])[0]


def timed(peer: str, phantom: Phantom, setting: dict, reference: np.ndarray) -> tuple[float, float]:
    """Seconds, and the error in per cent."""
    solve = importlib.import_module(f"benchmarks.{peer}").solve
    started = time.perf_counter()
    movie = solve(phantom, **setting)
    return time.perf_counter() - started, error(movie, reference)


def cheapest(peer: str, phantoms: list[Phantom]) -> dict:
    """For each order, shrink the cells until every phantom passes; then take fewer time steps."""
    cases, passed = [(phantom, converged(phantom)) for phantom in phantoms], []

    def passes(setting: dict) -> bool:
        total = 0.0
        for phantom, reference in cases:
            seconds, found = timed(peer, phantom, setting, reference)
            print(peer, setting, f"{found:.2f} % in {seconds:.1f} s", flush=True)
            if found > 1:
                return False
            total += seconds
        passed.append((total, setting))
        return True

    for order, sizes in SIZES[peer].items():
        steps = _MOST_STEPS
        # NGSolve also tries the next size down, which may allow a longer step.
        spare = int(peer == "ngsolve_peer")
        for size_mm in sizes.round(2).tolist():
            while passes({"order": order, "size_mm": size_mm, "steps_per_frame": steps}):
                steps -= 1
            if steps < _MOST_STEPS and (spare := spare - 1) < 0:
                break
    return min(passed, key=lambda found: found[0])[1]


if __name__ == "__main__":
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        shared = pool.submit(cheapest, "ngsolve_peer", PHANTOMS)
        each = {peer: [pool.submit(cheapest, peer, [p]) for p in PHANTOMS] for peer in SIZES}
        found = {peer: [search.result() for search in each[peer]] for peer in SIZES}
        found["ngsolve_peer, one for all"] = [shared.result()] * len(PHANTOMS)
    SETTINGS.write_text(json.dumps(found, indent=1) + "\n")
