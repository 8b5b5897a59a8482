"""A model of each released format must load, and give the same maps, in every later release."""

from pathlib import Path

import numpy as np
import pytest

import shearsim
from shearsim.imaging.pairs import paired
from shearsim.train import fit, load_model, predict

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("model", ["paper", "paper-patch"])
def test_format_1_gives_the_maps_that_it_gave(model):
    stack = load_model(DATA / f"format-1-{model}")
    maps = stack.predict(np.sin(np.arange(2 * 8 * 24 * 10) ** 1.2).reshape(2, 8, 24, 10))
    expected = np.load(DATA / f"format-1-{model}/maps.npy")
    np.testing.assert_allclose(maps[:2], expected, atol=1e-3)
    assert expected.std((1, 2)).min() > 0.05


@pytest.mark.parametrize("model", ["compact", "neidhardt", "dswe-net"])
def test_format_2_gives_the_maps_that_it_gave(model):
    wave = np.fromfunction(
        lambda p, t, z, x: 1 + np.tanh(2 * t - 7 - x + np.sin(z / 4 + p)), (2, 8, 24, 10)
    )
    found = load_model(DATA / f"format-2-{model}").estimate(wave)
    expected = np.load(DATA / f"format-2-{model}/maps.npz")
    np.testing.assert_allclose(found.modulus, expected["modulus"], rtol=1e-4)
    assert found.strangeness == pytest.approx(expected["strangeness"], rel=1e-3)
    assert expected["modulus"].std() > 0.05


def test_format_1_predicts_on_any_window_of_its_size_and_can_be_fine_tuned(tmp_path):
    tracking = {"frames": 8, "frame_rate_khz": 2, "axial_pixels": 24, "axial_step_mm": 0.5}
    changes = {"push": {"count": 2}, "phantom": {"diameter_mm": 4}, "solver": {"accuracy": 0.05}}
    recipe, old = shearsim.load_recipe(tracking=tracking, **changes), DATA / "format-1-paper"
    shearsim.generate(recipe, tmp_path / "s", count=8, workers=1)
    maps = predict(tmp_path / "s", model=old)
    expected = load_model(old).predict(shearsim.open_store(tmp_path / "s").displacement_noisy)
    assert maps.valid.any()
    np.testing.assert_allclose(maps.modulus[maps.valid], expected.modulus[maps.valid], rtol=1e-5)
    fit(tmp_path / "s", tmp_path / "run", start=old, epochs=1, device="cpu", progress=False)
    assert load_model(tmp_path / "run").settings.denoiser.width == 3


@pytest.mark.parametrize("level", ["rf", "filtered"])
def test_format_2_gives_the_speeds_that_it_gave(level):
    model, expected = (
        load_model(run := DATA / f"format-2-st3dcnn-{level}"),
        np.load(run / "speeds.npy"),
    )
    shape = 12, *model.st3dcnn.frame_shape.tolist()
    movie = np.fromfunction(lambda t, z, x: np.sin(z + x * t / 3) + np.cos(t * t / 5 - x), shape)
    np.testing.assert_allclose(model.speeds(movie), expected, rtol=1e-4)
    assert np.ptp(expected) > 0.02


def test_format_2_gives_the_outline_that_it_gave():
    images = np.fromfunction(
        lambda f, z, x: np.sin(z / 3 + f) * np.cos(x / 4) + z * x / 300, (4, 24, 20)
    )
    found = load_model(run := DATA / "format-2-hminet").probability(
        paired(b_mode=images[0], hmi=images[1:])
    )
    np.testing.assert_allclose(found, np.load(run / "probability.npy"), atol=2e-3)
    assert found.std() > 0.02
