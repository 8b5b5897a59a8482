"""gmsh, which is one global state."""

from collections.abc import Iterator
from contextlib import contextmanager

import gmsh


@contextmanager
def gmsh_model(options: dict[str, float]) -> Iterator[None]:
    """An empty model, for the length of the block."""
    if not gmsh.isInitialized():
        gmsh.initialize(readConfigFiles=False, interruptible=False)
    for name, value in ({"General.Terminal": 0, "General.NumThreads": 1} | options).items():
        gmsh.option.setNumber(name, value)
    gmsh.model.add("shearsim")
    try:
        yield
    finally:
        gmsh.model.remove()
