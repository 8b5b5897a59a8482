"""Fast finite-element datasets for deep-learning shear wave elastography."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shearsim.api import solve
    from shearsim.base import ShearsimError
    from shearsim.datasets.generate import generate
    from shearsim.datasets.progress import status
    from shearsim.datasets.reader import open_store
    from shearsim.datasets.recipe import load_recipe
    from shearsim.meshes.phantom import Phantom

__all__ = ["Phantom", "ShearsimError", "generate", "load_recipe", "open_store", "solve", "status"]

# Each name is imported on first use, so that a reader never loads the solver.
_HOMES = {
    "Phantom": "meshes.phantom",
    "ShearsimError": "base",
    "generate": "datasets.generate",
    "load_recipe": "datasets.recipe",
    "open_store": "datasets.reader",
    "solve": "api",
    "status": "datasets.progress",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shearsim' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shearsim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
