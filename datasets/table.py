"""A user's table of phantoms, as spreadsheets and people save one."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shearsim.base import InputError, named, read_text, suggestion
from shearsim.datasets.recipe import PARAMETERS, Recipe
from shearsim.datasets.sampling import Columns, splits_of
from shearsim.datasets.splits import split_code
from shearsim.meshes.phantom import Phantom

MAX_BYTES = 2**30
_SEPARATORS = ",;\t| "
_HEADER_ROWS = 100


def read_phantoms(path: Path, recipe: Recipe) -> tuple[Columns, bool]:
    """The table's rows in order, and whether it names their splits itself."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes")
    with named(after=f" (in {path.name})"):
        text = read_text(path)
        separator, header_row, names = _find_header(text)
        rows = [row for row in _rows(text, separator) if row[0] > header_row]
        # Files that were joined end to end repeat their header.
        rows = [(number, cells) for number, cells in rows if list(map(_name, cells)) != names]
        if not rows:
            raise InputError("there are no rows under the header")
    wanted = {name: names.index(name) for name in (*PARAMETERS, "split") if name in names}
    numbers = [cells[wanted[n]] for _, cells in rows for n in PARAMETERS if wanted[n] < len(cells)]
    # 1,250 may be a thousand and more, unless another number shows that the comma is decimal.
    decimal_comma = any("," in cell and not _grouped(cell) for cell in numbers)
    phantoms, splits = [], []
    for number, cells in rows:
        with named(after=f" (row {number} of {path.name})"):
            if any(cells[len(names) :]):
                raise InputError("there are more values than columns; is a decimal comma unquoted?")
            given = {name: cells[at] if at < len(cells) else "" for name, at in wanted.items()}
            phantom = Phantom(**{n: _number(n, given[n], decimal_comma) for n in PARAMETERS})
            phantom.check_inside(recipe.domain)
            phantoms.append(phantom)
            if "split" in given:
                splits.append(split_code(given["split"]))
    columns = {name: np.array([getattr(p, name) for p in phantoms]) for name in PARAMETERS}
    columns["split"] = np.array(splits, np.uint8) if splits else splits_of(recipe.split, columns)
    return columns, bool(splits)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, by the number that a spreadsheet shows."""
    reader: Any = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")
    try:
        for number, row in enumerate(reader, 1):
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith("#"):
                yield number, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV: {error}") from None


def _name(heading: str) -> str:
    """`Diameter (mm)` is diameter_mm."""
    return "_".join(re.findall(r"[^\W_]+", heading.lower()))


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The separator and the row that name the most parameters."""
    head = "".join(itertools.islice(io.StringIO(text), _HEADER_ROWS))
    candidates = [
        (separator, number, [_name(cell) for cell in cells])
        for separator in _SEPARATORS
        for number, cells in _rows(head, separator)
    ]
    best = max(candidates, key=lambda c: len(set(c[2]) & set(PARAMETERS)), default=(",", 0, []))
    names = best[2]
    if missing := [name for name in PARAMETERS if name not in names]:
        raise InputError(f"the header has no column {', '.join(missing)}")
    for name in names:
        if name in (*PARAMETERS, "split") and names.count(name) > 1:
            raise InputError(f"the header has {name} twice")
        # Other columns are the user's notes, but a misspelt `split` would silently be ignored.
        if "split" not in names and difflib.get_close_matches(name, ["split"], cutoff=0.75):
            raise InputError(f"unknown column {name}; {suggestion(name, ['split'])}")
    return best


def _grouped(cell: str, mark: str = ",") -> bool:
    return bool(re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}", cell))


def _number(name: str, cell: str, decimal_comma: bool) -> float:
    if not cell:
        raise InputError(f"{name}: the cell is empty")
    if _grouped(cell, "." if decimal_comma else ","):
        raise InputError(f"{name}: {cell} may be a decimal or thousands; add a 0 or drop the mark")
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise InputError(f"{name}: {cell[:40]!r} is not a number") from None
