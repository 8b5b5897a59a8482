"""Images are (batch, axial, lateral), and a loss is (batch,). Equation numbers are the paper's."""

from torch import Tensor
from torch.nn import functional as F

from shearsim.train.networks.compact import Fields
from shearsim.train.networks.denoiser import Denoised
from shearsim.train.settings import Loss

_EPSILON = 1e-8
_IMAGE = (1, 2)


def absolute_error(estimate: Tensor, truth: Tensor) -> Tensor:
    """Equation 46."""
    return (estimate - truth).abs().mean(_IMAGE)


def regional_error(estimate: Tensor, truth: Tensor, region: Tensor) -> Tensor:
    """Equations 48 to 51: the estimate should be the truth in its region, and zero outside."""
    return absolute_error(estimate, truth * region)


def correlation(estimate: Tensor, truth: Tensor) -> Tensor:
    """Equation 53. Unlike the root of a sum, a norm has a finite gradient at zero."""
    norms = estimate.flatten(1).norm(dim=1) * truth.flatten(1).norm(dim=1)
    return (estimate * truth).sum(_IMAGE) / (norms + _EPSILON)


def total_variation(estimate: Tensor, per: str) -> Tensor:
    """Equations 54 to 56, which are per "side", or their mean per "pixel"."""
    total = estimate.new_zeros(len(estimate))
    for axis in _IMAGE:
        squares = estimate.diff(dim=axis).square()
        count = squares.shape[axis] if per == "side" else squares[0].numel()
        total = total + squares.sum(_IMAGE) / max(count, 1)
    return total


def overlap(estimate: Tensor, truth: Tensor) -> Tensor:
    """The IoU of equation 57, for masks from 0 to 1.

    The numerator has ε too. Without it, a false lesion on an empty mask would cost nothing.
    """
    shared = (estimate * truth).sum(_IMAGE)
    return (shared + _EPSILON) / ((estimate + truth).sum(_IMAGE) - shared + _EPSILON)


def dice_entropy(logit: Tensor, truth: Tensor) -> Tensor:
    """One minus Dice, plus the cross-entropy. A pixel is added to both areas, for empty masks."""
    entropy = F.binary_cross_entropy_with_logits(logit, truth, reduction="none").mean(_IMAGE)
    found = logit.sigmoid()
    return entropy + 1 - (2 * (found * truth).sum(_IMAGE) + 1) / ((found + truth).sum(_IMAGE) + 1)


def compound_terms(
    output: Denoised, modulus: Tensor, mask: Tensor, alpha: float, weights: Loss
) -> dict[str, Tensor]:
    """The weighted terms of equation 58. `alpha` is α₁, background pixels per inclusion pixel."""
    return {
        "foreground": alpha * regional_error(output.foreground, modulus, mask),
        "background": regional_error(output.background, modulus, 1 - mask),
        "fusion": weights.kappa * (alpha + 1) * absolute_error(output.modulus, modulus),
        "correlation": weights.correlation * (1 - correlation(output.modulus, modulus)),
        "variation": weights.variation * total_variation(output.modulus, weights.variation_per),
        "overlap": weights.overlap * (1 - overlap(output.mask, mask)),
    }


def region_mean(values: Tensor, region: Tensor) -> Tensor:
    """Zero for an empty region."""
    return (values * region).sum(_IMAGE) / region.sum(_IMAGE).clamp(min=1)


def background_level(modulus_kpa: Tensor, mask: Tensor) -> Tensor:
    """The background's mean log modulus, or the whole image's if it is all inclusion."""
    return region_mean(modulus_kpa.log(), (1 - mask).maximum(mask.amin(_IMAGE, keepdim=True)))


def compact_terms(fields: Fields, modulus_kpa: Tensor, mask: Tensor) -> dict[str, Tensor]:
    """Errors in the moduli are relative, and each region counts alike whatever its size.

    The mask's cross-entropy is per length of outline. Its root is taken, so that outlines which
    are already close keep improving beside those that can hardly be seen.
    """
    truth, outline = modulus_kpa.log(), mask.sum(_IMAGE).clamp(min=mask[0].numel() / 50).sqrt()
    entropy = F.binary_cross_entropy_with_logits(fields.logit, mask, reduction="none").sum(_IMAGE)
    return {
        "outline": (entropy / outline + 0.05).sqrt(),
        "inclusion": 8 * region_mean((fields.inclusion - truth).abs(), mask),
        "background": 16 * region_mean((fields.background - truth).abs(), 1 - mask),
        "scout": 2 * (fields.scouted - background_level(modulus_kpa, mask)).abs(),
    }
