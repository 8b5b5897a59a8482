"""Scores of one modulus map and one mask against the truth. Images are (axial, lateral).

Equation numbers are those of Alam, Habib and Hasan. Where their form of a score is not the usual
one, both are given, and the usual one is named so. A score that is undefined is NaN.
"""

import numpy as np
from scipy import ndimage

from shearsim.base import InputError

# SSIM's constants are the customary hundredth and three hundredths of this range.
SSIM_RANGE_KPA = 100.0


def map_scores(estimate: np.ndarray, truth: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """Of a modulus map in kPa. `mask` is the true inclusion."""
    _same_shape(estimate, truth, mask)
    estimate, truth = np.asarray(estimate, float), np.asarray(truth, float)
    inside = np.asarray(mask, bool)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.abs(estimate - truth)
        # Equation 62 scales each image by its own maximum, and so forgives a wrong gain.
        squares = (truth / truth.max() - estimate / (estimate.max() or 1)) ** 2
        contrast = np.abs(_mean(estimate[inside]) - _mean(estimate[~inside]))
        spread = _deviation(estimate[~inside])
        scores = {
            "mae_inclusion_kpa": _mean(error[inside]),
            "mae_background_kpa": _mean(error[~inside]),
            "mae_kpa": error.mean(),
            "psnr_db": -10 * np.log10(squares.mean()),
            "psnr_inclusion_db": -10 * np.log10(_mean(squares[inside])),
            "psnr_background_db": -10 * np.log10(_mean(squares[~inside])),
            "psnr_usual_db": 10 * np.log10(truth.max() ** 2 / np.mean(error**2)),
            "cnr_db": 20 * np.log10(contrast / spread),
            "ssim": _global_ssim(estimate, truth),
            "ssim_usual": _usual_ssim(estimate, truth),
        }
    return {name: float(value) for name, value in scores.items()}


def mask_scores(
    estimate: np.ndarray, truth: np.ndarray, pixel_mm: tuple[float, float]
) -> dict[str, float]:
    """Of a mask. An empty one is infinitely far off. With no true inclusion, all are NaN."""
    _same_shape(estimate, truth)
    estimate, truth = np.asarray(estimate, bool), np.asarray(truth, bool)
    shared, areas = np.sum(estimate & truth), estimate.sum() + truth.sum()
    pixels, mm = (_surface_distances(estimate, truth, size) for size in ((1, 1), pixel_mm))
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = {
            "iou": shared / (areas - shared),
            "f1": 2 * shared / areas,
            "hausdorff_px": pixels.max(),
            "hausdorff_mm": mm.max(),
            # Equation 70 divides by the masks' areas, not by the lengths of their outlines.
            "assd_px": pixels.sum() / areas,
            "assd_usual_mm": mm.mean(),
        }
    return {name: float(value) if truth.any() else np.nan for name, value in scores.items()}


def outline_scores(
    estimate: np.ndarray, truth: np.ndarray, pixel_mm: tuple[float, float] | None = None
) -> dict[str, float]:
    """Of a mask, as the papers on breast lesions name them. The distance is the usual mean."""
    usual = mask_scores(estimate, truth, pixel_mm or (1, 1))
    estimate, truth = np.asarray(estimate, bool), np.asarray(truth, bool)
    with np.errstate(invalid="ignore"):
        shares = float(_mean(estimate[truth])), float(_mean(~estimate[~truth]))
    return {
        "dice": usual["f1"],
        "area_overlap": usual["iou"],
        "sensitivity": shares[0],
        "specificity": shares[1],
        "surface_distance_mm": usual["assd_usual_mm"] if pixel_mm else np.nan,
    }


def _same_shape(*images: np.ndarray) -> None:
    shapes = [np.shape(image) for image in images]
    if len(set(shapes)) > 1 or len(shapes[0]) != 2:
        raise InputError(f"the images must be 2D and of one shape, not {shapes}")


def _mean(values: np.ndarray) -> np.float64:
    return values.sum() / np.float64(values.size)


def _deviation(values: np.ndarray) -> np.float64:
    """Exactly zero for a constant, whose mean may not be."""
    offsets = values - values[:1]
    return np.sqrt(_mean((offsets - _mean(offsets)) ** 2))


def _global_ssim(a: np.ndarray, b: np.ndarray) -> float:
    """Equation 64: one window, the whole image."""
    small, large = (0.01 * SSIM_RANGE_KPA) ** 2, (0.03 * SSIM_RANGE_KPA) ** 2
    covariance = np.mean((a - a.mean()) * (b - b.mean()))
    level = (2 * a.mean() * b.mean() + small) / (a.mean() ** 2 + b.mean() ** 2 + small)
    return level * (2 * covariance + large) / (a.var() + b.var() + large)


def _usual_ssim(a: np.ndarray, b: np.ndarray) -> float:
    """The mean over windows of 7 × 7 pixels."""
    from skimage.metrics import structural_similarity  # It comes with the training libraries.

    return structural_similarity(a, b, data_range=SSIM_RANGE_KPA) if min(a.shape) >= 7 else np.nan


def _surface_distances(a: np.ndarray, b: np.ndarray, pixel: tuple[float, float]) -> np.ndarray:
    """From each outline pixel of either mask to the other's outline (equation 68)."""
    if not (a.any() and b.any()):
        return np.array([np.inf])
    first, second = (mask & ~ndimage.binary_erosion(mask) for mask in (a, b))
    pairs = (first, second), (second, first)
    return np.concatenate([ndimage.distance_transform_edt(~to, pixel)[of] for of, to in pairs])
