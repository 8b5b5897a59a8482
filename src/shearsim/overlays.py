"""A lesion's images side by side, under its outlines. They are drawn directly, which is fast."""

import io

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw
from scipy import ndimage

from shearsim.datasets.cases import Case
from shearsim.imaging.pairs import rescaled_and_equalised, resized

_SIDE, _CAPTION = 360, 18
_FOUND, _REFERENCE = (255, 40, 40), (255, 255, 255)
_PANELS = {
    "b_mode": ("B-mode", "gray"),
    "hmi": ("harmonic motion, clearest frequency", "viridis"),
    "strain": ("strain", "viridis"),
    "saliency": ("saliency", "magma"),
}


def overlay(case: Case, mask: np.ndarray, saliency: np.ndarray | None = None) -> Image.Image:
    """The mask's outline is red, and any reference's is white. Saliency has none."""
    size = np.array(case.window_mm or case.pair.shape)
    shape = tuple(np.maximum(_SIDE * size / size.max(), 8).round().astype(int).tolist())
    panels = case.pair.given | ({} if saliency is None else {"saliency": saliency})
    sheet = Image.new("RGB", (len(panels) * (shape[1] + 4) - 4, shape[0] + _CAPTION), "white")
    marks = [
        (_edge(m, shape), c)
        for m, c in ((case.reference, _REFERENCE), (mask, _FOUND))
        if m is not None
    ]
    for number, (name, image) in enumerate(panels.items()):
        title, colours = _PANELS[name]
        levels = rescaled_and_equalised(resized(clearest(image, mask), shape))[0]
        pixels = colormaps[colours](levels, bytes=True)[..., :3]
        for edge, colour in marks * (name != "saliency"):
            pixels[edge] = colour
        left = number * (shape[1] + 4)
        sheet.paste(Image.fromarray(pixels), (left, _CAPTION))
        ImageDraw.Draw(sheet).text((left + 2, 2), title, "black", font_size=12)
    return sheet


def clearest(images: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Of several images, the one with the highest contrast-to-noise ratio."""
    if images.ndim == 2:
        return images
    if mask.all() or not mask.any():
        return images[len(images) // 2]
    inside, outside = images[:, mask], images[:, ~mask]
    contrast = (inside.mean(axis=1) - outside.mean(axis=1)) ** 2
    return images[np.argmax(contrast / (inside.var(axis=1) + outside.var(axis=1) + 1e-30))]


def as_png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "png", compress_level=1)
    return file.getvalue()


def _edge(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    inside = resized(mask, shape) > 0.5
    return ndimage.binary_dilation(inside) & ~ndimage.binary_erosion(inside)
