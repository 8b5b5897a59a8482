"""The files that a recipe names. They are read once, and their content becomes part of it.

So a store needs no other file, and a file that changes makes another recipe.
"""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from shearsim.base import InputError, Model, Number, Positive, merge, named
from shearsim.datasets.arrays import SUFFIXES, image_in, picture
from shearsim.datasets.overlay import table_at
from shearsim.datasets.ranges import Range
from shearsim.meshes.domain import Box
from shearsim.meshes.phantom import MAX_REGIONS
from shearsim.meshes.shapes import Drawing
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.push import ForceField

MAX_FIELD_SIDE = 2048
MAX_IMAGE_PIXELS = 25_000_000
_MILLIMETRES = {"mm": 1, "cm": 10, "m": 1000}


class DrawingFile(Model):
    """A label image or a gmsh mesh. Label 0 and a group "background" need no region."""

    file: Path
    """A picture (PNG, TIFF, BMP, GIF), an (axial, lateral) array (.npy, .mat, .h5) or a .msh."""
    pixel_mm: Positive | tuple[Positive, Positive] | None = None
    """An image's pixel: its side, or [width, height]."""
    unit: Literal["mm", "cm", "m"] = "mm"
    """A mesh's unit: mm, cm or m."""
    left_mm: Number = 0.0
    """Where the image's left edge, or the mesh's x = 0, lies."""
    top_mm: Number = 0.0
    """Likewise its top edge, or y = 0. y is depth, or minus depth if it is never positive."""

    def read(self, experiment: Experiment) -> Drawing:
        import shapely

        with named(f"{self.file}: "):
            if not self.file.is_file():
                raise InputError("there is no such file")
            is_mesh = self.file.suffix.lower() == ".msh"
            if unused := {"pixel_mm" if is_mesh else "unit"} & self.model_fields_set:
                raise InputError(f"{unused.pop()} is not for {'a mesh' if is_mesh else 'an image'}")
            areas = self._mesh(experiment) if is_mesh else self._image(experiment)
        packed = {label: shapely.to_wkb(area, hex=True) for label, area in areas.items()}
        return Drawing(name=self.file.name, areas=packed)

    def _image(self, experiment: Experiment) -> dict[str, Any]:
        from shearsim.meshes.tracing import traced

        if self.pixel_mm is None:
            raise InputError("give its pixel_mm")
        is_array = self.file.suffix.lower() in SUFFIXES
        values = image_in(self.file, "labels") if is_array else _labels_in(self.file)
        if values.size > MAX_IMAGE_PIXELS:
            raise InputError(f"it has {values.size:,} pixels; the limit is {MAX_IMAGE_PIXELS:,}")
        labels = np.unique(values).astype(float)
        if np.any(labels != labels.round()) or not np.isfinite(labels).all():
            raise InputError("its labels must be whole numbers")
        if len(labels) > MAX_REGIONS:
            raise InputError(f"it has {len(labels):,} labels; was it smoothed, or saved as JPEG?")
        origin, pixel = np.array([self.left_mm, self.top_mm]), np.broadcast_to(self.pixel_mm, 2)
        right, bottom = origin + pixel * values.shape[::-1]
        spanned, window = Box(self.left_mm, right, self.top_mm, bottom), experiment.window
        if not _plausible(spanned, experiment, (window.right - window.left) / 10):
            raise InputError(
                f"it spans {spanned}, and the imaged window {window}; "
                "check pixel_mm, left_mm and top_mm"
            )
        areas = traced(np.searchsorted(labels, values), origin, pixel)
        names = [f"#{-v:06x}" if v < 0 and not is_array else str(v) for v in labels.astype(int)]
        return {names[number]: area for number, area in areas.items()}

    def _mesh(self, experiment: Experiment) -> dict[str, Any]:
        import shapely

        from shearsim.meshes.tracing import groups_in

        groups = groups_in(self.file)
        left, low, right, high = shapely.total_bounds(list(groups.values()))
        sign, origin = np.array([1, 1 if high > 0 else -1]), np.array([self.left_mm, self.top_mm])

        def placed(points: np.ndarray, unit: str = self.unit) -> np.ndarray:
            return np.round(origin + points * sign * _MILLIMETRES[unit], 9)

        corners, window = np.array([[left, low], [right, high]]), experiment.window
        spans = {u: Box(*np.sort(placed(corners, u), axis=0).T.ravel()) for u in _MILLIMETRES}
        fits = [
            u for u in spans if _plausible(spans[u], experiment, (window.right - window.left) / 2)
        ]
        if self.unit not in fits:
            hint = f'is its unit = "{fits[0]}"?' if fits else "check unit, left_mm and top_mm"
            raise InputError(
                f"in {self.unit} it spans {spans[self.unit]}, and the window {window}; {hint}"
            )
        for key, edge in ("left_mm", spans[self.unit].left), ("top_mm", spans[self.unit].top):
            turned = key == "left_mm" and experiment.domain.axisymmetric
            if edge < -1e-3 and key not in self.model_fields_set and not turned:
                raise InputError(
                    f"it spans {spans[self.unit]}, and the tissue starts at 0; give {key}"
                )
        return {name: shapely.transform(area, placed) for name, area in groups.items()}


def _plausible(spanned: Box, experiment: Experiment, least_mm: float) -> bool:
    """Whether it meets the window, and is neither tiny nor over five times the domain's size."""
    window, domain = experiment.window, experiment.domain
    meets = all(spanned[i] < window[i + 1] and window[i] < spanned[i + 1] for i in (0, 2))
    size_mm = max(spanned.right - spanned.left, spanned.bottom - spanned.top)
    return meets and least_mm <= size_mm <= 5 * max(domain.width_mm, domain.depth_mm)


def _labels_in(path: Path) -> np.ndarray:
    """A grey level or a palette's index as it is, and a colour as minus its number."""
    image = picture(path)
    if len(image.getbands()) == 1:
        return np.asarray(image)
    red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA"), np.int32), 2, 0)
    labels = np.where((red == green) & (green == blue), red, -(red << 16 | green << 8 | blue))
    return np.where(alpha, labels, 0)


class FieldFile(Model):
    """A sampled force in place of the Gaussian: linear between its samples, and zero outside."""

    file: Path
    """An (axial, lateral) array in N/m³, as .npy, .npz, .mat or .h5."""
    offset_mm: Range[Number]
    """From the push to the first column and to the last."""
    depth_mm: Range[Number]
    """Of the first row and the last."""

    def read(self) -> ForceField:
        with named(f"{self.file}: "):
            values = image_in(self.file, "force")
            if max(values.shape) > MAX_FIELD_SIDE:
                raise InputError(
                    f"its shape is {values.shape}; the limit is {MAX_FIELD_SIDE} a side"
                )
            if not 0 < np.abs(values.astype(float)).max() < 1e30:
                raise InputError("its values must be finite, and not all zero")
            if any(first == last for first, last in (self.offset_mm, self.depth_mm)):
                raise InputError("offset_mm and depth_mm must each be [first, last]")
        place = self.model_dump(exclude={"file"})
        return ForceField(
            name=self.file.name, columns=values.shape[1], packed=ForceField.pack(values), **place
        )


def with_files(fields: dict[str, Any]) -> dict[str, Any]:
    """A recipe's tables, with the content of each `file` in its place."""
    if table := _about_file(table_at(fields, "push", "field"), ("name", "columns", "packed")):
        with named("push.field: "):
            fields = merge(fields, {"push": {"field": FieldFile(**table).read()}})
    if table := _about_file(table_at(fields, "phantom", "drawing"), ("name", "areas")):
        experiment = Experiment(**{k: v for k, v in fields.items() if k in Experiment.model_fields})
        with named("phantom.drawing: "):
            fields = merge(fields, {"phantom": {"drawing": DrawingFile(**table).read(experiment)}})
    return fields


def _about_file(table: dict[str, Any], content: tuple[str, ...]) -> dict[str, Any]:
    """The table without an earlier file's `content`, or nothing if that is all there is to read."""
    is_read = "file" not in table and content[-1] in table
    return {} if is_read else {key: value for key, value in table.items() if key not in content}
