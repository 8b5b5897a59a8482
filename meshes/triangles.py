"""Curved triangles that conform to a phantom's regions, made by gmsh."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import gmsh
import numpy as np

from shearsim.base import AccuracyError
from shearsim.meshes.domain import Box
from shearsim.meshes.kernel import gmsh_model
from shearsim.meshes.layout import interfaces
from shearsim.meshes.outlines import Outlines
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.sizes import Sizes, Zone

_ATTEMPTS = 16
_OPTIONS = {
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
    region: np.ndarray
    """(cell,): the number of the phantom's region."""

    def tangled(self) -> np.ndarray:
        """(cell,): whether a curved edge has bent so far as to fold, or nearly fold, it."""
        points = self.points_mm[self.cells]
        tip, ahead, behind = (points[:, np.roll([0, 1, 2], -k)] for k in range(3))
        to_ahead, to_behind = points[:, [5, 3, 4]], points[:, [4, 5, 3]]

        # Each corner's Jacobian comes from the tangents of the two edges that leave it.
        tangents = 4 * to_ahead - 2 * tip - ahead, 4 * to_behind - 2 * tip - behind
        curved = _areas(np.stack([tip, *tangents], axis=2))
        return ~np.all(curved / _areas(points[:, :3])[:, None] > 0.05, axis=1)


def triangulate(phantom: Phantom, outer: Box, sizes: Sizes) -> Triangles:
    """Mesh `outer`, with smaller cells than `sizes` where those would tangle."""
    if phantom.is_lone_circle and (not phantom.diameter_mm or phantom.box.left > outer.left):
        for attempt in range(_ATTEMPTS):
            triangles = _around_circle(phantom, outer, sizes.finer(1.1**attempt))
            if not triangles.tangled().any():
                return triangles
    else:
        outlines, changed = Outlines(interfaces(phantom, outer), sizes), True
        for _ in range(_ATTEMPTS):
            if changed:
                straight = _mesh(functools.partial(_draw_faces, outlines), sizes)
            triangles = _along(outlines, phantom, *straight)
            if not (tangled := triangles.tangled()).any():
                return triangles
            changed = outlines.ease(triangles.points_mm[triangles.cells[tangled, 3:].ravel()])
    raise AccuracyError("the mesh tangles; move the inclusion away from the wall or other regions")


def _around_circle(phantom: Phantom, outer: Box, sizes: Sizes) -> Triangles:
    """gmsh can divide a circle itself, exactly and at less cost."""
    vertices, corners, face = _mesh(functools.partial(_draw_circle, phantom, outer), sizes)
    edges, ends = _edges(corners, len(vertices))
    middles = vertices[ends].mean(axis=1)
    interface = np.intersect1d(edges[face == 1], edges[face == 0])
    centre = np.array([phantom.x_mm, phantom.z_mm])
    spokes = middles[interface] - centre
    middles[interface] = centre + spokes * phantom.diameter_mm / 2 / np.hypot(*spokes.T)[:, None]
    cells = np.hstack([corners, edges + len(vertices)])
    return Triangles(np.vstack([vertices, middles]), cells, face)


def _along(
    outlines: Outlines,
    phantom: Phantom,
    vertices: np.ndarray,
    corners: np.ndarray,
    face: np.ndarray,
) -> Triangles:
    edges, ends = _edges(corners, len(vertices))
    points = np.vstack([vertices, outlines.onto_curves(vertices[ends].mean(axis=1))])
    cells = np.hstack([corners, edges + len(vertices)])
    # A thin cell's centre can lie across the true outline, so a face goes by most of its area.
    centres = (4 * points[cells[:, 3:]].sum(axis=1) - points[corners].sum(axis=1)) / 9
    votes = np.zeros((face.max() + 1, len(phantom.parts) + 2))
    np.add.at(votes, (face, phantom.region_at(*centres.T)), np.abs(_areas(points[corners])))
    return Triangles(points, cells, votes.argmax(axis=1)[face])


def _mesh(draw: Callable[[float], list[int]], sizes: Sizes) -> tuple[np.ndarray, ...]:
    """The vertices, each cell's three, and which of the drawn surfaces each cell is in.

    gmsh sees depth divided by the stretch, and so makes stretched cells.
    """
    with gmsh_model(_OPTIONS):
        surfaces = draw(sizes.stretch)
        gmsh.model.geo.synchronize()
        _set_sizes(sizes)
        gmsh.model.mesh.generate(2)
        tags, coordinates, _ = gmsh.model.mesh.getNodes(returnParametricCoord=False)
        parts = [gmsh.model.mesh.getElementsByType(2, tag)[1].reshape(-1, 3) for tag in surfaces]
        inner = gmsh.model.mesh.getNodes(2, returnParametricCoord=False)[0]
    if not all(map(len, parts)):
        raise AccuracyError("gmsh could not mesh a region; widen its narrowest part")
    by_tag = np.zeros((int(tags.max()) + 1, 2))
    by_tag[tags] = coordinates.reshape(-1, 3)[:, :2] * (1.0, sizes.stretch)
    used, corners = np.unique(np.concatenate(parts), return_inverse=True)
    face = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    return _smoothed(by_tag[used], corners, np.isin(used, inner)), corners, face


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


def _draw_circle(phantom: Phantom, outer: Box, stretch: float) -> list[int]:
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
    return [geo.addPlaneSurface(loops)] + [geo.addPlaneSurface([hole]) for hole in loops[1:]]


def _draw_faces(outlines: Outlines, stretch: float) -> list[int]:
    """Add a surface for each face between the chords. gmsh may divide only the straight ones."""
    geo, lines = gmsh.model.geo, {}
    point = functools.cache(lambda x_mm, z_mm: geo.addPoint(x_mm, z_mm / stretch, 0))
    for (start, end), curved in zip(outlines.chords().tolist(), outlines.curved(), strict=True):
        a, b = point(*start), point(*end)
        lines[a, b] = line = geo.addLine(a, b)
        lines[b, a] = -line
        if curved:
            geo.mesh.setTransfiniteCurve(line, 2)

    def loop(ring: np.ndarray) -> int:
        tags = [point(*place) for place in ring.tolist()]
        return geo.addCurveLoop([lines[pair] for pair in itertools.pairwise(tags)])

    return [geo.addPlaneSurface(list(map(loop, rings))) for rings in outlines.faces()]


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


def _edges(corners: np.ndarray, vertices: int) -> tuple[np.ndarray, np.ndarray]:
    """(cell, 3) of the edge opposite each corner, and (edge, 2) of each edge's vertices."""
    pairs = np.sort(corners[:, [[1, 2], [0, 2], [0, 1]]], axis=2)
    keys, edges = np.unique(pairs[..., 0] * vertices + pairs[..., 1], return_inverse=True)
    return edges, np.column_stack(np.divmod(keys, vertices))
