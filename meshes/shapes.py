"""The regions that a phantom can have, and their outlines: (point, 2) arrays of x and z in mm."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, StrictBool, model_validator

from shearsim.base import InputError, Model, NotNegative, Number, off
from shearsim.meshes.domain import Box, Domain
from shearsim.meshes.tissue import Tissue

# The least gap to a wall, and the least diameter, as a share of the domain's shorter side.
SMALLEST_FEATURE = 1e-4
MAX_CORNERS = 10_000
# A polygon of so many sides misses a circle by a hundred-thousandth of its radius.
_POINTS = 720
_LOBES = np.arange(2, 6)
_SPICULE_RADIANS = 0.12


class Shape(Model):
    """A circle, an ellipse or a random lesion."""

    x_mm: Number
    """Lateral position of the inclusion's centre."""
    z_mm: Number
    """Depth of the inclusion's centre."""
    diameter_mm: NotNegative
    """Of the circle about that centre that just holds the inclusion; 0 for no inclusion."""
    aspect: Annotated[Number, Field(ge=0.05, le=1)] = off(1.0)
    """Its short axis over its long one, from 0.05 to 1."""
    angle_deg: Number = off(0.0)
    """From +x to its long axis, towards depth."""
    roughness: Annotated[Number, Field(ge=0, le=0.5)] = off(0.0)
    """The relative spread of its radius, in random smooth lobes, up to 0.5."""
    spicules: Annotated[int, Field(ge=0, le=32, strict=True)] = off(0)
    """How many spikes it has, up to 32."""
    spicule_length: Annotated[Number, Field(ge=0, le=2)] = off(0.3)
    """The most that a spike stands out, as a share of the body's radius, up to 2."""

    @property
    def box(self) -> Box:
        radius = self.diameter_mm / 2
        return Box(self.x_mm, self.x_mm, self.z_mm, self.z_mm).grown(radius, radius)

    @property
    def is_circle(self) -> bool:
        return self.aspect == 1 and not self.roughness and not self.spicules

    def outline(self, random: np.random.Generator) -> np.ndarray:
        """Each ray from the centre meets it once, so it cannot cross itself."""
        angle = np.linspace(0, 2 * np.pi, _POINTS, endpoint=False)[:, None]
        heights, phases = random.random((2, len(_LOBES)))
        heights *= self.roughness / np.sqrt(np.sum((heights / _LOBES) ** 2) / 2) / _LOBES
        radius = np.exp(np.cos(_LOBES * angle + 2 * np.pi * phases) @ heights)
        if count := self.spicules:
            turn, (places, lengths) = random.random(), random.random((2, count))
            tips = 2 * np.pi * (turn + (np.arange(count) + 0.5 * places) / count)
            width = min(_SPICULE_RADIANS, 1 / count)
            spikes = np.exp((np.cos(angle - tips) - 1) / width**2)
            radius *= 1 + self.spicule_length * spikes @ (0.5 + 0.5 * lengths)
        points = radius * (np.cos(angle[:, 0]) + 1j * self.aspect * np.sin(angle[:, 0]))
        points *= np.exp(1j * math.radians(self.angle_deg)) * self.diameter_mm / 2
        points /= np.abs(points).max() / (self.diameter_mm / 2)
        return np.column_stack([self.x_mm + points.real, self.z_mm + points.imag])

    def check_inside(self, domain: Domain) -> None:
        """Raise `InputError` unless the inclusion can be meshed within the domain."""
        if self.diameter_mm == 0:
            return
        least_mm = SMALLEST_FEATURE * min(domain.width_mm, domain.depth_mm)
        if self.diameter_mm < least_mm:
            raise InputError(
                f"diameter_mm: {self.diameter_mm:g} is below {least_mm:g}; use 0 for no inclusion"
            )
        if domain.axisymmetric and self.x_mm:
            raise InputError(f"x_mm: at {self.x_mm:g}, off the axis, it would be a ring; give 0")
        gaps = zip(("x_mm", "x_mm", "z_mm", "z_mm"), domain.box.clearances(self.box), strict=True)
        for name, gap in list(gaps)[domain.axisymmetric :]:
            if gap < least_mm:
                raise InputError(
                    f"{name}: an inclusion of diameter_mm {self.diameter_mm:g} at "
                    f"{getattr(self, name):g} touches or lies outside the domain ({domain.box})"
                )


class Part(Tissue):
    lesion: StrictBool = False
    """Whether `mask` shows it."""


class Inclusion(Shape, Part):
    """A further inclusion. It takes the shape keys of `[phantom]`."""

    lesion: StrictBool = True
    """Whether `mask` shows it."""


class Layer(Part):
    """Tissue between two lines, from wall to wall."""

    top_mm: Number | None = None
    """Depth of its upper face at x = 0. By default it reaches the top wall."""
    bottom_mm: Number | None = None
    """Likewise, its lower face."""
    tilt_deg: Annotated[Number, Field(ge=-80, le=80)] = 0.0
    """How its faces dip towards +x, up to ±80."""

    @model_validator(mode="after")
    def _has_thickness(self) -> Self:
        if self.top_mm is None and self.bottom_mm is None:
            raise ValueError("give top_mm, bottom_mm or both")
        if self.top_mm is not None and self.bottom_mm is not None and self.top_mm >= self.bottom_mm:
            raise ValueError(f"top_mm {self.top_mm:g} is not above bottom_mm {self.bottom_mm:g}")
        return self

    def outline(self, within: Box) -> np.ndarray:
        x = np.array([within.left - 1, within.right + 1])
        dip = x * math.tan(math.radians(self.tilt_deg))
        far = np.abs([*within, *dip, self.top_mm or 0, self.bottom_mm or 0]).sum() + 1
        top = -far if self.top_mm is None else self.top_mm
        bottom = far if self.bottom_mm is None else self.bottom_mm
        return np.column_stack([[*x, *x[::-1]], [*(top + dip), *(bottom + dip[::-1])]])


class Polygon(Part):
    """Any outline of straight sides."""

    points_mm: Annotated[
        tuple[tuple[Number, Number], ...], Field(min_length=3, max_length=MAX_CORNERS)
    ]
    """Its corners in order, each as [x, z]."""
    lesion: StrictBool = True
    """Whether `mask` shows it."""

    @model_validator(mode="after")
    def _is_simple(self) -> Self:
        import shapely

        if not shapely.is_valid(area := shapely.Polygon(self.points_mm)):
            reason = shapely.is_valid_reason(area)
            raise ValueError(f"points_mm: the outline crosses or touches itself ({reason})")
        return self


class Region(Part):
    """The tissue of one label in `[phantom.drawing]`."""

    label: Annotated[str, BeforeValidator(lambda value: str(value).strip().lower())]
    """A pixel's value, a colour such as "#ff0000", or a physical group's name (else its number)."""


class Drawing(Model):
    """The outlines that were traced from a user's label image or mesh."""

    name: str
    areas: dict[str, str]
    """For each label, its polygons in mm, as well-known binary in hexadecimal."""
