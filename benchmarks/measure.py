"""Timing whole commands, as users run them."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from typing import NamedTuple

import psutil

SHEARSIM = [sys.executable, "-m", "shearsim"]


class Cost(NamedTuple):
    seconds: float
    parent_mb: list[float]
    """Resident memory, four times a second."""
    worker_mb: list[float]
    """That of the largest child."""


def cost(*command: object, one_core: bool = False, **options) -> Cost:
    """With `one_core`, the command and all its children share a single core."""
    pin = (lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])) if one_core else None
    started, parent, workers = time.perf_counter(), [], []
    process = subprocess.Popen(
        list(map(str, command)), preexec_fn=pin, stdout=subprocess.DEVNULL, **options
    )
    watched, waiter = psutil.Process(process.pid), threading.Thread(target=process.wait)
    waiter.start()
    while waiter.join(0.25) or waiter.is_alive():
        with contextlib.suppress(psutil.NoSuchProcess):
            sizes = [p.memory_info().rss / 1e6 for p in (watched, *watched.children())]
            parent.append(sizes[0])
            workers.append(max(sizes[1:], default=0))
    seconds = time.perf_counter() - started
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(seconds, parent, workers)
