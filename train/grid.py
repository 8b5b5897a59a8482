"""Where a store's movies lie on its label images. A trained model belongs to one grid."""

import functools
import math
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from shearsim.base import Count, InputError, Model, Number, Positive, off
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.resampling import ROOM_MM
from shearsim.imaging.merging import merge_tiles
from shearsim.simulate.experiment import Tracking, pixel_centres
from shearsim.train.networks.reconstruction import LEAST_FRAMES, PATCH, PATCH_CENTRE

# A hundred times the paper's region.
MAX_REGION_VALUES = 20_000_000
# The networks give moduli as multiples of this.
REFERENCE_KPA = 100.0
# The waves vary so slowly in depth that rows can be averaged over this much.
_ROW_MM = 0.5


class Grid(Model):
    """A push's region is the columns of the label image that its tracked lines span."""

    pushes: Count
    spacing_mm: Number
    frames: Count
    frame_rate_khz: Positive
    offset_mm: Number
    lateral_pixels: Count
    lateral_step_mm: Positive
    axial_pixels: Count
    axial_step_mm: Positive
    map_pixels: Count
    map_step_mm: Positive
    delay_ms: Number = off(0.0)
    quantity: Literal["displacement", "velocity"] = off("displacement")

    @classmethod
    def of(cls, recipe: Recipe) -> "Grid":
        return cls(
            pushes=recipe.push.count,
            spacing_mm=recipe.push.spacing_mm if recipe.push.count > 1 else 0,
            map_pixels=len(recipe.map_lateral_mm),
            map_step_mm=recipe.labels.lateral_step_mm,
            **recipe.tracking.model_dump(include=set(cls.model_fields)),
        )

    def recipe(self) -> Recipe:
        """The paper's recipe on this grid, with the focus at the window's middle."""
        depth_mm = self.axial_pixels * self.axial_step_mm
        reach_mm = abs(self.offset_mm) + self._region_mm + abs(self.spacing_mm) * self.pushes
        right = self.offset_mm >= 0 and self.spacing_mm >= 0
        push = {"x_mm": ROOM_MM + reach_mm * (not right), "z_mm": 9.5 + depth_mm / 2}
        return Recipe(
            domain={"width_mm": 2 * ROOM_MM + reach_mm * (2 - right), "depth_mm": 19 + depth_mm},
            push=push | {"count": self.pushes, "spacing_mm": self.spacing_mm},
            tracking=self.model_dump(include=set(Tracking.model_fields)),
            labels={"lateral_step_mm": self.map_step_mm},
        )

    @model_validator(mode="after")
    def _fits_the_networks(self) -> Self:
        for key, least in ("frames", LEAST_FRAMES), ("lateral_pixels", 2), ("axial_pixels", 9):
            if (value := getattr(self, key)) < least:
                raise ValueError(f"tracking.{key} is {value}; a map needs {least} or more")
        if (values := self.frames * self.axial_pixels * self.columns) > MAX_REGION_VALUES:
            raise ValueError(f"a region has {values:,} values; the limit is {MAX_REGION_VALUES:,}")
        if np.diff(np.sort(self.starts), append=self.map_pixels).max() > self.columns:
            raise ValueError(
                f"the regions are {self._region_mm:g} mm wide and push.spacing_mm is "
                f"{self.spacing_mm:g}, so no push sees the gaps between them"
            )
        return self

    def require(self, other: "Grid", whose: str) -> None:
        """Refuse a grid that is not this one."""
        if changes := self.differences(other):
            raise InputError(f"its grid is not that of {whose}: {'; '.join(changes)}")

    @property
    def _region_mm(self) -> float:
        return self.lateral_pixels * self.lateral_step_mm

    @property
    def _edges_mm(self) -> np.ndarray:
        """Each region's left edge, from the window's."""
        edges = self.spacing_mm * np.arange(self.pushes)
        return edges - edges.min()

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Of a phantom's movies."""
        return self.pushes, self.frames, self.axial_pixels, self.lateral_pixels

    @property
    def lateral_mm(self) -> np.ndarray:
        """Each tracked line, from its push."""
        return pixel_centres(self.offset_mm, self.lateral_step_mm, self.lateral_pixels)

    @property
    def lines_mm(self) -> np.ndarray:
        """(push, lateral): each tracked line, from the window's left edge."""
        size = self.lateral_step_mm, self.lateral_pixels
        return np.stack([pixel_centres(edge, *size) for edge in self._edges_mm])

    @property
    def pool(self) -> int:
        """How many rows the small networks average into one. It divides their number."""
        most = min(round(_ROW_MM / self.axial_step_mm), self.axial_pixels // 8)
        return max(n for n in range(1, max(most, 1) + 1) if self.axial_pixels % n == 0)

    @property
    def rows(self) -> int:
        return self.axial_pixels // self.pool

    @property
    def columns(self) -> int:
        return min(math.ceil(self._region_mm / self.map_step_mm - 1e-6), self.map_pixels)

    @property
    def starts(self) -> list[int]:
        """Each region's first column."""
        nearest = np.floor(self._edges_mm / self.map_step_mm + 0.5).astype(int)
        return nearest.clip(max=self.map_pixels - self.columns).tolist()

    def on_columns(self, values: np.ndarray, push: int) -> np.ndarray:
        """(..., lateral) interpolated linearly to (..., columns). Past the lines it is constant."""
        flat = values.reshape(-1, self.lateral_pixels) @ _interpolation(self, push)
        return flat.reshape(*values.shape[:-1], -1)

    def merge(self, regions: np.ndarray) -> np.ndarray:
        """(..., axial, map_lateral), from (..., push, axial, columns)."""
        corners = [(0, start) for start in self.starts]
        return merge_tiles(regions, corners, (self.axial_pixels, self.map_pixels))

    def patch_room(self) -> tuple[int, int]:
        """The last row and column of a region at which a patch's centre can start."""
        room = self.axial_pixels - PATCH_CENTRE[0], self.columns - PATCH_CENTRE[1]
        if min(room) < 0:
            raise InputError(
                f"a region is {self.axial_pixels} × {self.columns} pixels; "
                f"patches need {PATCH_CENTRE[0]} × {PATCH_CENTRE[1]} or more"
            )
        return room

    def patch_corners(self) -> list[tuple[int, int]]:
        """Where the centres start, so that they cover a region and overlap by a quarter or more."""
        rows, columns = (
            np.linspace(0, room, math.ceil(room / (0.75 * size)) + 1).round().astype(int).tolist()
            for room, size in zip(self.patch_room(), PATCH_CENTRE, strict=True)
        )
        return [(row, column) for row in rows for column in columns]


def cut_patch(region: np.ndarray, corner: tuple[int, int]) -> np.ndarray:
    """The patch whose centre starts at `corner`. Past the region, its edges are repeated."""
    for axis, start, whole, centre in zip((-2, -1), corner, PATCH, PATCH_CENTRE, strict=True):
        region = region.take(np.arange(whole) + start - (whole - centre) // 2, axis, mode="clip")
    return region


@functools.lru_cache(maxsize=256)
def _interpolation(grid: Grid, push: int) -> np.ndarray:
    lines = grid.lines_mm[push]
    columns = pixel_centres(grid.starts[push] * grid.map_step_mm, grid.map_step_mm, grid.columns)
    return np.array([np.interp(columns, lines, line) for line in np.eye(len(lines))], np.float32)
