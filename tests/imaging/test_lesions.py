import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from shearsim.base import InputError
from shearsim.imaging.harmonic import normalised, peak_to_peak
from shearsim.imaging.lesions import displacement_ratio, ratio_regions
from shearsim.imaging.metrics import outline_scores
from shearsim.imaging.mrf import segment
from shearsim.imaging.pairs import paired, rescaled_and_equalised
from shearsim.imaging.strain import axial_strain, compressed_by
from validation.steady import known_bias

SHAPE = 192, 147
Z, X = np.indices(SHAPE)
LESION = np.hypot((Z - 80) / 25, (X - 85) / 33) < 1


def images(decibels=0.0, ratio=0.4, seed=0, lesion=LESION):
    random = np.random.default_rng(seed)
    speckle = np.hypot(*ndimage.gaussian_filter(random.normal(size=(2, *SHAPE)), (0, 1, 2)))
    jitter = ndimage.gaussian_filter(random.normal(size=SHAPE), 2)
    strain = np.where(lesion, ratio, 1) + 0.12 * jitter / jitter.std()
    return 20 * np.log10(speckle) + decibels * lesion, strain


def dice(mask, truth=LESION):
    return outline_scores(mask, truth)["dice"]


def test_the_mrf_recovers_a_known_bias_field_and_the_lesion_under_it():
    (b_mode, strain), known = images(-6), known_bias(SHAPE)
    found = segment(b_mode + known["b_mode"], strain * np.exp(known["strain"]))
    for name, field in known.items():
        assert np.linalg.norm(found.bias[name] - field) < 0.2 * np.linalg.norm(field)
    assert dice(found.mask) > 0.95


@pytest.mark.parametrize("ratio", [0.4, 1.8])
def test_strain_shows_the_mrf_a_lesion_that_b_mode_does_not(ratio):
    b_mode, strain = images(0, ratio)
    assert dice(segment(b_mode, strain).mask) > 0.93
    assert dice(segment(b_mode).mask) < 0.3
    assert dice(segment(images(-12)[0]).mask) > 0.9


def test_the_mrf_finds_no_lesion_where_there_is_none():
    assert not any(segment(*images(0, 1, seed)).mask.any() for seed in range(5))


def test_the_mrf_keeps_two_like_lesions():
    both = (np.hypot(Z - 50, X - 45) < 20) | (np.hypot(Z - 135, X - 100) < 22)
    assert dice(segment(*images(lesion=both)).mask, both) > 0.9


@given(st.floats(0.01, 100), st.floats(-100, 100), st.sampled_from([-1e-3, 0.01, 50]))
def test_the_mrf_does_not_depend_on_units_or_on_the_strains_sign(gain, offset, unit):
    b_mode, strain = (image[::3, ::3] for image in images(-4))
    assert (
        dice(segment(gain * b_mode + offset, unit * strain).mask, segment(b_mode, strain).mask)
        > 0.99
    )


def test_a_few_missing_pixels_are_filled_and_the_caller_keeps_its_array():
    b_mode, strain = (image.astype(np.float32) for image in images())
    strain[np.random.default_rng(0).random(SHAPE) < 0.03], b_mode[5, 5] = np.nan, -np.inf
    assert dice(segment(b_mode, strain).mask) > 0.93
    assert np.isnan(strain).any()


def test_images_of_one_window_are_brought_to_the_first_ones_grid():
    b_mode, strain = images()
    assert dice(segment(b_mode, strain[1::3, 1::3]).mask) > 0.92
    assert paired(True, b_mode=b_mode, strain=strain[:, ::4]).strain.shape == SHAPE


@pytest.mark.parametrize(
    ("strain", "message"),
    [
        (np.ones(SHAPE), "strain: it is constant"),
        (np.where(LESION, np.nan, X), "strain: 9% of its pixels are NaN"),
        (np.dstack([X, Z, X]), "as if in colour"),
        (X[:100], "unlike proportions"),
        (X.T, "transposed"),
        (X * 1j, "not real"),
        (X[:8, :8], "sides of 16"),
    ],
)
def test_an_unusable_image_is_refused_by_name(strain, message):
    with pytest.raises(InputError, match=message):
        segment(images()[0], strain)


@given(st.integers(0, 99), st.floats(0.3, 3))
def test_equalising_spreads_the_levels_evenly_and_keeps_their_order(seed, power):
    image = np.random.default_rng(seed).uniform(1, 2, (40, 40)) ** power
    views = rescaled_and_equalised(image).reshape(2, -1)[:, image.argsort(axis=None)]
    assert (np.diff(views) >= 0).all()
    assert views[0, [0, -1]].tolist() == [0, 1]
    np.testing.assert_allclose(views[1], np.linspace(0, 1, image.size), atol=0.01)


def test_the_displacement_ratio_has_the_papers_regions_and_medians():
    mask = np.zeros((100, 120), bool)
    mask[30:70, 50:70] = True
    inside, outside = ratio_regions(mask, (0.1, 0.2))
    assert inside.sum() / mask.sum() == pytest.approx(0.5, abs=0.02)
    assert np.array_equal(inside.any(axis=1), outside.any(axis=1))
    assert np.flatnonzero(outside[50]).tolist() == [*range(26, 40), *range(80, 94)]
    depth = np.linspace(1, 3, 100)[:, None]
    hmi = np.array([np.where(mask, ratio, 1) * depth for ratio in (0.2, 0.3, 0.9)])
    assert displacement_ratio(hmi, mask, (0.1, 0.2)) == pytest.approx(0.3)
    for undefined in (hmi, mask & False, (1, 1)), (hmi, mask, (1, 0.01)), (-hmi, mask, (1, 1)):
        assert np.isnan(displacement_ratio(*undefined))


def test_outline_scores_count_the_four_kinds_of_pixel():
    truth, found = np.zeros((2, 10, 20), bool)
    truth[:, :5], found[:, 2:8] = True, True
    scores = outline_scores(found, truth)
    expected = {"dice": 6 / 11, "area_overlap": 3 / 8, "sensitivity": 3 / 5, "specificity": 12 / 15}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@given(st.lists(st.floats(0.1, 5), min_size=3, max_size=3), st.floats(0, 6), st.integers(60, 200))
def test_peak_to_peak_is_twice_each_amplitude(amplitudes, phase, frames):
    hertz = np.array([150, 400, 950])
    motion = 7 + np.sin(np.outer(np.arange(frames) / 5000, 2 * np.pi * hertz) + phase) @ amplitudes
    np.testing.assert_allclose(peak_to_peak(motion, hertz, 5), 2 * np.array(amplitudes), atol=1e-4)


def test_normalising_removes_the_depth_profile_and_outliers():
    image = np.exp(-((Z - 70) ** 2) / 9000) * np.where(LESION, 0.5, 1)
    image[100, 20] = 99
    (found,) = normalised(image[None], (0.2, 0.2), 0.7)
    assert found[80, 85] == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(found[:, :40], 1, atol=0.01)


@pytest.mark.parametrize("strain", [0.002, 0.025, -0.01])
def test_a_compression_of_many_wavelengths_is_tracked(strain):
    random, z_mm = np.random.default_rng(0), np.arange(4, 34, 0.075)
    depths, signs = random.uniform(0, 38, (1500, 1, 1)), random.normal(size=(1500, 1, 40))
    signs = ndimage.gaussian_filter1d(signs, 1.5)

    def true_shift(z):
        return -strain * (z - 0.6 * (z.clip(15, 23) - 15))

    def frame(at):
        pulses = np.exp(-(((z_mm[:, None] - at) / 0.14) ** 2) - 4j * np.pi * at / 0.3)
        return pulses[..., 0].T @ signs[:, 0]

    shift = compressed_by(frame(depths), frame(depths + true_shift(depths)), z_mm, 0.3)
    assert np.abs(shift - true_shift(z_mm)[:, None])[10:-15].max() < 0.01
    found = np.median(axial_strain(shift, 0.075), axis=1) / strain
    np.testing.assert_allclose(found[[60, 200, 330]], [1, 0.4, 1], atol=0.06)
    with pytest.raises(InputError, match="same speckle"):
        compressed_by(frame(depths), frame(random.permutation(depths)), z_mm, 0.3)
