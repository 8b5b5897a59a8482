"""What is measured from a lesion's mask. Images are (axial, lateral). What is undefined is NaN."""

import numpy as np
from scipy import ndimage

ASIDE_MM = 2.0
STEADY_FRAMES = 4


def ratio_regions(mask: np.ndarray, pixel_mm: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """The lesion's region and the background's, of the mask's largest part.

    The first is central, and has half the area of the bounding box. The second lies at the same
    depths, from 2 mm outside that box on either side, and is as wide on each if there is room.
    """
    mask = np.asarray(mask, bool)
    inside, outside = np.zeros((2, *mask.shape), bool)
    parts, count = ndimage.label(mask)
    if not count:
        return inside, outside
    box = ndimage.find_objects(parts)[np.bincount(parts.ravel())[1:].argmax()]
    trims = (int((span.stop - span.start) * (1 - 0.5**0.5) / 2 + 0.5) for span in box)
    rows, columns = (
        slice(s.start + trim, s.stop - trim) for s, trim in zip(box, trims, strict=True)
    )
    inside[rows, columns] = True
    x = np.arange(mask.shape[1])
    beyond = np.maximum(box[1].start - 1 - x, x - box[1].stop) - round(ASIDE_MM / pixel_mm[1])
    outside[rows] = (beyond >= 0) & (beyond < columns.stop - columns.start)
    return inside, outside & ~mask


def displacement_ratio(hmi: np.ndarray, mask: np.ndarray, pixel_mm: tuple[float, float]) -> float:
    """The lesion's median over the background's, and then the median over the frequencies.

    `hmi` is (frequency, axial, lateral), in proportion to the displacement.
    """
    regions = ratio_regions(mask, pixel_mm)
    if not all(region.any() for region in regions):
        return np.nan
    inside, outside = (np.median(np.asarray(hmi)[..., region], axis=-1) for region in regions)
    return float(np.median(inside / outside)) if np.min([inside, outside]) > 0 else np.nan
