"""Where a phantom's regions lie, once each has been laid over those below it."""

import numpy as np
import shapely

from shearsim.base import InputError
from shearsim.meshes.domain import Box, Domain
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.shapes import Layer, Polygon, Region, Shape

# Outlines that come closer than this are made to touch, as a sliver between them will not mesh.
_SNAP_MM = 1e-4
# Of the domain's shorter side.
_LEAST_SIDE = 1e-3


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


def check_within(phantom: Phantom, domain: Domain) -> None:
    """Raise `InputError` for a layer or a polygon that would leave no trace."""
    least = (_LEAST_SIDE * min(domain.width_mm, domain.depth_mm)) ** 2
    for number, area in areas(phantom.model_copy(update={"drawing": None}), domain.outer).items():
        part = phantom.parts[number - 2] if number > 1 else None
        if isinstance(part, Layer | Polygon) and (area & rectangle(domain.box)).area < least:
            name = "layers" if isinstance(part, Layer) else "polygons"
            raise InputError(
                f"{name}: region {number} has next to no area in the domain ({domain.box}); "
                "lengths are in mm, and depth is positive"
            )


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
    if phantom.parts or not shapely.contains_properly(walls, list(layout.values())).all():
        tissues = phantom.tissues
        drawn = [False, *(isinstance(tissues[number], Region) for number in layout)]
        faces = faces_between(shapely.union_all(_snapped(lines, drawn, outer)))
        inner = shapely.point_on_surface(faces)
        region = _painted(layout, *shapely.get_coordinates(inner).T)
        region[~shapely.contains(walls, inner)] = -1
        wholes = [shapely.coverage_union_all(faces[region == n]) for n in set(region) - {-1}]
        lines = shapely.line_merge(shapely.union_all(shapely.boundary(wholes)))
    return [shapely.get_coordinates(line) for line in shapely.get_parts(lines)]


def _snapped(lines: np.ndarray, drawn: list[bool], outer: Box) -> np.ndarray:
    """The first is the walls, which stay as they are."""

    def onto_walls(points: np.ndarray) -> np.ndarray:
        for axis, wall in zip((0, 0, 1, 1), outer, strict=True):
            points[np.abs(points[:, axis] - wall) < _SNAP_MM, axis] = wall
        return points

    lines = shapely.transform(lines, onto_walls)
    for a, b in shapely.STRtree(lines).query(lines, "dwithin", _SNAP_MM).T:
        # A drawing's regions, of which there may be many, share their outlines exactly.
        if a and b and a != b and not (drawn[a] and drawn[b]):
            lines[a] = shapely.snap(lines[a], lines[b], _SNAP_MM)
    return lines


def rectangle(box: Box) -> shapely.Geometry:
    return shapely.box(box.left, box.top, box.right, box.bottom)


def faces_between(lines: shapely.Geometry | np.ndarray) -> np.ndarray:
    """The polygons that lines enclose, which must meet only at their ends."""
    return shapely.get_parts(shapely.polygonize(shapely.get_parts(lines)))
