"""Timing whole commands, as users run them."""

import contextlib
import os
import select
import subprocess
import sys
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
    ended, watched = os.pidfd_open(process.pid), psutil.Process(process.pid)
    while not select.select([ended], [], [], 0.25)[0]:
        with contextlib.suppress(psutil.NoSuchProcess):
            sizes = [p.memory_info().rss / 1e6 for p in (watched, *watched.children())]
            parent.append(sizes[0])
            workers.append(max(sizes[1:], default=0))
    seconds = time.perf_counter() - started
    os.close(ended)
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(seconds, parent, workers)
