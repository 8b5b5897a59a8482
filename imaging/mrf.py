"""A lesion from B-mode and strain, by the MRF-MAP method of Xiao et al. and of Pons et al.

The images' logarithms are y = y* + d. Given its class, y* is Gaussian, and the bias field d is
smooth. EM estimates d and the two classes, and ICM the labels under a Potts prior. That takes the
pixels to be independent, which speckle is not, so the images are first averaged over cells.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit

from shearsim.imaging.pairs import Pair, paired, resized

# Along the side of a square image. The lengths that follow are shares of that side.
_CELLS = 56
_BIAS_SIGMA = 0.35
_SPOT_SIGMAS = np.geomspace(0.025, 0.2, 7)
# What each of a cell's eight neighbours adds to the log odds of its own label.
_BETA = 1.0
# Tracked strain can fall below zero, so it is raised to this share of its mean size.
_FLOOR = 0.2
_ROUNDS = 30
# A lesion's mean lies so many of the background's deviations off. That, times the root of its
# cells, passes the next. Tracking's errors span several cells, and speckle's do not.
_LEAST_APART, _LEAST_IN_B_MODE, _LEAST_IN_MOTION = 0.75, 11, 22
_LEAST_PART = 0.25


class Segmentation(NamedTuple):
    mask: np.ndarray
    """(axial, lateral), true in the lesion."""
    bias: dict[str, np.ndarray]
    """Each image's field d, with a mean of zero: in B-mode's own unit, and else in nepers."""


def segment(
    b_mode: np.ndarray | None = None,
    strain: np.ndarray | None = None,
    hmi: np.ndarray | None = None,
) -> Segmentation:
    """From registered images (axial, lateral). B-mode is as displayed, and so already a logarithm.

    Harmonic motion images (frequency, axial, lateral) may stand in for the strain.
    """
    return segment_pair(paired(b_mode=b_mode, hmi=hmi, strain=strain))


def segment_pair(pair: Pair) -> Segmentation:
    scale = min(_CELLS / np.sqrt(np.prod(pair.shape)), 1)
    cells = tuple(min(max(round(scale * size), 4), 4 * _CELLS) for size in pair.shape)
    y = np.stack([_logarithm(name, resized(one, cells)) for name, one in pair.given.items()], -1)
    spread = y.std(axis=(0, 1)) + 1e-30
    least = _LEAST_IN_MOTION if pair.without("b_mode").given else _LEAST_IN_B_MODE
    odds, bias = _fit((y - y.mean(axis=(0, 1))) / spread, least)
    bias = resized(np.moveaxis(spread * (bias - bias.mean(axis=(0, 1))), 2, 0), pair.shape)
    mask = resized(_lesions(odds), pair.shape) > 0.5
    return Segmentation(mask, dict(zip(pair.given, bias, strict=True)))


def _logarithm(name: str, images: np.ndarray) -> np.ndarray:
    """Compression may have either sign. Several frequencies give their mean."""
    images = images.astype(float).reshape(-1, *images.shape[-2:])
    if name == "b_mode":
        return images[0]
    usual = np.copysign(np.abs(images).mean(axis=(1, 2)), np.median(images, axis=(1, 2)))
    return np.log(np.maximum(images / usual[:, None, None], _FLOOR)).mean(axis=0)


def _fit(y: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's log odds of being lesion, and the bias, from (axial, lateral, image)."""
    side = np.sqrt(y[..., 0].size)
    down, across = (_low_pass(count, _BIAS_SIGMA * side) for count in y.shape[:2])

    def smoothed(values: np.ndarray) -> np.ndarray:
        return (down @ values.T.mT @ across.T).mT.T

    # A steep field would itself stand out at the edges, so a parabola is taken off first.
    z, x = np.indices(y.shape[:2]) / side
    terms = np.stack([z**0, z, x, z * z, z * x, x * x], -1)

    def trend(among: np.ndarray) -> np.ndarray:
        return terms @ np.linalg.lstsq(terms[among], y[among])[0]

    level = y - trend(np.ones(z.shape, bool))
    labels = _strongest_spot(level / (level.std(axis=(0, 1)) + 1e-30), side)
    bias = trend(~labels)
    odds = np.where(labels, np.inf, -np.inf)
    for _ in range(_ROUNDS):
        if labels.all() or not labels.any():
            return np.full(odds.shape, -np.inf), bias
        weights = expit(np.stack([-odds, odds], -1))
        means, precisions = _classes((y - bias).reshape(-1, y.shape[2]), weights.reshape(-1, 2))
        # Equations 3 to 5.
        psi = np.tensordot(weights, precisions, 1)
        residual = psi @ y[..., None] - np.tensordot(weights, precisions @ means[..., None], 1)
        before = labels.copy(), bias
        bias = np.linalg.solve(smoothed(psi), smoothed(residual))[..., 0]
        off = y - bias - means[:, None, None]
        energy = np.sum(off @ precisions[:, None] * off, -1).T - np.linalg.slogdet(precisions)[1]
        evidence = (energy[..., 0] - energy[..., 1]).T / 2
        # ICM. Cells of one parity are not neighbours, so they take their turn together.
        for i, j in [(0, 0), (1, 1), (0, 1), (1, 0)] * 2:
            odds = evidence + _BETA * _votes(labels)
            labels[i::2, j::2] = odds[i::2, j::2] > 0
        if np.array_equal(labels, before[0]) and np.abs(bias - before[1]).max() < 1e-3:
            break
    gap = means[1] - means[0]
    apart = np.sqrt(gap @ precisions[0] @ gap)
    if apart < _LEAST_APART or apart * np.sqrt(labels.sum()) < least or labels.all():
        odds[:] = -np.inf
    return odds, bias


def _classes(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean and inverse covariance.

    The covariances are drawn halfway to their mean. The lesion's would else widen to take in all
    that is blurred at its edge.
    """
    means = weights.T @ y / weights.sum(axis=0)[:, None]
    own = np.array([np.atleast_2d(np.cov(y.T, aweights=w, bias=True)) for w in weights.T])
    return means, np.linalg.inv((own + own.mean(axis=0)) / 2 + 1e-4 * np.eye(y.shape[1]))


def _votes(labels: np.ndarray) -> np.ndarray:
    """The neighbours in the lesion, less those that are not. Beyond the edge lies background."""
    return 2.0 * ndimage.correlate(labels * 1, 1 - np.pad([[1]], 1), mode="constant") - 8


def _low_pass(count: int, sigma: float) -> np.ndarray:
    """(cell, cell): a Gaussian filter that keeps a parabola whole, even at the edges."""
    offsets = (np.arange(count) - np.arange(count)[:, None]) / sigma
    root = np.exp(-(offsets**2) / 4)
    return np.linalg.pinv(root[..., None] * offsets[..., None] ** np.arange(3))[:, 0] * root


def _strongest_spot(y: np.ndarray, side: float) -> np.ndarray:
    """The first labels: the spot, of any size and either sign, that stands out most."""
    spots = []
    for sigma in _SPOT_SIGMAS * side:
        centre, around = (ndimage.gaussian_filter(y, n * sigma, axes=(0, 1)) for n in (1, 2))
        # Noise falls with a spot's size.
        spots.append((centre - around) * sigma**0.7)
    strength = np.square(spots).sum(axis=-1)
    size, *peak = map(int, np.unravel_index(strength.argmax(), strength.shape))
    alike = spots[size] @ spots[size][*peak]
    parts, _ = ndimage.label(alike > 0.4 * alike[*peak])
    return (parts == parts[*peak]) & (parts > 0)


def _lesions(odds: np.ndarray) -> np.ndarray:
    """The probability, without holes, and without parts far smaller than the largest."""
    found = odds > 0
    parts, _ = ndimage.label(ndimage.binary_fill_holes(found))
    sizes = np.bincount(parts.ravel())
    kept = (sizes >= _LEAST_PART * sizes[1:].max(initial=0))[parts] & (parts > 0)
    return np.where(kept == found, expit(odds), kept)
