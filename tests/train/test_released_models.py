"""A model of each released format must load, and give the same maps, in every later release."""

from pathlib import Path

import numpy as np
import pytest

from shearsim.train import load_model

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("model", ["paper", "paper-patch"])
def test_format_1_gives_the_maps_that_it_gave(model):
    stack = load_model(DATA / f"format-1-{model}")
    maps = stack.predict(np.sin(np.arange(2 * 8 * 24 * 10) ** 1.2).reshape(2, 8, 24, 10))
    expected = np.load(DATA / f"format-1-{model}/maps.npy")
    np.testing.assert_allclose(maps[:2], expected, atol=1e-3)
    assert expected.std((1, 2)).min() > 0.05
