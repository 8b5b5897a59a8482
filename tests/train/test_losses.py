"""Against the paper's equations, written out as sums, and against values worked by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance

import shearsim
from shearsim.train import WaveDataset, losses
from shearsim.train.networks.denoiser import Denoised
from shearsim.train.settings import Loss
from shearsim.train.tasks import background_ratio


def printed_terms(y, m, fg, bg, truth, mask, alpha):
    rows, columns = y.shape
    l_fg = sum(
        np.abs((fg - (2 - i) * truth) * (i - 1 + (-1) ** (i - 1) * mask)).sum() for i in (1, 2)
    )
    l_bg = sum(np.abs((bg - (2 - i) * truth) * (2 - i + (-1) ** i * mask)).sum() for i in (1, 2))
    down = sum((y[n, k] - y[n + 1, k]) ** 2 for n in range(rows - 1) for k in range(columns))
    across = sum((y[n, k] - y[n, k + 1]) ** 2 for n in range(rows) for k in range(columns - 1))
    return {
        "foreground": alpha * l_fg / y.size,
        "background": l_bg / y.size,
        "fusion": 0.5 * (alpha + 1) * np.abs(truth - y).sum() / y.size,
        "correlation": 50 * distance.cosine(y.ravel(), truth.ravel()),
        "variation": 10 * (down / (rows - 1) + across / (columns - 1)),
        "overlap": 1 - (m * mask).sum() / (1 - (1 - m) * (1 - mask)).sum(),
    }


@given(st.integers(0, 2**32), st.integers(2, 7), st.integers(2, 7), st.floats(0.5, 20))
def test_every_term_is_the_printed_one(seed, rows, columns, alpha):
    images = np.random.default_rng(seed).uniform(0.1, 1, (6, 2, rows, columns))
    images[5] = images[5].round()
    *output, truth, mask = torch.tensor(images)
    found = losses.compound_terms(Denoised(*output), truth, mask, alpha, Loss(variation_per="side"))
    for item in range(2):
        expected = printed_terms(*images[:, item], alpha)
        assert {k: v[item].item() for k, v in found.items()} == pytest.approx(expected, abs=1e-5)


def test_values_worked_by_hand():
    step = torch.tensor([[[0.0, 0, 2], [0, 0, 2]]])
    assert losses.absolute_error(step, torch.ones(1, 2, 3)) == 1
    assert losses.total_variation(step, "side") == 8 / 2
    assert losses.total_variation(step, "pixel") == 8 / 4
    assert losses.correlation(step, torch.ones(1, 2, 3)) == pytest.approx(4 / 48**0.5)
    assert losses.overlap(step / 2, torch.ones(1, 2, 3)) == pytest.approx(1 / 3)


def test_a_false_lesion_costs_more_than_none_and_a_dead_map_has_a_gradient():
    empty = torch.zeros(1, 4, 4, requires_grad=True)
    assert losses.overlap(empty, empty) == 1
    assert losses.overlap(empty + 0.5, empty) < 1e-6
    losses.correlation(empty, torch.ones(1, 4, 4)).backward()
    assert empty.grad.isfinite().all()


def test_alpha_is_the_training_splits_ratio_of_background_to_inclusion(undisturbed):
    mask = shearsim.open_store(undisturbed, split="train", chunks=None).mask.values
    found = background_ratio(WaveDataset(undisturbed, unit="phantom"))
    assert found == pytest.approx((mask == 0).sum() / (mask == 1).sum())
