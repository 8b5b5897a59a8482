import hashlib
import subprocess
import sys
import time
from pathlib import Path

import h5py
from typer.testing import CliRunner

from shearsim import cli

SHEARSIM = [sys.executable, "-m", "shearsim"]
COUNT = 46
# Three shards of samples that each take one quick solve.
SMALL = """
extends = "paper"
[phantom]
diameter_mm = [3, 5]
background_kpa = [20, 35]
[push]
count = 3
sigma_x_mm = 0.6
duration_ms = 0.6
[tracking]
frames = 40
frame_rate_khz = 6
axial_pixels = 42
axial_step_mm = 0.5
[solver]
accuracy = 0.02
"""
# A scanner whose echoes are quick to make.
SMALL_SCANNER = {"frequency_mhz": 3.5, "elements": 48, "pitch_mm": 0.44, "scatterers_per_cell": 5}
SMALL_HARMONIC = {
    "harmonic": {"frequencies_hz": [200, 400, 600]},
    "phantom": {
        "diameter_mm": [4, 5],
        "cases": [{"inclusion_kpa": [80, 90]}, {"inclusion_kpa": 3}],
    },
    "push": {"count": 12, "spacing_mm": 1.0, "x_mm": 13.5},
    "tracking": {"lateral_step_mm": 1.0, "offset_mm": -0.5, "top_mm": 14}
    | {"axial_pixels": 32, "axial_step_mm": 0.375},
    "labels": {"lateral_step_mm": 0.375},
    "split": {"by": "index", "samples": [1, 1, 1]},
    "solver": {"accuracy": 0.03},
    "scanner": SMALL_SCANNER,
}
# Networks that take a second to train on those samples.
TINY = """
samples_per_epoch = 8
flips = true
[reconstruction]
width = 2
epochs = 2
[denoiser]
width = 2
epochs = 2
batch = 4
"""


def run(*arguments, before=(), **options):
    """The command line, as a process of its own."""
    command = [*before, *SHEARSIM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*SHEARSIM, *map(str, arguments)], **pipes, **options)


def invoke(*arguments):
    """The command line in this process, which is quicker. Our errors are raised, not printed."""
    return CliRunner().invoke(cli.app, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    """A digest of each file under a folder."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): hashlib.sha1(p.read_bytes()).hexdigest() for p in files}


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def flip_bit(path, share=0.3):
    data = bytearray(path.read_bytes())
    data[int(share * len(data))] ^= 1
    path.write_bytes(data)


def save_v73(path, arrays):
    """As MATLAB's `save -v7.3` does: HDF5 after a header, with each array's axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file[name] = values.T
            file[name].attrs["MATLAB_class"] = b"single"
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
