"""Lesions to outline: a store's samples, the rows of a user's table, or a few files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from shearsim.base import InputError, Model, Positive, named
from shearsim.datasets.image_files import is_scaled, read_frames
from shearsim.datasets.labels import read_mask
from shearsim.datasets.reader import read_field
from shearsim.datasets.scans import GROUPS, group_column, group_name, paths_in
from shearsim.datasets.splits import split_code
from shearsim.datasets.spreadsheets import Sheet
from shearsim.datasets.store import Store
from shearsim.imaging.pairs import MODALITIES, Pair, paired, require_alike, resized

_SIZES, _ORDERS = ("depth_mm", "width_mm"), ("visit", "frame")
_FILE = re.compile(r"(?i)\.(png|tiff?|bmp|jpe?g|np[yz]|mat|h5)$")


class Case(NamedTuple):
    pair: Pair
    reference: np.ndarray | None = None
    """The true mask, on the pair's grid."""
    window_mm: tuple[float, float] | None = None
    """Its depth and its width."""
    labels: dict[str, str | float] = {}  # noqa: RUF012
    """Which it is: its sample or its row, and any group, visit or frame."""
    proportional: bool = True
    """Whether `hmi` is in proportion to the displacement, which a picture's grey need not be."""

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

    def cases(self, stretch: bool, labels: dict[str, str | float]) -> Iterator[Case]:
        """One for each frame. An image with no frames serves them all."""
        if bool(self.depth_mm) != bool(self.width_mm):
            raise InputError("give both depth_mm and width_mm of the window, or neither")
        window_mm = (self.depth_mm, self.width_mm) if self.depth_mm and self.width_mm else None
        frames = {n: read_frames(n, paths) for n, paths in self.paths.items() if n != "mask"}
        counts = {name: len(images) for name, images in frames.items()}
        if len(set(counts.values()) - {1}) > 1:
            raise InputError(f"the files have unlike numbers of frames: {counts}")
        if (count := max(counts.values(), default=1)) > 1 and self.mask:
            raise InputError("a sequence has a mask for each frame; list them in a table")
        for number in range(count):
            own = {"frame": number} if count > 1 else {}
            with named(after=f" (frame {number})" * (count > 1)):
                pair = paired(stretch, **{n: one[number % len(one)] for n, one in frames.items()})
            yield Case(
                pair,
                self._reference(pair, stretch),
                window_mm,
                labels | own,
                not any(map(is_scaled, self.hmi)),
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
    labels: dict[str, str | float]
    split: int | None = None
    where: str = ""

    def cases(self, stretch: bool) -> Iterator[Case]:
        with named(after=self.where):
            yield from self.files.cases(stretch, self.labels)


def lists_images(path: Path) -> bool:
    """Whether it is a table of lesions' images, and not of movies."""
    try:
        names = Sheet(path, ("b_mode",), ("movie",), ()).names if path.is_file() else ["movie"]
    except InputError:
        return False
    return "movie" not in names


def read_rows(path: Path) -> list[Row]:
    """A patient's visits, and the frames of a visit, must be listed in order."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    numbers = *_SIZES, *_ORDERS
    sheet = Sheet(path, ("b_mode",), ("hmi", "strain", "mask", *numbers, *GROUPS, "split"), numbers)
    group, rows, last = group_column(sheet), [], dict[str, list[float]]()
    # A column that was passed over might be the patient's, a size or an image.
    sheet.refuse_unknown(
        lambda name, cells: not group or "mm" in name or any(map(_FILE.search, cells))
    )
    if "visit" in sheet.names and not group:
        raise InputError(f"{path.name} has visits; add a column that names each one's patient")
    for index in range(len(sheet.rows)):
        with sheet.row(index) as cells:
            if group and not cells[group]:
                raise InputError(f"{group}: the cell is empty")
            name = group_name(cells[group]) if group else ""
            order = {key: sheet.number(key, cells[key]) for key in _ORDERS if key in cells}
            if order and not last.get(name, [-np.inf]) < (now := list(order.values())) < [np.inf]:
                raise InputError(f"its {' and '.join(order)} must follow the patient's last row's")
            last[name] = now if order else []
            labels = {"row": sheet.rows[index][0]} | ({"group": name} if group else {}) | order
            split = split_code(cells["split"]) if cells.get("split") else None
            rows.append(Row(_files(sheet, cells), labels, split, sheet.where(index)))
    return rows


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
        pair, proportional = stored_pair(store, index), not store.imported
        rows, columns = pair.shape
        window_mm = rows * recipe.tracking.axial_step_mm, columns * recipe.labels.lateral_step_mm
        if store.imported:
            window_mm = tuple(read_field(store, "window_mm", index).tolist())
        mask = read_field(store, "mask", index) == 1
        yield Case(
            pair, mask, window_mm if all(window_mm) else None, {"sample": index}, proportional
        )
