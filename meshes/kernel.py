"""gmsh, which is one global state."""

from collections.abc import Iterator
from contextlib import contextmanager

import gmsh


@contextmanager
def gmsh_model(options: dict[str, float]) -> Iterator[None]:
    """An empty model for the length of the block. A caller's own model and options then return."""
    if not gmsh.isInitialized():
        gmsh.initialize(readConfigFiles=False, interruptible=False)
    options = {"General.Terminal": 0, "General.NumThreads": 1} | options
    before, theirs = (
        {name: gmsh.option.getNumber(name) for name in options},
        gmsh.model.getCurrent(),
    )
    for name, value in options.items():
        gmsh.option.setNumber(name, value)
    gmsh.model.add("shearsim")
    try:
        yield
    finally:
        gmsh.model.remove()
        gmsh.model.setCurrent(theirs)
        for name, value in before.items():
            gmsh.option.setNumber(name, value)
