"""A user's table of phantoms, as spreadsheets and people save one."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shearsim.base import InputError, named, read_text
from shearsim.datasets.recipe import PARAMETERS, Recipe
from shearsim.datasets.sampling import Columns, splits_of
from shearsim.datasets.splits import split_code
from shearsim.meshes.phantom import Phantom

MAX_BYTES = 2**28
_SEPARATORS = ",;\t| "
_HEADER_ROWS = 100
_COLUMNS = {name.replace("_", ""): name for name in (*PARAMETERS, "split")}


def read_phantoms(path: Path, recipe: Recipe) -> tuple[Columns, bool]:
    """The table's rows in order, and whether it names their splits itself."""
    if not path.exists():
        raise InputError(f"phantoms: {path} does not exist")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    with named(after=f" (in {path.name})"):
        text = read_text(path)
        separator, header_row, names = _find_header(text)
        wanted = {name: at for at, name in enumerate(names) if name in _COLUMNS.values()}
        rows = [
            (number, cells + [""] * (len(names) - len(cells)))
            for number, cells in _rows(text, separator)
            if number > header_row and not _is_aside(cells, wanted)
        ]
        if not rows:
            raise InputError("there are no rows under the header")
    # 1,250 may be a thousand and more, unless another number shows that the comma is decimal.
    numbers = (cells[wanted[name]] for _, cells in rows for name in PARAMETERS)
    thousands = "." if any("," in cell and not _is_grouped(cell, ",") for cell in numbers) else ","
    values, splits = np.empty((len(PARAMETERS), len(rows))), []
    for index, (number, cells) in enumerate(rows):
        with named(after=f" (row {number} of {path.name})"):
            if any(cells[len(names) :]):
                raise InputError("there are more values than columns; is a decimal comma unquoted?")
            given = {name: _number(name, cells[wanted[name]], thousands) for name in PARAMETERS}
            Phantom(**given).check_inside(recipe.domain)
            values[:, index] = list(given.values())
            if "split" in wanted:
                splits.append(split_code(cells[wanted["split"]]))
    columns = dict(zip(PARAMETERS, values, strict=True))
    columns["split"] = np.array(splits, np.uint8) if splits else splits_of(recipe.split, columns)
    return columns, bool(splits)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, by the number that a spreadsheet shows."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for number, row in enumerate(reader, 1):
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV: {error}") from None


def _is_aside(cells: list[str], wanted: dict[str, int]) -> bool:
    """A comment, a row of units, or the header again."""
    if cells[0].startswith("#"):
        if re.match(r"#\S", cells[0]) and 0 not in wanted.values() and len(cells) >= len(wanted):
            raise InputError(f"{cells[0]} may be a name or a comment; drop the # or add a space")
        return True
    found = (
        (name, _name(cells[wanted[name]]) if wanted[name] < len(cells) else "")
        for name in PARAMETERS
    )
    return all(text in (name, name.rpartition("_")[2]) for name, text in found)


def _name(heading: str) -> str:
    """`Diameter (mm)` is diameter_mm."""
    letters = re.sub(r"[\W_]", "", heading.lower())
    return _COLUMNS.get(letters, letters)


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The separator and the row that name the most parameters, and that row's names."""
    # NumPy's savetxt starts its header with a #.
    head = re.sub(r"(?m)^# +", "", "".join(itertools.islice(io.StringIO(text), _HEADER_ROWS)))
    candidates = [
        (separator, number, [_name(cell) for cell in cells])
        for separator in _SEPARATORS
        for number, cells in _rows(head, separator)
    ]
    best = max(candidates, key=lambda c: len(set(c[2]) & set(PARAMETERS)), default=(",", 0, []))
    names = best[2]
    if missing := [name for name in PARAMETERS if name not in names]:
        raise InputError(f"the header has no column {', '.join(missing)}")
    for name in _COLUMNS.values():
        if names.count(name) > 1:
            raise InputError(f"the header has {name} twice")
    # Other columns are the user's notes, but a misspelt `split` must not silently be one.
    if "split" not in names and (near := difflib.get_close_matches("split", names, cutoff=0.75)):
        raise InputError(f"unknown column {near[0]}; did you mean split?")
    return best


def _is_grouped(cell: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}", cell))


def _number(name: str, cell: str, thousands: str) -> float:
    if not cell:
        raise InputError(f"{name}: the cell is empty")
    if _is_grouped(cell, thousands):
        raise InputError(f"{name}: {cell} may be a decimal or thousands; add a 0 or drop the mark")
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        raise InputError(f"{name}: {cell[:40]!r} is not a number") from None
