"""Where a phantom's regions lie, once each has been laid over those below it."""

import numpy as np
import shapely

from shearsim.meshes.domain import Box
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.shapes import Layer, Polygon, Region, Shape


def areas(phantom: Phantom, within: Box) -> dict[int, shapely.Geometry]:
    """Each region's whole area by its number, from the lowest to the uppermost."""
    found = {}
    for number, part in (*enumerate(phantom.parts, 2), (1, phantom)):
        if isinstance(part, Region) and phantom.drawing:
            found[number] = shapely.from_wkb(phantom.drawing.areas[part.label])
        elif isinstance(part, Layer):
            found[number] = shapely.Polygon(part.outline(within))
        elif isinstance(part, Polygon):
            found[number] = shapely.Polygon(part.points_mm)
        elif isinstance(part, Shape) and part.diameter_mm:
            found[number] = shapely.polygons(part.outline(phantom.random(number, 0)))
    return found


def region_at(phantom: Phantom, x_mm: np.ndarray, z_mm: np.ndarray) -> np.ndarray:
    """A point on an outline belongs to the upper region."""
    return _painted(areas(phantom, Box(x_mm.min(), x_mm.max(), z_mm.min(), z_mm.max())), x_mm, z_mm)


def _painted(layout: dict[int, shapely.Geometry], x_mm: np.ndarray, z_mm: np.ndarray) -> np.ndarray:
    region = np.zeros(x_mm.shape, int)
    for number, area in layout.items():
        shapely.prepare(area)
        region[shapely.intersects_xy(area, x_mm, z_mm)] = number
    return region


def interfaces(phantom: Phantom, outer: Box) -> list[np.ndarray]:
    """The walls and the visible outlines, as (point, 2) lines that meet only at their ends."""
    layout, walls = areas(phantom, outer), rectangle(outer)
    lines = shapely.boundary([walls, *layout.values()])
    if len(layout) > 1 or not shapely.contains_properly(walls, list(layout.values())).all():
        faces = faces_between(shapely.union_all(lines))
        inner = shapely.point_on_surface(faces)
        region = _painted(layout, *shapely.get_coordinates(inner).T)
        region[~shapely.contains(walls, inner)] = -1
        wholes = [shapely.coverage_union_all(faces[region == n]) for n in set(region) - {-1}]
        lines = shapely.line_merge(shapely.union_all(shapely.boundary(wholes)))
    return [shapely.get_coordinates(line) for line in shapely.get_parts(lines)]


def rectangle(box: Box) -> shapely.Geometry:
    return shapely.box(box.left, box.top, box.right, box.bottom)


def faces_between(lines: shapely.Geometry | np.ndarray) -> np.ndarray:
    """The polygons that lines enclose, which must meet only at their ends."""
    return shapely.get_parts(shapely.polygonize(shapely.get_parts(lines)))
