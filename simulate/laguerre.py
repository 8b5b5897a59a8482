"""From the terms of a Laguerre series to frames.

With ℓₖ(t) = exp(−st)·Lₖ(2st), the impulse response is Σ aₖ·2s·(ℓₖ − ℓₖ₊₁). A frame is the same sum
with each function convolved with the push's waveform, which is done here exactly.
"""

import numpy as np

from shearsim.compiled import kernel
from shearsim.simulate.push import Push

# The share of the terms that fades out, as a sharp cut would ring through the earlier frames.
TAPER = 0.15


def frame_weights(
    push: Push, time_ms: np.ndarray, s: float, terms: int, velocity: bool = False
) -> np.ndarray:
    """(time, term): what each term adds to each frame, or to its rate of change."""
    delays, steps, ramps = push.kinks()
    heights = (steps, ramps, 0 * steps) if velocity else (0 * steps, steps, ramps)
    convolved = _convolve(delays, *heights, time_ms, s, terms + 1)
    return 2 * s * (convolved[:, :-1] - convolved[:, 1:])


def delay_series(delays_ms: np.ndarray, s: float, terms: int) -> np.ndarray:
    """(term, delay): the powers of w in exp(−pτ) = (1 − w)·Σ ℓₖ(τ)wᵏ, for delays above zero."""
    zero, one = np.zeros(1), np.ones(1)
    return np.diff(_convolve(zero, one, zero, zero, delays_ms, s, terms), prepend=0).T


def tapered(weights: np.ndarray, terms: int, taper: float = TAPER) -> np.ndarray:
    """The weights of a series that ends after `terms`."""
    left = (terms - np.arange(terms) - 0.5) / (taper * terms)
    return weights[:, :terms] * np.sin(np.pi / 2 * np.minimum(left, 1)) ** 2


@kernel
def _convolve(
    delays: np.ndarray,
    impulses: np.ndarray,
    steps: np.ndarray,
    ramps: np.ndarray,
    time_ms: np.ndarray,
    s: float,
    count: int,
) -> np.ndarray:
    """(time, k): ℓₖ convolved with delayed impulses, steps and ramps."""
    out = np.zeros((len(time_ms), count))
    for frame, now in enumerate(time_ms):
        for knot in range(np.searchsorted(delays, now)):
            t = now - delays[knot]
            # exp(−st) underflows on long records while Lₖ overflows, so a scale is kept apart.
            previous, current, log_scale = 0.0, 1.0, -s * t
            scale = np.exp(log_scale)
            once = -np.expm1(-s * t) / s
            twice = (t - once) / s
            for k in range(count):
                out[frame, k] += impulses[knot] * scale * current
                out[frame, k] += steps[knot] * once + ramps[knot] * twice
                following = ((2 * k + 1 - 2 * s * t) * current - k * previous) / (k + 1)
                # ∫(ℓₖ + ℓₖ₊₁) = (ℓₖ − ℓₖ₊₁)/s
                next_once = scale * (current - following) / s - once
                once, twice = next_once, (once - next_once) / s - twice
                previous, current = current, following
                if abs(current) > 1e100:
                    previous, current = previous / 1e100, current / 1e100
                    log_scale += np.log(1e100)
                    scale = np.exp(log_scale)
    return out
