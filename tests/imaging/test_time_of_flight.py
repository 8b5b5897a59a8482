import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import erf

from shearsim.base import InputError
from shearsim.datasets.noise import with_noise
from shearsim.imaging.movies import mean_frequency_khz
from shearsim.imaging.time_of_flight import TimeOfFlight
from shearsim.simulate.solve import motion
from validation import studies
from validation.cases import uniform

TIME, LATERAL = np.arange(90) / 8, 4 + 0.7 * np.arange(10)
METHODS = ["cross_correlation", "time_to_peak"]


def front(arrivals_ms, rows=3):
    """(time, axial, lateral): a step in displacement, as a plane shear wave leaves."""
    return np.repeat(1 + erf((TIME[:, None, None] - arrivals_ms) / 0.4), rows, axis=1)


@pytest.mark.parametrize("young_kpa", [10, 20, 35, 60])
def test_speed_matches_shear_modulus_on_simulated_waves(young_kpa):
    value, worst_pixel, time_to_peak = studies.time_of_flight(young_kpa)
    assert value < 1
    assert worst_pixel < 2
    assert time_to_peak < 1


@given(
    speed=st.floats(1.3, 7),
    gain=st.floats(1e-6, 1e6),
    method=st.sampled_from(METHODS),
    side=st.sampled_from([1, -1]),
    order=st.sampled_from([1, -1]),
)
def test_any_plane_wave_is_timed_at_any_gain_on_either_side(speed, gain, method, side, order):
    lateral = side * LATERAL[::order]
    movie, estimator = gain * front(0.5 + np.abs(lateral) / speed), TimeOfFlight(method=method)
    assert estimator.speed(movie, TIME, lateral) == pytest.approx(speed, rel=0.005)
    assert estimator.speed_map(movie, TIME, lateral) == pytest.approx(speed, rel=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_a_map_shows_where_the_speed_changes(method):
    lateral = 4 + 0.5 * np.arange(24)
    movie = front(np.minimum(lateral, 10) / 2 + np.maximum(lateral - 10, 0) / 4)
    speeds = TimeOfFlight(method=method).speed_map(movie, TIME, lateral)[0]
    assert speeds[:10] == pytest.approx(2, rel=0.02)
    assert speeds[15:] == pytest.approx(4, rel=0.02)


def test_the_directional_filter_removes_an_echo():
    movie = front(LATERAL / 2.5) - 0.5 * front((22 - LATERAL) / 2.5)

    def typical_error(directional):
        speeds = TimeOfFlight(directional=directional).speed_map(movie, TIME, LATERAL)
        return np.abs(speeds / 2.5 - 1).mean()

    assert typical_error(True) < 0.03
    assert typical_error(False) > 4 * typical_error(True)


def test_averaged_rows_bear_the_papers_noise():
    noisy = with_noise(motion(uniform(20), studies.PAPER)[0], 11, 0, 0)
    speeds = TimeOfFlight(rows=17, high_khz=1).speed(noisy, TIME[:70], LATERAL)
    assert speeds == pytest.approx(np.sqrt(20 / 2.998), rel=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_there_is_no_speed_where_no_wave_travels_outwards(method):
    estimator = TimeOfFlight(method=method, directional=False)
    assert np.isnan(estimator.speed(np.zeros((90, 3, 10)), TIME, LATERAL))
    assert np.isnan(estimator.speed(front(8 - LATERAL / 2), TIME, LATERAL))
    too_slow = estimator.speed_map(front(LATERAL / 0.7), TIME, LATERAL)[0]
    assert too_slow[:3] == pytest.approx(0.7, rel=0.01)
    assert np.isnan(too_slow[-3:]).all()


@pytest.mark.parametrize(
    ("time", "lateral", "cause"),
    [
        (TIME[1:], LATERAL, "shape"),
        (TIME**2, LATERAL, "time_ms must have"),
        (-TIME, LATERAL, "must rise"),
        (TIME, LATERAL - 6, "both sides"),
    ],
)
def test_axes_that_do_not_fit_are_refused(time, lateral, cause):
    with pytest.raises(InputError, match=cause):
        TimeOfFlight().speed(front(LATERAL / 2), time, lateral)


def test_noise_does_not_raise_the_mean_frequency_of_a_slow_wave():
    time_ms = np.arange(200)[:, None, None] / 10
    movie = np.exp(-((time_ms - 8) ** 2) / 2) * np.ones((60, 40))
    noisy = movie + 0.2 * np.random.default_rng(0).normal(size=movie.shape)
    assert mean_frequency_khz(noisy, 10, 1) == pytest.approx(0.18, rel=0.1)
