"""Lesions to outline: a store's samples, the rows of a user's table, or a few files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from shearsim.base import InputError, Model, Positive, named
from shearsim.datasets.arrays import MOVIE_SUFFIXES
from shearsim.datasets.image_files import read_frames
from shearsim.datasets.labels import read_mask
from shearsim.datasets.reader import read_field
from shearsim.datasets.scans import GROUPS, MEANT, code_of, group_column, group_name, paths_in
from shearsim.datasets.splits import split_code
from shearsim.datasets.spreadsheets import Sheet
from shearsim.datasets.store import Store
from shearsim.imaging.pairs import MODALITIES, Pair, evenly, paired, require_alike, resized

_SIZES, _ORDERS = ("depth_mm", "width_mm"), ("visit", "frame")
_HEADING = r"(?i)(^|[,;\t| \"])({})($|[,;\t| \"])"
IMPORTED_SHAPE = 10, 144, 144


class Case(NamedTuple):
    pair: Pair
    reference: np.ndarray | None
    """The true mask, on the pair's grid."""
    window_mm: tuple[float, float] | None
    """Its depth and its width."""
    labels: dict[str, Any]
    """Which it is: its sample or its row, and any patient, visit or frame."""
    patient: int | None = None
    """A code of the patient's name, or a simulated sample's index."""
    frame_in_file: int | None = None
    no_ratio: str = ""
    """Why `hmi` may not be in proportion to the displacement."""

    @property
    def group(self) -> int:
        """As an imported store has it: the patient, or else a code of the images."""
        if self.patient is not None:
            return self.patient
        return code_of(next(one for one in reversed(self.as_imported()) if one.any()))

    def as_imported(self) -> tuple[np.ndarray, np.ndarray]:
        """B-mode and HMI. Zeros stand for one that is missing, and strain for both."""
        (count, *size), (b_mode, hmi, strain) = IMPORTED_SHAPE, self.pair
        b_mode = strain if b_mode is None and hmi is None else b_mode
        hmi = np.zeros(IMPORTED_SHAPE) if hmi is None else hmi[evenly(len(hmi), count)]
        first, second = (
            resized(one, tuple(size)) for one in (np.zeros(size) if b_mode is None else b_mode, hmi)
        )
        return first, second

    @property
    def pixel_mm(self) -> tuple[float, float] | None:
        (rows, columns), size = self.pair.shape, self.window_mm
        return size and (size[0] / rows, size[1] / columns)


class Files(Model):
    """One lesion's images, or a sequence of them."""

    b_mode: Path | None = None
    hmi: Annotated[tuple[Path, ...], Field(max_length=256)] = ()
    strain: Path | None = None
    mask: Path | None = None
    depth_mm: Positive | None = None
    width_mm: Positive | None = None

    @property
    def paths(self) -> dict[str, list[Path]]:
        found = {name: [getattr(self, name)] for name in (*MODALITIES, "mask")} | {
            "hmi": [*self.hmi]
        }
        return {name: paths for name, paths in found.items() if any(paths)}

    def cases(self, stretch: bool) -> Iterator[Case]:
        """One for each frame. An image with no frames serves them all."""
        if bool(self.depth_mm) != bool(self.width_mm):
            raise InputError("give both depth_mm and width_mm of the window, or neither")
        window_mm = (self.depth_mm, self.width_mm) if self.depth_mm and self.width_mm else None
        frames = {n: read_frames(n, paths) for n, paths in self.paths.items() if n != "mask"}
        counts = {name: len(one.images) for name, one in frames.items()}
        if len(set(counts.values()) - {1}) > 1:
            raise InputError(f"the files have unlike numbers of frames: {counts}")
        if (count := max(counts.values(), default=1)) > 1 and self.mask:
            raise InputError("a sequence has a mask for each frame; list them in a table")
        no_ratio = "a picture's grey levels have no true zero" * (
            bool(self.hmi) and frames["hmi"].grey
        )
        for number in range(count):
            images = {name: one.images[number % len(one.images)] for name, one in frames.items()}
            with named(after=f" (frame {number})" * (count > 1)):
                pair = paired(stretch, **images)
            labels, frame = ({"frame": number}, number) if count > 1 else ({}, None)
            yield Case(
                pair, self._reference(pair, stretch), window_mm, labels, None, frame, no_ratio
            )

    def _reference(self, pair: Pair, stretch: bool) -> np.ndarray | None:
        if not self.mask:
            return None
        with named(f"mask {self.mask}: "):
            mask = read_mask(self.mask)
        require_alike("mask", mask.shape, next(iter(pair.given)), pair.shape, stretch)
        return resized(mask, pair.shape) > 0.5


class Row(NamedTuple):
    files: Files
    labels: dict[str, Any]
    patient: str = ""
    """The same for every way to write the name."""
    split: int | None = None
    where: str = ""

    def cases(self, stretch: bool) -> Iterator[Case]:
        patient = code_of(self.patient.encode()) if self.patient else None
        with named(after=self.where):
            for case in self.files.cases(stretch):
                if case.labels.keys() & self.labels.keys():
                    raise InputError("it is one frame, and its files hold several")
                yield case._replace(labels=self.labels | case.labels, patient=patient)


def lists_images(path: Path) -> bool:
    """Whether it is a table of lesions' images, and not of movies."""
    if not path.is_file() or path.suffix.lower() in MOVIE_SUFFIXES:
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(10_000).splitlines()
    images, movies = (
        any(re.search(_HEADING.format(name), line) for line in head)
        for name in (r"b[\W_]?mode|hmi", "movie")
    )
    return images and not movies


def read_rows(path: Path) -> list[Row]:
    """A patient's visits, and the frames of a visit, are listed in order. They share a split."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    numbers = *_SIZES, *_ORDERS
    sheet = Sheet(path, ("b_mode",), ("hmi", "strain", "mask", *numbers, *GROUPS, "split"), numbers)
    group, rows, last, splits = group_column(sheet), [], dict[str, list[float]](), dict[str, int]()
    # A column that was passed over might be the patient's, a size, an image or the split.
    sheet.refuse_unknown(
        lambda name, cells: not group or "mm" in name or any(map(MEANT.search, cells))
    )
    if "visit" in sheet.names and not group:
        raise InputError(f"{path.name} has visits; add a column that names each one's patient")
    for index in range(len(sheet.rows)):
        with sheet.row(index) as cells:
            if group and not cells[group]:
                raise InputError(f"{group}: the cell is empty")
            name = group_name(cells[group]) if group else ""
            order = {key: sheet.number(key, cells[key]) for key in _ORDERS if key in cells}
            if order and not last.get(name, [-np.inf]) < list(order.values()) < [np.inf]:
                raise InputError(f"its {' and '.join(order)} must follow the patient's last row's")
            last[name] = list(order.values())
            labels = {"row": sheet.rows[index][0]} | ({group: cells[group]} if group else {})
            split = split_code(cells["split"]) if cells.get("split") else None
            if name and split is not None and splits.setdefault(name, split) != split:
                raise InputError(f"split: {name} is given two")
            rows.append(Row(_files(sheet, cells), labels | order, name, split, sheet.where(index)))
    return [row._replace(split=splits.get(row.patient, row.split)) for row in rows]


def _files(sheet: Sheet, cells: dict[str, str]) -> Files:
    folder = sheet.path.parent
    found = {key: paths_in(cells[key], folder) for key in (*MODALITIES, "mask") if cells.get(key)}
    for key in (key for key, paths in found.items() if key != "hmi" and len(paths) > 1):
        raise InputError(f"{key}: give one file")
    sizes = {key: sheet.number(key, cells[key]) for key in _SIZES if cells.get(key)}
    return Files(**{key: p if key == "hmi" else p[0] for key, p in found.items()}, **sizes)


def stored_pair(store: Store, index: int) -> Pair:
    """An imported sample holds zeros in place of an image that it lacks."""
    found = {name: read_field(store, name, index) for name in MODALITIES if name in store.fields}
    return Pair(**{name: images for name, images in found.items() if images.any()})


def stored_cases(store: Store, samples: Sequence[int]) -> Iterator[Case]:
    recipe = store.recipe
    for index in samples:
        pair, group, no_ratio = stored_pair(store, index), index, ""
        rows, columns = pair.shape
        size = rows * recipe.tracking.axial_step_mm, columns * recipe.labels.lateral_step_mm
        if store.imported:
            size = tuple(read_field(store, "window_mm", index).tolist())
            group = int(store.columns["group"][index])
            no_ratio = "an imported store keeps no units; segment its table"
        mask = read_field(store, "mask", index) == 1
        yield Case(
            pair, mask, size if all(size) else None, {"sample": index}, group, None, no_ratio
        )
