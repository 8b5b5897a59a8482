import numpy as np
import pytest

import shearsim
from shearsim.base import InputError
from shearsim.datasets.lesion_sections import Harmonic
from shearsim.simulate import frames, march
from shearsim.simulate.compression import Compression
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.harmonic import Vibration
from shearsim.simulate.solve import motion, refined
from tests.helpers import SMALL_HARMONIC
from validation.steady import TISSUES, drawn_errors, eshelby, harmonic_error, strain_contrast

LESION = shearsim.Phantom(x_mm=19, z_mm=20, diameter_mm=6, inclusion_kpa=80, background_kpa=15)
VISCOUS = LESION.replace(inclusion_pa_s=2, background_pa_s=1.5)


@pytest.mark.parametrize("tissue", TISSUES)
def test_harmonic_response_matches_the_closed_form(tissue):
    assert harmonic_error(TISSUES[tissue], push={"count": 8}, phantom={"diameter_mm": 0}) < 0.01


def test_a_steady_state_is_what_a_long_vibration_settles_to():
    recipe = shearsim.load_recipe("harmonic", **SMALL_HARMONIC).replace(
        solver={"accuracy": 0.005}, push={"z_mm": 20}
    )
    steady = refined(Vibration, VISCOUS, recipe)[1].on_axis(np.array([18.5]))[1, :, 0]
    burst = {"count": 1, "x_mm": 18.5, "vibration_hz": 400, "duration_ms": 20}
    transient = Experiment(**recipe.model_dump(include=set(Experiment.model_fields))).replace(
        push=burst | {"waveform": [0, 0.3, 0.8, 1, 1, 1, 1, 1, 1]},
        tracking={"frames": 10, "frame_rate_khz": 4, "delay_ms": 17.5},
        solver={"accuracy": 0.01},
    )
    movie = motion(VISCOUS, transient)[0, 0, :, :, 0]
    expected = (steady * np.exp(0.8j * np.pi * transient.tracking.time_ms[:, None])).imag
    assert np.linalg.norm(movie - expected) < 0.02 * np.linalg.norm(expected)


def test_all_the_lines_and_frequencies_share_one_factorisation(monkeypatch):
    recipe = shearsim.load_recipe("harmonic", **SMALL_HARMONIC)
    _, solved = refined(Vibration, VISCOUS, recipe)
    monkeypatch.setattr(march, "factorise", None)
    monkeypatch.setattr(frames, "triangulate", None)
    x, z = recipe.push.positions_mm, np.full(recipe.push.count, recipe.tracking.axial_mm[16])
    riding = np.array([own[0, 1] for own in solved.riding(x, z, np.eye(len(x), dtype=bool))])
    np.testing.assert_allclose(riding[4:8].T, solved.on_axis(x[4:8])[:, 16], rtol=0.03)


@pytest.mark.parametrize("name", ["harmonic", "strain"])
def test_a_drawn_sample_is_within_the_stated_accuracy(name):
    assert drawn_errors(name, 1) < 0.01


@pytest.mark.parametrize(("ratio", "nu"), [(0.25, 0.499), (4, 0.499), (20, 0.499), (4, 0.3)])
def test_strain_contrast_is_eshelbys(ratio, nu):
    assert strain_contrast(ratio, nu) == pytest.approx(eshelby(ratio, nu), rel=0.01)
    assert eshelby(ratio, 0.5) == pytest.approx(2 / (1 + ratio))


def test_uniform_tissue_shortens_and_widens_evenly_about_the_probes_middle():
    recipe = shearsim.load_recipe("strain", material={"poisson_ratio": 0.4})
    _, solved = refined(Compression, LESION.replace(diameter_mm=0), recipe)
    x, z = np.random.default_rng(0).uniform(1, 37, (2, 50))
    np.testing.assert_allclose(solved.at(x, z).T, [(x - 19) * 0.4 / 0.6, -z], atol=1e-6)


def test_a_lesion_with_no_viscosity_is_refused():
    with pytest.raises(InputError, match="background_pa_s"):
        refined(Vibration, LESION, shearsim.load_recipe("harmonic"))


def test_the_drives_never_pull_and_have_their_spectra():
    sines, chirp = Harmonic(), Harmonic(drive="chirp", frequencies_hz=range(100, 551, 50))
    assert {(one.force().min(), one.force().max()) for one in (sines, chirp)} == {(0, 1)}
    strengths = np.abs(sines.amplitudes())
    np.testing.assert_allclose(strengths / strengths[0], np.arange(1, 11) ** 2)
    assert np.ptp(np.log(np.abs(chirp.amplitudes()))) < np.log(4)
