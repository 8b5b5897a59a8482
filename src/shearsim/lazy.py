"""A package's public names, imported on first use, so that a reader never loads the solver."""

import importlib
from collections.abc import Callable
from typing import Any


def on_first_use(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for the package. `homes` gives each name's module within it."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return find
