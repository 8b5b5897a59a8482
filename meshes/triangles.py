"""Curved triangles that conform to the inclusion, made by gmsh."""

from typing import NamedTuple

import gmsh
import numpy as np

from shearsim.base import AccuracyError
from shearsim.meshes.domain import Box
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.sizes import Sizes, Zone

_OPTIONS = {
    "General.Terminal": 0,
    "General.NumThreads": 1,
    "Mesh.Algorithm": 6,
    "Mesh.MeshSizeExtendFromBoundary": 0,
    "Mesh.MeshSizeFromPoints": 0,
    "Mesh.MinimumCirclePoints": 4,
    "Mesh.LcIntegrationPrecision": 1e-3,
    "Mesh.Smoothing": 0,  # Ours takes a twentieth of the time.
}


class Triangles(NamedTuple):
    """A mesh of quadratic triangles."""

    points_mm: np.ndarray
    """(point, 2): x and z."""
    cells: np.ndarray
    """(cell, 6): three vertices, then the middles of the edges opposite them."""
    inclusion: np.ndarray
    """(cell,), true inside the inclusion."""

    def is_tangled(self) -> bool:
        """Whether a curved edge has bent so far as to fold, or nearly fold, its cell."""
        points = self.points_mm[self.cells]
        tip, ahead, behind = (points[:, np.roll([0, 1, 2], -k)] for k in range(3))
        to_ahead, to_behind = points[:, [5, 3, 4]], points[:, [4, 5, 3]]

        # Each corner's Jacobian comes from the tangents of the two edges that leave it.
        tangents = 4 * to_ahead - 2 * tip - ahead, 4 * to_behind - 2 * tip - behind
        curved = _areas(np.stack([tip, *tangents], axis=2))
        return not np.all(curved / _areas(points[:, :3])[:, None] > 0.05)


def triangulate(phantom: Phantom, outer: Box, sizes: Sizes) -> Triangles:
    """Mesh `outer`, with smaller cells than `sizes` if those would tangle."""
    for attempt in range(6):
        triangles = _mesh(phantom, outer, sizes.finer(1.1**attempt))
        if not triangles.is_tangled():
            return triangles
    raise AccuracyError("the mesh tangles around the inclusion; move it away from the wall")


def _mesh(phantom: Phantom, outer: Box, sizes: Sizes) -> Triangles:
    """gmsh sees depth divided by the stretch, and so makes stretched cells."""
    if not gmsh.isInitialized():
        gmsh.initialize(readConfigFiles=False, interruptible=False)
    for name, value in _OPTIONS.items():
        gmsh.option.setNumber(name, value)
    gmsh.model.add("shearsim")
    try:
        surfaces = _draw(phantom, outer, sizes.stretch)
        _set_sizes(sizes)
        gmsh.model.mesh.generate(2)
        tags, coordinates, _ = gmsh.model.mesh.getNodes(returnParametricCoord=False)
        parts = [gmsh.model.mesh.getElementsByType(2, tag)[1].reshape(-1, 3) for tag in surfaces]
        inner = gmsh.model.mesh.getNodes(2, returnParametricCoord=False)[0]
    finally:
        gmsh.model.remove()
    by_tag = np.zeros((int(tags.max()) + 1, 2))
    by_tag[tags] = coordinates.reshape(-1, 3)[:, :2] * (1.0, sizes.stretch)
    used, corners = np.unique(np.concatenate(parts), return_inverse=True)
    inclusion = np.arange(len(corners)) >= len(parts[0])
    vertices = _smoothed(by_tag[used], corners, np.isin(used, inner))
    return _curve(vertices, corners, inclusion, phantom)


def _smoothed(vertices: np.ndarray, corners: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Move each free vertex towards the middle of its cells, unless that would crush one."""
    for _ in range(2):
        middles = vertices[corners].mean(axis=1).repeat(3, axis=0)
        sums = np.column_stack([np.bincount(corners.ravel(), axis) for axis in middles.T])
        moved = np.where(free[:, None], sums / np.bincount(corners.ravel())[:, None], vertices)
        if np.all(_areas(moved[corners]) / _areas(vertices[corners]) > 0.3):
            vertices = moved
    return vertices


def _areas(points: np.ndarray) -> np.ndarray:
    """Signed, of triangles (..., 3, 2)."""
    a, b = points[..., 1, :] - points[..., 0, :], points[..., 2, :] - points[..., 0, :]
    return (a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]) / 2


def _draw(phantom: Phantom, outer: Box, stretch: float) -> list[int]:
    """Add the background's surface, then the inclusion's if there is one."""
    geo = gmsh.model.geo

    def point(x_mm: float, z_mm: float) -> int:
        return geo.addPoint(x_mm, z_mm / stretch, 0)

    left, right, top, bottom = outer
    ends = [point(left, top), point(right, top), point(right, bottom), point(left, bottom)]
    loops = [geo.addCurveLoop([geo.addLine(ends[i - 1], ends[i]) for i in range(4)])]
    if phantom.diameter_mm:
        x, z, box = phantom.x_mm, phantom.z_mm, phantom.box
        centre = point(x, z)
        ends = [point(box.right, z), point(x, box.bottom), point(box.left, z), point(x, box.top)]
        arcs = [geo.addEllipseArc(ends[i - 1], centre, ends[0], ends[i]) for i in range(4)]
        loops.append(geo.addCurveLoop(arcs))
    surfaces = [geo.addPlaneSurface(loops)] + [geo.addPlaneSurface([hole]) for hole in loops[1:]]
    geo.synchronize()
    return surfaces


def _set_sizes(sizes: Sizes) -> None:
    """Give gmsh `Sizes.at` as a formula."""

    def formula(zone: Zone) -> str:
        (left, right, top, bottom), size, growth, radius = zone
        across = f"max(abs(x-({(left + right) / 2:.9f}))-{(right - left) / 2:.9f},0)"
        down = f"max(abs(y*{sizes.stretch}-({(top + bottom) / 2:.9f}))-{(bottom - top) / 2:.9f},0)"
        return f"{size:.9f}+{growth:.9f}*max(sqrt({across}^2+{down}^2)-{radius:.9f},0)"

    field = gmsh.model.mesh.field
    tag = field.add("MathEval")
    field.setString(tag, "F", f"min(1e22,{','.join(map(formula, sizes.zones))})")
    field.setAsBackgroundMesh(tag)


def _curve(
    vertices: np.ndarray, corners: np.ndarray, inclusion: np.ndarray, phantom: Phantom
) -> Triangles:
    """Add a point to the middle of each edge, and move those of the interface onto the circle."""
    pairs = np.sort(corners[:, [[1, 2], [0, 2], [0, 1]]], axis=2)
    keys, edges = np.unique(pairs[..., 0] * len(vertices) + pairs[..., 1], return_inverse=True)
    middles = (vertices[keys // len(vertices)] + vertices[keys % len(vertices)]) / 2
    interface = np.intersect1d(edges[inclusion], edges[~inclusion])
    centre = np.array([phantom.x_mm, phantom.z_mm])
    spokes = middles[interface] - centre
    middles[interface] = centre + spokes * phantom.diameter_mm / 2 / np.hypot(*spokes.T)[:, None]
    cells = np.hstack([corners, edges + len(vertices)])
    return Triangles(np.vstack([vertices, middles]), cells, inclusion)
