"""The paper's losses (section 2.3). Images are (batch, axial, lateral); a loss is (batch,)."""

from torch import Tensor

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
