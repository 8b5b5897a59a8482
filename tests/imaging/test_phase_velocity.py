import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shearsim.base import InputError
from shearsim.imaging.phase_velocity import LPVI
from shearsim.imaging.wave_checks import Signs

TIME, AXIAL, LATERAL = np.arange(120) / 8, np.arange(24) * 0.5, 3 + np.arange(24) * 0.5


def front(delay_ms):
    """(time, axial, lateral): a step of displacement that arrives after these delays."""
    return np.tanh((TIME[:, None, None] - delay_ms * np.ones((24, 24))) / 0.25) + 1


@given(st.floats(1.3, 6), st.sampled_from([1, -1]))
def test_a_plane_wave_gives_its_speed_on_either_side(speed, side):
    found = LPVI().speed_map(front(1 + LATERAL / speed), TIME, AXIAL, side * LATERAL)
    np.testing.assert_allclose(found, speed, rtol=0.01)


def test_an_oblique_wave_gives_its_own_speed_and_not_the_lateral_one():
    delay = 1 + (np.cos(0.25) * LATERAL + np.sin(0.25) * AXIAL[:, None]) / 3
    np.testing.assert_allclose(LPVI().speed_map(front(delay), TIME, AXIAL, LATERAL), 3, rtol=0.01)


def test_a_dispersive_wave_gives_its_phase_velocity_at_each_frequency():
    khz = np.fft.rfftfreq(1024, 1 / 8)[1:, None]
    spectra = np.exp(-(khz**2) - 2j * np.pi * khz * (2 + LATERAL / (2 + khz)))
    traces = np.fft.irfft(np.pad(spectra, ((1, 0), (0, 0))), axis=0)[:120, None].repeat(24, 1)
    for f in 0.4, 0.9:
        found = LPVI(low_khz=f, high_khz=f, frequencies=1).speed_map(traces, TIME, AXIAL, LATERAL)
        np.testing.assert_allclose(found, 2 + f, rtol=0.01)


def test_two_layers_are_told_apart():
    speed = np.where(AXIAL < 6, 2, 4)[:, None]
    found = LPVI().speed_map(front(1 + LATERAL / speed), TIME, AXIAL, LATERAL, np.array([2, 21]))
    np.testing.assert_allclose(found, np.repeat([[2], [4]], 24, 1), rtol=0.02)


def test_a_band_past_nyquist_is_refused():
    with pytest.raises(InputError, match="half the frame rate"):
        LPVI(high_khz=5).speed_map(front(1), TIME, AXIAL, LATERAL)


@given(st.floats(1.3, 8), st.sampled_from([1, -1]))
def test_the_signs_tell_a_wave_from_its_reverse_and_from_noise(speed, side):
    movies = front(1 + LATERAL / speed)[None, ..., ::side]
    noise = np.random.default_rng(0).normal(size=movies.shape)
    faults = [
        Signs.of(m, 0.5, side * LATERAL[::side]).fault
        for m in (movies + 0.2 * noise, movies[:, ::-1], noise)
    ]
    assert not faults[0]
    assert "reversed" in faults[1]
    assert "noise" in faults[2]
