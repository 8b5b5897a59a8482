import numpy as np
import pytest
import xarray as xr
from PIL import Image

import shearsim
from shearsim.base import InputError
from shearsim.datasets import harmonic as kind
from shearsim.datasets.estimate import estimate
from shearsim.datasets.kinds import kind_of
from shearsim.datasets.plan import Plan
from shearsim.datasets.speckle import Speckle, pooling
from shearsim.datasets.store import Store
from shearsim.datasets.verify import verify
from shearsim.imaging.harmonic import peak_to_peak
from shearsim.imaging.tracking import loupas
from shearsim.simulate.harmonic import Vibration
from shearsim.simulate.solve import refined
from tests.helpers import invoke


@pytest.mark.parametrize("name", ["harmonic", "pressed"])
def test_a_store_of_lesions_is_sound_and_opens_anywhere(name, request, tmp_path):
    store = request.getfixturevalue(name)
    data = shearsim.open_store(store)
    xr.testing.assert_equal(data, xr.open_zarr(store, mask_and_scale=False))
    assert verify(store).sound
    assert "not a clinical one" in data.card
    assert 0.05 < estimate(Store.open(store)).sample_s < 5
    invoke("show", store, "-o", tmp_path / "a.png")
    assert np.array(Image.open(tmp_path / "a.png")).std() > 30
    invoke("export", store, "-o", tmp_path / "a.mat")
    assert invoke("segment", "--b-mode", tmp_path / "a.mat", "-o", tmp_path / "o").exit_code == 0


def test_a_stiffer_lesion_moves_less_and_a_softer_one_more(scanned):
    data = shearsim.open_store(scanned).sel(frequency=300)
    inside = data.hmi.where(data["mask"] == 1).mean(("axial", "map_lateral")).values
    assert inside[0] < 0.8 < 1.15 < inside[1]
    assert data.hmi.isel(map_lateral=[0, -1]).mean() == pytest.approx(1, abs=0.03)
    assert 0.75 < (data.peak_to_peak_tracked / data.peak_to_peak).mean() < 1.05
    levels = data.b_mode.mean(("sample", "map_lateral")).coarsen(axial=48).mean()
    assert np.ptp(levels.values) < 2.5


def test_a_few_frames_stand_for_the_whole_record(harmonic):
    """One line is tracked frame by frame through the true drive, with all its scatterers."""
    sample = Store.open(harmonic).sample(0)
    sample = sample._replace(recipe=sample.recipe.replace(harmonic={"drive": "chirp"}))
    (phantom, recipe), hertz, line = sample.scene, np.array([200, 400, 600]), 5
    speckle, x_mm = Speckle(sample, phantom, recipe.window), recipe.push.positions_mm[[line]]
    riding = refined(Vibration, phantom, recipe)[1].riding(*speckle.scatterers[:2], [np.s_[:]] * 12)
    turns = np.exp(2j * np.pi * np.outer(hertz, np.arange(400) / 10_000))
    motion = (list(riding)[line] * recipe.harmonic.amplitudes() @ turns).real
    iq = speckle.images(speckle.record(motion, x_mm), x_mm)
    tracked = loupas(iq[0], iq, speckle.step_mm, recipe.scanner.wavelength_mm, 1.0)
    rows = pooling(speckle.z_mm, recipe.tracking.axial_mm, recipe.tracking.axial_step_mm)
    whole = peak_to_peak(rows @ tracked, hertz, 10)[..., 0]
    few = kind.make(sample)["peak_to_peak_tracked"][..., line]
    assert np.linalg.norm(few - whole) < 0.1 * np.linalg.norm(whole)
    assert few.mean() == pytest.approx(whole.mean(), rel=0.03)


def test_tracked_strain_follows_the_true_one(pressed):
    data = shearsim.open_store(pressed).load()
    for _, one in data.groupby("sample"):
        true, tracked = one.true_strain.values, one.strain.values
        assert np.median(true) == pytest.approx(one.compression_percent.item(), rel=0.1)
        assert np.linalg.norm(tracked - true) < 0.2 * np.linalg.norm(true)
        assert true[one["mask"] == 1].mean() < 0.7 * np.median(true)


def test_a_deep_window_is_tracked_as_well_as_a_shallow_one():
    window = {"top_mm": 25, "axial_pixels": 80, "offset_mm": -6, "lateral_pixels": 40}
    recipe = shearsim.load_recipe(
        "strain", tracking=window, phantom={"diameter_mm": 0}, strain={"compression_percent": 3}
    )
    fields = kind_of(recipe).make(Plan(recipe, "unused").store().sample(0))
    assert np.std(fields["strain"] - fields["true_strain"]) < 0.25


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("harmonic", "hmi", "does not follow"),
        ("harmonic", "peak_to_peak", "tracking recovers"),
        ("pressed", "strain", "tracking recovers"),
        ("pressed", "modulus", "does not show"),
    ],
)
def test_the_check_finds_a_wrong_array(name, array, message, request):
    store = Store.open(path := request.getfixturevalue(name))
    fields = {key: shearsim.open_store(path)[key][0].values for key in store.fields}
    fields[array] = fields[array] / 3
    assert message in kind_of(store.recipe).check(store.sample(0), fields, store.coordinates).fault


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("harmonic", {"harmonic": {"frequencies_hz": [200, 100]}}, "must rise"),
        ("harmonic", {"harmonic": {"frequencies_hz": [100, 333]}}, "multiples"),
        ("harmonic", {"harmonic": {"frequencies_hz": [3000, 6000]}}, "half the frame rate"),
        ("harmonic", {"tracking": {"frames": 450}}, "whole periods of 10 ms"),
        ("harmonic", {"push": {"spacing_mm": 0.5}}, "one tracked line on each push"),
        ("harmonic", {"push": {"duration_ms": 1}}, "no push.duration_ms"),
        ("harmonic", {"phantom": {"x_mm": 12}}, "outer lines are the background"),
        ("harmonic", {"domain": {"margin_mm": 0}}, "absorbing walls"),
        ("harmonic", {"strain": {}}, r"only one of \[harmonic\] and \[strain\]"),
        ("strain", {"phantom": {"inclusion_pa_s": 1}}, "no phantom.inclusion_pa_s"),
        ("strain", {"domain": {"left": "fixed"}}, "left and right"),
        ("strain", {"push": {"force_n_m3": 1}}, "no push.force_n_m3"),
        ("strain", {"strain": {"compression_percent": 10}}, "compression_percent"),
    ],
)
def test_a_key_that_cannot_take_effect_is_refused(recipe, changes, message):
    with pytest.raises(InputError, match=message):
        shearsim.load_recipe(recipe, **changes)
