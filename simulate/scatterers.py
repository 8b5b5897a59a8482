"""Point scatterers in a phantom, as a plane wave from the array finds them."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from shearsim.meshes.domain import Box, Domain
from shearsim.meshes.phantom import Phantom
from shearsim.simulate.scanner import Scanner

_TILE_MM = 1.0
_SHADOW_MM = 0.1


class Scatterers(NamedTuple):
    """Each is (scatterer,)."""

    x_mm: np.ndarray
    z_mm: np.ndarray
    amplitude: np.ndarray

    def among(self, chosen: np.ndarray) -> "Scatterers":
        return Scatterers(*(values[chosen] for values in self))


def scatter(
    phantom: Phantom, domain: Domain, scanner: Scanner, window: Box, random: np.random.Generator
) -> Scatterers:
    """At random places in the tissue that is heard while this window is imaged.

    Amplitudes differ in sign alone, which makes the envelope Rayleigh with the fewest scatterers.
    An axisymmetric phantom is cut through its axis, so x may be negative.
    """
    heard, outer = scanner.heard(window), domain.outer
    left = -outer.right if domain.axisymmetric else outer.left
    low = np.array([max(heard.left, left), heard.top])
    size = np.minimum([heard.right, heard.bottom], [outer.right, outer.bottom]) - low
    count = max(round(scanner.scatterers_per_mm2 * size.prod()), 1)
    x, z = (low + size * random.random((count, 2))).T
    # Neighbours' echoes arrive together, so this order keeps the synthesis in the cache.
    order = np.lexsort((z, x // _TILE_MM))
    x, z, signs = x[order], z[order], 2.0 * random.integers(2, size=count) - 1
    beyond_mm = np.abs(x - window.middle) - scanner.width_mm / 2
    lit = ndtr(-beyond_mm / np.sqrt(scanner.wavelength_mm * z / (2 * np.pi)))
    gain_db = _gain_db(phantom, scanner, np.abs(x) if domain.axisymmetric else x, z)
    return Scatterers(x, z, signs * lit * 10 ** (gain_db / 20))


def _gain_db(phantom: Phantom, scanner: Scanner, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """A tissue's echogenicity, and the shadow of those above it that are unlike the background."""
    echo_db, loss = np.array([(one.echo_db, one.db_cm_mhz) for one in phantom.tissues]).T
    gain = echo_db[phantom.region_at(x, z)] if np.ptp(echo_db) else np.full(len(x), echo_db[0])
    if np.ptp(loss):
        rows, columns = (z // _SHADOW_MM).astype(int), ((x - x.min()) // _SHADOW_MM).astype(int)
        depths, lines = (_SHADOW_MM * (np.arange(n.max() + 1) + 0.5) for n in (rows, columns))
        excess = loss[phantom.region_at(x.min() + lines, depths[:, None])] - loss[0]
        above = (excess.cumsum(axis=0) - excess / 2)[rows, columns]
        gain -= 2 * above * _SHADOW_MM / 10 * scanner.frequency_mhz
    return gain
