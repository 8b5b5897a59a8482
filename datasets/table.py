"""A user's table of phantoms."""

from pathlib import Path

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.recipe import PARAMETERS, Recipe
from shearsim.datasets.sampling import Columns, splits_of
from shearsim.datasets.splits import split_code
from shearsim.datasets.spreadsheets import Sheet
from shearsim.meshes.phantom import Phantom


def read_phantoms(path: Path, recipe: Recipe) -> tuple[Columns, bool]:
    """The table's rows in order, and whether it names their splits itself."""
    if not path.exists():
        raise InputError(f"phantoms: {path} does not exist")
    sheet = Sheet(path, required=PARAMETERS, optional=("split",), numeric=PARAMETERS)
    values, splits = np.empty((len(PARAMETERS), len(sheet.rows))), []
    for index in range(len(sheet.rows)):
        with sheet.row(index) as cells:
            given = {name: sheet.number(name, cells[name]) for name in PARAMETERS}
            Phantom(**given).check_inside(recipe.domain)
            values[:, index] = list(given.values())
            if "split" in cells:
                splits.append(split_code(cells["split"]))
    columns = dict(zip(PARAMETERS, values, strict=True))
    columns["split"] = np.array(splits, np.uint8) if splits else splits_of(recipe.split, columns)
    return columns, bool(splits)
