"""Fast finite-element datasets for deep-learning shear wave elastography."""

from typing import TYPE_CHECKING

from shearsim.lazy import on_first_use

if TYPE_CHECKING:
    from shearsim.api import draw, import_scans, solve
    from shearsim.base import ShearsimError
    from shearsim.datasets.generate import generate
    from shearsim.datasets.progress import status
    from shearsim.datasets.reader import open_store
    from shearsim.datasets.recipe import load_recipe
    from shearsim.meshes.phantom import Phantom

__all__ = [
    "Phantom",
    "ShearsimError",
    "draw",
    "generate",
    "import_scans",
    "load_recipe",
    "open_store",
    "solve",
    "status",
]

_HOMES = {
    "Phantom": "meshes.phantom",
    "ShearsimError": "base",
    "draw": "api",
    "generate": "datasets.generate",
    "import_scans": "api",
    "load_recipe": "datasets.recipe",
    "open_store": "datasets.reader",
    "solve": "api",
    "status": "datasets.progress",
}
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
