import numpy as np
import pytest

import shearsim
from shearsim.datasets.scenes import corners
from shearsim.simulate.calibration import is_calibrated
from shearsim.simulate.solve import motion
from validation import cases, peers, tissues
from validation.cases import error, uniform
from validation.exact import unbounded
from validation.tissues import ABOUT_AXIS, ARMS, MEDIA, PLANE


@pytest.mark.parametrize("medium", MEDIA)
@pytest.mark.parametrize("experiment", [PLANE, ABOUT_AXIS], ids=["plane", "axisymmetric"])
def test_uniform_media_match_the_closed_form(medium, experiment):
    assert tissues.uniform_medium(MEDIA[medium], experiment) < 0.5


def test_velocity_is_the_rate_of_displacement_and_keeps_the_accuracy():
    fine = PLANE.replace(tracking={"frames": 400, "frame_rate_khz": 100, "axial_pixels": 4})
    rate = fine.replace(tracking={"quantity": "velocity"})
    assert error(unbounded(rate, 20), np.gradient(unbounded(fine, 20), 0.01, axis=1)) < 0.5
    velocity = PLANE.replace(tracking={"quantity": "velocity"})
    assert tissues.uniform_medium(MEDIA["Kelvin-Voigt, 1 Pa·s"], velocity) < 1


def test_a_viscous_sphere_matches_its_spherical_waves():
    unlike = {"inclusion_kpa": 10, "inclusion_maxwell": ARMS, "background_pa_s": 0.5}
    assert tissues.sphere(background_kpa=25, **unlike) < 0.1


def test_a_comb_of_supersonic_beams_is_the_sum_of_its_foci():
    assert tissues.sequence((0, 14), (-4, 4)) < 0.5


def test_attenuation_weakens_a_push_and_lifts_it():
    assert tissues.attenuated() < 0.5


def test_a_flat_face_transmits_as_its_impedances_say():
    assert tissues.transmitted(80) < 0.5


def test_variation_that_is_even_over_the_domain_scales_modulus_and_viscosity_alike():
    phantom = MEDIA["Kelvin-Voigt, 1 Pa·s"].replace(background_variation=0.3, variation_mm=1e6)
    labels = {name: image.item() for name, image in phantom.images(np.ones(1), np.ones(1)).items()}
    assert abs(labels["modulus"] / 20 - 1) > 0.1
    same = uniform(labels["modulus"]).replace(background_pa_s=labels["viscosity"])
    assert error(motion(phantom, PLANE)[0, 0], unbounded(PLANE, same.tissues[0])[0]) < 0.5


def test_frames_are_at_rest_before_the_push_and_zero_while_lost():
    timed = PLANE.replace(tracking={"delay_ms": -0.2, "lost_ms": 0.6})
    movie, exact = motion(uniform(20), timed)[0, 0], unbounded(timed, 20)[0]
    assert np.flatnonzero(timed.tracking.lost).tolist() == [2, 3, 4, 5, 6]
    assert not movie[:7].any()
    assert error(movie[7:], exact[7:]) < 0.5


def test_a_sampled_gaussian_pushes_as_the_gaussian_does(tmp_path):
    z, x = np.mgrid[-12:52:161j, -2:3:201j]
    np.save(tmp_path / "f.npy", 2e5 * np.exp(-((x / 0.44) ** 2) / 2 - ((z - 20) / 8) ** 2 / 2))
    field = {"file": tmp_path / "f.npy", "offset_mm": (-2, 3), "depth_mm": (-12, 52)}
    recipe = shearsim.load_recipe(**PLANE.model_dump() | {"push": {"count": 1, "field": field}})
    assert error(motion(uniform(20), recipe)[0, 0], unbounded(PLANE, 20)[0]) < 0.5


def test_qiba_media_have_their_speed_and_attenuation():
    assert np.abs(peers.qiba_speed_errors(2, peers.ours, {"F/2": (0.55, 8)})).max() < 0.35
    for case, at_200_hz in (4, (1.712, 215)), (5, (2.334, 133)), (6, (2.837, 162)):
        measured, theory = peers.qiba_dispersion(case, peers.ours)
        assert theory[:, 4] == pytest.approx(at_200_hz, rel=0.004)
        assert (np.abs(measured / theory - 1).max(axis=1) < (0.01, 0.03)).all()


def test_all_of_realistic_takes_one_solve():
    assert all(is_calibrated(*corner) for corner in corners(shearsim.load_recipe("realistic")))


@pytest.mark.parametrize("make", [cases.realistic_case, cases.uneven_case])
@pytest.mark.parametrize("index", [0, 1])
def test_one_solve_keeps_the_accuracy_in_uneven_tissue(make, index):
    found = cases.measure(make(index))
    assert found["error"] < found["accuracy"]
