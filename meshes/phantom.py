"""A bi-level phantom and its label images."""

import numpy as np

from shearsim.base import InputError, Model, NotNegative, Number, Positive
from shearsim.meshes.domain import Box, Domain

# The least gap to a wall, and the least diameter, as a share of the domain's shorter side.
SMALLEST_FEATURE = 1e-4


class Phantom(Model):
    """One circular inclusion, bonded to a uniform background."""

    x_mm: Number
    """Lateral position of the inclusion's centre."""
    z_mm: Number
    """Depth of the inclusion's centre."""
    diameter_mm: NotNegative
    """The inclusion's diameter; 0 for no inclusion."""
    inclusion_kpa: Positive
    """Young's modulus of the inclusion."""
    background_kpa: Positive
    """Young's modulus of the background."""

    @property
    def box(self) -> Box:
        radius = self.diameter_mm / 2
        return Box(self.x_mm, self.x_mm, self.z_mm, self.z_mm).grown(radius, radius)

    def check_inside(self, domain: Domain) -> None:
        """Raise `InputError` unless the inclusion can be meshed within the domain."""
        if self.diameter_mm == 0:
            return
        least_mm = SMALLEST_FEATURE * min(domain.width_mm, domain.depth_mm)
        if self.diameter_mm < least_mm:
            raise InputError(
                f"diameter_mm: {self.diameter_mm:g} is below {least_mm:g}; use 0 for no inclusion"
            )
        gaps = domain.box.clearances(self.box)
        for name, gap in zip(("x_mm", "x_mm", "z_mm", "z_mm"), gaps, strict=True):
            if gap < least_mm:
                raise InputError(
                    f"{name}: an inclusion of diameter_mm {self.diameter_mm:g} at "
                    f"{getattr(self, name):g} touches or lies outside the domain ({domain.box})"
                )

    def mask(self, z_mm: np.ndarray, x_mm: np.ndarray) -> np.ndarray:
        """(axial, lateral), true where a pixel's centre lies in the inclusion."""
        return np.hypot(z_mm[:, None] - self.z_mm, x_mm - self.x_mm) < self.diameter_mm / 2

    def modulus(self, z_mm: np.ndarray, x_mm: np.ndarray) -> np.ndarray:
        """(axial, lateral) Young's modulus in kPa at the pixels' centres."""
        return np.where(self.mask(z_mm, x_mm), self.inclusion_kpa, self.background_kpa)
