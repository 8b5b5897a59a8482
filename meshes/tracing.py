"""From a label image, or the cells of a mesh, to each label's area in mm."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import shapely
from scipy import ndimage

from shearsim.base import InputError
from shearsim.meshes.layout import faces_between

MAX_OUTLINE_PIXELS = 200_000
MAX_OUTLINES = 2_000
MAX_MESH_BYTES = 64 << 20
_SMOOTHING_PIXELS = 2.0
# Two straight runs of so many pixels meet at a true corner, and not at a step of a staircase.
_RUN_PIXELS = 4


def traced(labels: np.ndarray, origin_mm: np.ndarray, pixel_mm: np.ndarray) -> dict[int, object]:
    """Each value's area in an (axial, lateral) image of numbers from 0 up. Pairs are x and z.

    Outlines run between the pixels. Their staircases are smoothed by less than half a pixel, so
    every pixel's centre keeps its label.
    """
    padded, sides = np.pad(labels.astype(np.int32), 1, constant_values=-1), []
    for axis, across in (1, (0, 1)), (0, (1, 0)):
        inner = padded[1:-1] if axis else padded[:, 1:-1]
        starts = np.argwhere(np.diff(inner, axis=axis))[:, ::-1]
        sides.append(np.stack([starts, starts + across], axis=1))
    if (count := sum(map(len, sides))) > MAX_OUTLINE_PIXELS:
        raise InputError(
            f"its outlines are {count:,} pixels long, and the limit is {MAX_OUTLINE_PIXELS:,}; "
            "is it speckled?"
        )
    merged = shapely.line_merge(shapely.multilinestrings(np.concatenate(sides).astype(float)))
    if len(lines := shapely.get_parts(merged)) > MAX_OUTLINES:
        raise InputError(
            f"it has {len(lines):,} outlines, and the limit is {MAX_OUTLINES:,}; is it speckled?"
        )
    smooth = [_smoothed(shapely.get_coordinates(line), labels.shape[::-1]) for line in lines]
    faces = faces_between(np.array([shapely.LineString(line) for line in smooth]))
    values = np.array([labels[_a_centre_in(face)] for face in faces])
    faces = shapely.transform(faces, lambda points: np.round(origin_mm + points * pixel_mm, 9))
    return {int(v): shapely.multipolygons(faces[values == v]) for v in np.unique(values)}


def _a_centre_in(face: shapely.Geometry) -> tuple[int, int]:
    """The row and column of a pixel of this face. Each point of its rim is among four centres."""
    near = np.round(shapely.get_coordinates(face)[0]) + np.array(
        [[0, 0], [0, -1], [-1, 0], [-1, -1]]
    )
    column, row = near[shapely.contains_xy(face, *(near + 0.5).T).argmax()]
    return int(row), int(column)


def _smoothed(line: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Ends, true corners, specks and the image's own edge stay where they are."""
    closed = np.array_equal(line[0], line[-1])
    bends = np.flatnonzero(np.diff(line, 2, axis=0).any(axis=1)) + 1
    if closed and len(line) <= 3 * _RUN_PIXELS:
        return line
    runs = np.diff([0, *bends, len(line) - 1])
    rim = ((line[bends] == 0) | (line[bends] == size)).any(axis=1)
    corners = bends[rim | (np.minimum(runs[:-1], runs[1:]) >= _RUN_PIXELS)]
    out = line.copy()
    for first, last in zip([0, *corners], [*corners, len(line) - 1], strict=True):
        piece = line[first : last + 1]
        # Mirrored through its ends, a piece keeps them in place.
        reach = int(8 * _SMOOTHING_PIXELS)
        long = np.pad(piece, ((reach, reach), (0, 0)), "reflect", reflect_type="odd")
        once = ndimage.gaussian_filter1d(long, _SMOOTHING_PIXELS, axis=0)
        # Adding back the smooth part of what was lost keeps a curve from shrinking.
        twice = once + ndimage.gaussian_filter1d(long - once, _SMOOTHING_PIXELS, axis=0)
        moves = (twice - long)[reach + 1 : -reach - 1]
        out[first + 1 : last] += moves.round(6).clip(-0.45, 0.45)
    return out


def groups_in(path: Path) -> dict[str, object]:
    """The area of each physical surface of a gmsh mesh, in the file's own unit and x-y plane."""
    import gmsh

    from shearsim.meshes.kernel import gmsh_model

    if path.stat().st_size > MAX_MESH_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_MESH_BYTES >> 20} MiB")
    # gmsh runs as a script any file that it does not know, and one that lies beside it.
    with tempfile.TemporaryDirectory() as folder, gmsh_model({}):
        alone = Path(shutil.copyfile(path, Path(folder, "mesh.msh")))
        if not alone.read_bytes().startswith(b"$MeshFormat"):
            raise InputError("it is not a gmsh mesh, which begins with $MeshFormat")
        try:
            gmsh.merge(str(alone))
        except Exception as error:  # gmsh raises no narrower kind.
            raise InputError(f"it cannot be read: {error}".replace(str(alone), "it")) from None
        tags, coordinates, _ = gmsh.model.mesh.getNodes()
        order, points = np.argsort(tags), coordinates.reshape(-1, 3)
        if len(points) and np.ptp(points[:, 2]) > 1e-9 * np.ptp(points):
            raise InputError("it does not lie in the x-y plane")
        if not gmsh.model.getPhysicalGroups(2):
            raise InputError("it has no physical groups of surfaces; give each region one")
        cells: dict[str, list[np.ndarray]] = {}
        for _, surface in gmsh.model.getEntities(2):
            groups = gmsh.model.getPhysicalGroupsForEntity(2, surface)
            names = [gmsh.model.getPhysicalName(2, g).strip().lower() or str(g) for g in groups]
            for kind, _, nodes in zip(*gmsh.model.mesh.getElements(2, surface), strict=True):
                if len(names) != 1:
                    where = " and ".join(names) or "no physical group"
                    raise InputError(f"surface {surface} is in {where}; it must be in one")
                _, _, degree, count, _, sides = gmsh.model.mesh.getElementProperties(kind)
                between = sides + np.arange(sides * (degree - 1)).reshape(sides, -1)
                rim = nodes.reshape(-1, count)[:, np.column_stack([range(sides), between]).ravel()]
                rings = points[order[np.searchsorted(tags[order], rim)], :2]
                cells.setdefault(names[0], []).append(shapely.polygons(rings))
    if not cells:
        raise InputError("it has no cells; mesh it in 2D before saving it")
    return _joined({name: np.concatenate(parts) for name, parts in cells.items()})


def _joined(cells: dict[str, np.ndarray]) -> dict[str, object]:
    try:
        found = {name: shapely.coverage_union_all(polygons) for name, polygons in cells.items()}
        whole = shapely.union_all(list(found.values())).area
    except shapely.errors.GEOSException:
        whole = 0
    if whole < (1 - 1e-6) * sum(shapely.area(polygons).sum() for polygons in cells.values()):
        raise InputError("its surfaces overlap; fragment them, so that they share their outlines")
    return found
