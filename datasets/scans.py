"""The list of a user's scans: their files, labels, groups and splits."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.arrays import MOVIE_SUFFIXES, files_in
from shearsim.datasets.labels import Labels
from shearsim.datasets.splits import SPLITS, Split, deal, split_code
from shearsim.datasets.spreadsheets import Sheet

_FILES, _NUMBERS = ("mask", "modulus"), ("inclusion_kpa", "background_kpa")
GROUPS = "group", "patient", "phantom"
MEANT = re.compile(r"(?i)^(train|val|test)\w*$|\.(png|tiff?|bmp|jpe?g|np[yz]|mat|h5)$")


class Scan(NamedTuple):
    files: list[Path]
    labels: Labels = Labels()
    group: str = ""
    split: int | None = None
    where: str = ""
    """For messages."""


def read_scans(source: Path) -> list[Scan]:
    """From a CSV table, one file, or a folder's files in the order of their names."""
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.suffix.lower() in MOVIE_SUFFIXES:
        return [Scan([source])]
    if source.is_dir():
        if not (scans := [Scan([path]) for path in files_in(source, MOVIE_SUFFIXES)]):
            raise InputError(f"{source} has no file that ends in {', '.join(MOVIE_SUFFIXES)}")
        return scans
    optional = *_FILES, *_NUMBERS, *GROUPS, "split"
    sheet = Sheet(source, required=("movie",), optional=optional, numeric=_NUMBERS)
    groups = [name] if (name := group_column(sheet)) else []
    # A column that was passed over might be the patient's, a label or the split.
    sheet.refuse_unknown(
        lambda name, cells: not groups or "kpa" in name or any(map(MEANT.search, cells))
    )
    return [_scan(sheet, index, groups, source.parent) for index in range(len(sheet.rows))]


def _scan(sheet: Sheet, index: int, groups: list[str], folder: Path) -> Scan:
    with sheet.row(index) as cells:
        for name in "movie", *groups:
            if not cells[name]:
                raise InputError(f"{name}: the cell is empty")
        files = {name: _path(cells[name], folder) for name in _FILES if cells.get(name)}
        numbers = {name: sheet.number(name, cells[name]) for name in _NUMBERS if cells.get(name)}
        return Scan(
            paths_in(cells["movie"], folder),
            Labels(**files, **numbers),
            group_name(cells[groups[0]]) if groups else "",
            split_code(cells["split"]) if cells.get("split") else None,
            sheet.where(index),
        )


def group_column(sheet: Sheet) -> str | None:
    groups = [name for name in GROUPS if name in sheet.names]
    if len(groups) > 1:
        raise InputError(f"{sheet.path.name} has {' and '.join(groups)}; only one can be the group")
    return next(iter(groups), None)


def paths_in(cell: str, folder: Path) -> list[Path]:
    """Several are joined by " + "."""
    return [_path(text, folder) for text in re.split(r"\s\+\s", cell)]


def _path(text: str, folder: Path) -> Path:
    return folder / text.strip().replace("\\", "/")


def group_name(text: str) -> str:
    """The same for every way to write a patient's name."""
    return " ".join(normalize("NFKC", text).casefold().split())


def code_of(content: bytes | np.ndarray) -> int:
    """A number that stands for a name or a movie, and that a double holds exactly."""
    return int.from_bytes(hashlib.sha256(content).digest()[:6])


def splits_by_group(scans: list[Scan], groups: list[int], movies: list[int]) -> np.ndarray:
    """For each sample, given its scan and the codes of its group and its movie.

    Groups are dealt in the order of their first rows, those with labels first. The first three
    go to train, validation and test.
    """
    chosen: dict[int, int] = {}
    for scan, group in zip(scans, groups, strict=True):
        if scan.split is not None and chosen.setdefault(group, scan.split) != scan.split:
            raise InputError(f"split: the group {scan.group} is given two splits{scan.where}")
    labelled = [g for scan, g in zip(scans, groups, strict=True) if scan.labels != Labels()]
    free = [group for group in dict.fromkeys(labelled + groups) if group not in chosen]
    empty = [code for code in range(len(SPLITS)) if code not in chosen.values()]
    turns = [*empty, *deal(Split().samples, np.arange(len(free))).tolist()]
    chosen |= dict(zip(free, turns, strict=False))
    owners: dict[int, int] = {}
    for scan, group, movie in zip(scans, groups, movies, strict=True):
        if owners.setdefault(movie, group) != group:
            raise InputError(f"{scan.files[0]} repeats another group's data{scan.where}")
    return np.array([chosen[group] for group in groups], np.uint8)
