import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from shearsim import load_recipe
from shearsim.datasets.noise import rounded, with_noise
from shearsim.datasets.sampling import draw, splits_of

PAPER = load_recipe("paper")
seeds = st.integers(0, 2**53 - 1)


def bins_by_split(columns, name="inclusion_kpa"):
    return [set(np.floor(columns[name][columns["split"] == code])) for code in range(3)]


def test_the_papers_count_has_the_papers_split_and_any_other_keeps_within_two():
    splits = draw(PAPER, 0, 5000)["split"]
    running = np.cumsum(splits[:, None] == np.arange(3), axis=0)
    assert running[1379].tolist() == [1010, 111, 259]
    assert np.abs(running - np.outer(np.arange(1, 5001), [1010, 111, 259]) / 1380).max() < 2


def test_bins_are_dealt_68_7_17_and_each_split_spans_the_range():
    train, validation, test = bins_by_split(draw(PAPER, 0, 20_000))
    assert [len(train), len(validation), len(test)] == [68, 7, 17]
    assert train | validation | test == set(range(8, 100))
    assert {8, 99} <= train
    assert all(min(bins) < 16 and max(bins) > 91 for bins in (validation, test))


@given(seed=seeds, low=st.floats(1, 90), span=st.sampled_from([0, 0.3, 2, 7.5, 60, 300]))
def test_no_seed_and_no_range_leaks_into_the_papers_test_split(seed, low, span):
    columns = draw(PAPER.replace(phantom={"inclusion_kpa": [low, low + span]}), seed, 300)
    ours, papers = bins_by_split(columns), bins_by_split(draw(PAPER, 0, 5000))
    assert all(ours[a].isdisjoint(papers[b]) for a in range(3) for b in range(3) if a != b)
    assert low <= columns["inclusion_kpa"].min() <= columns["inclusion_kpa"].max() <= low + span


@given(seed=seeds, count=st.integers(1, 2000))
def test_a_sample_does_not_depend_on_the_count_and_lies_in_the_window(seed, count):
    few, many = draw(PAPER, seed, count), draw(PAPER, seed, 2001)
    assert all(np.array_equal(few[name], many[name][:count]) for name in few)
    radius = few["diameter_mm"] / 2
    assert np.all(np.abs(few["x_mm"] - 19) + radius <= 8.75 + 1e-9)
    assert np.all(np.abs(few["z_mm"] - 20) + radius <= 10.5 + 1e-9)


def test_parameters_are_uniform_and_independent():
    c = draw(PAPER, 1, 20_000)
    unit = [
        (c["diameter_mm"] - 3) / 9,
        (c["inclusion_kpa"] - 8) / 92,
        (c["background_kpa"] - 10) / 25,
        (c["x_mm"] - 19) / (17.5 - c["diameter_mm"]) + 0.5,
        (c["z_mm"] - 20) / (21 - c["diameter_mm"]) + 0.5,
    ]
    assert max(stats.kstest(values, "uniform").statistic for values in unit) < 0.012
    assert np.abs(np.corrcoef(unit) - np.eye(5)).max() < 0.03


def test_a_recipe_may_split_by_another_parameter_or_by_index():
    train, _, test = bins_by_split(
        draw(PAPER.replace(split={"by": "background_kpa"}), 0, 500), "background_kpa"
    )
    assert test
    assert train.isdisjoint(test)
    fixed = PAPER.replace(phantom={"inclusion_kpa": 40}, split={"by": "index"})
    assert np.bincount(draw(fixed, 0, 1380)["split"]).tolist() == [1010, 111, 259]


@given(snr_db=st.floats(-20, 100), gain=st.sampled_from([1e-9, 1, 1e9]))
def test_each_push_gets_the_snr_at_any_level_and_gain(snr_db, gain):
    wave = np.sin(np.linspace(0, 300, 117_600))
    clean = rounded(gain * np.array([wave, 30 * wave**3]), 0.01)
    noise = (with_noise(clean, snr_db, 0, 0) - clean).astype(float)
    measured = 10 * np.log10(np.mean(clean.astype(float) ** 2, axis=1) / noise.var(axis=1))
    assert measured == pytest.approx(snr_db, abs=0.1)


def test_noise_is_white_gaussian_and_new_for_each_seed_sample_draw_and_push():
    keys = (0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)
    rows = np.concatenate(
        [with_noise(np.ones((2, 50_000), np.float32), 0, *key) - 1 for key in keys]
    )
    assert np.abs(np.corrcoef([*rows, np.roll(rows[0], 1)]) - np.eye(9)).max() < 0.02
    assert stats.kurtosis(rows.ravel()) == pytest.approx(0, abs=0.03)


@given(accuracy=st.floats(1e-5, 0.1), gain=st.floats(1e-9, 1e9))
def test_rounding_costs_at_most_a_fiftieth_of_the_accuracy(accuracy, gain):
    movie = gain * np.random.default_rng(0).normal(size=(1, 5000))
    assert np.linalg.norm(rounded(movie, accuracy) - movie) < accuracy / 50 * np.linalg.norm(movie)


def test_phantoms_with_no_inclusion_hold_out_the_backgrounds_stiffness():
    columns = draw(PAPER.replace(phantom={"diameter_mm": 0}), 0, 500)
    train, _, test = bins_by_split(columns, "background_kpa")
    assert test
    assert train.isdisjoint(test)
    assert np.array_equal(splits_of(PAPER.split, columns), columns["split"])
