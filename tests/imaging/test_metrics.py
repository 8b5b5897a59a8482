import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance
from skimage import metrics, segmentation

from shearsim.base import InputError
from shearsim.imaging.merging import merge_tiles
from shearsim.imaging.metrics import map_scores, mask_scores

seeds = st.integers(0, 2**32)


def test_map_scores_worked_by_hand():
    truth, mask = np.array([[20.0, 20], [20, 80]]), np.array([[0, 0], [0, 1]])
    found = map_scores(np.array([[10.0, 20], [30, 50]]), truth, mask)
    # Over their maxima, the images differ by 0.05, 0.15 and 0.35, and not at all in the inclusion.
    squares = 0.05**2 + 0.15**2 + 0.35**2
    assert found == pytest.approx(
        {
            "mae_inclusion_kpa": 30,
            "mae_background_kpa": 20 / 3,
            "mae_kpa": 12.5,
            "psnr_db": 10 * np.log10(4 / squares),
            "psnr_inclusion_db": np.inf,
            "psnr_background_db": 10 * np.log10(3 / squares),
            "psnr_usual_db": 10 * np.log10(6400 / 275),
            "cnr_db": 20 * np.log10(30 / (200 / 3) ** 0.5),
            "ssim": (1925 + 1) * (675 + 9) / ((1225 + 756.25 + 1) * (675 + 218.75 + 9)),
            "ssim_usual": np.nan,
        },
        nan_ok=True,
    )


@given(seeds)
def test_map_scores_agree_with_scikit_image(seed):
    estimate, truth = np.random.default_rng(seed).uniform(5, 90, (2, 9, 9))
    found, psnr = map_scores(estimate, truth, truth > 50), metrics.peak_signal_noise_ratio
    assert found["psnr_db"] == pytest.approx(psnr(truth / truth.max(), estimate / estimate.max()))
    assert found["psnr_usual_db"] == pytest.approx(psnr(truth, estimate, data_range=truth.max()))
    ssim = metrics.structural_similarity
    whole = ssim(estimate, truth, win_size=9, data_range=100, use_sample_covariance=False)
    assert found["ssim"] == pytest.approx(whole)
    assert found["ssim_usual"] == pytest.approx(ssim(truth, estimate, data_range=100))


def test_only_the_usual_psnr_sees_a_wrong_gain_and_a_flat_background_has_no_finite_cnr():
    truth = np.where(np.eye(11), 64.4, 16.1)
    found = map_scores(truth / 2, truth, np.eye(11))
    assert found["psnr_db"] == found["cnr_db"] == np.inf
    assert found["psnr_usual_db"] < 20
    assert np.isnan(map_scores(truth, truth, np.zeros((11, 11)))["mae_inclusion_kpa"])


def test_mask_scores_worked_by_hand():
    truth = np.zeros((8, 8), bool)
    truth[2:5, 2:5] = True
    # Of each outline's eight pixels, four lie on the other and four are one column from it,
    # or for one of those, one row.
    assert mask_scores(np.roll(truth, 1, 1), truth, (0.1, 0.4)) == pytest.approx(
        {
            "iou": 6 / 12,
            "f1": 12 / 18,
            "hausdorff_px": 1,
            "hausdorff_mm": 0.4,
            "assd_px": 8 / 18,
            "assd_usual_mm": (3 * 0.4 + 0.1) / 8,
        }
    )


@given(seeds)
def test_mask_scores_agree_with_scipy_and_scikit_image(seed):
    z, x = np.mgrid[:30, :24]
    discs = np.random.default_rng(seed).uniform((10, 9, 1.5), (20, 15, 7), (2, 3))
    a, b = (np.hypot(z - row, x - column) < radius for row, column, radius in discs)
    found = mask_scores(a, b, (0.125, 0.4375))
    assert found["iou"] == pytest.approx(1 - distance.jaccard(a.ravel(), b.ravel()))
    assert found["f1"] == pytest.approx(1 - distance.dice(a.ravel(), b.ravel()))
    assert found["f1"] >= found["iou"]
    outlines = [segmentation.find_boundaries(mask, mode="inner") for mask in (a, b)]
    assert found["hausdorff_px"] == pytest.approx(metrics.hausdorff_distance(*outlines))
    points = [np.argwhere(outline) for outline in outlines]
    apart = distance.cdist(*points)
    total = apart.min(0).sum() + apart.min(1).sum()
    assert found["assd_px"] == pytest.approx(total / (a.sum() + b.sum()))
    apart = distance.cdist(*(each * (0.125, 0.4375) for each in points))
    nearest = np.concatenate([apart.min(0), apart.min(1)])
    assert (found["hausdorff_mm"], found["assd_usual_mm"]) == pytest.approx(
        (nearest.max(), nearest.mean())
    )


def test_a_missed_lesion_is_infinitely_far_and_no_inclusion_gives_no_score():
    empty = np.zeros((4, 4))
    missed = mask_scores(empty, np.eye(4), (1, 1))
    assert (missed["iou"], missed["hausdorff_px"], missed["assd_px"]) == (0, np.inf, np.inf)
    assert np.isnan(list(mask_scores(np.eye(4), empty, (1, 1)).values())).all()
    with pytest.raises(InputError, match="one shape"):
        mask_scores(empty, np.eye(5), (1, 1))


@given(seeds, st.integers(1, 9), st.integers(1, 9))
def test_tiles_of_an_image_merge_to_that_image(seed, rows, columns):
    random = np.random.default_rng(seed)
    image = random.normal(size=(2, 3 * rows, 2 * columns))
    corners = [(i * rows, j * columns) for i in range(3) for j in range(2)]
    corners += [tuple(random.integers((2 * rows + 1, columns + 1))) for _ in range(4)]
    tiles = np.stack([image[:, i : i + rows, j : j + columns] for i, j in corners], 1)
    np.testing.assert_allclose(merge_tiles(tiles, corners, image.shape[1:]), image)


def test_overlapping_tiles_blend_towards_the_nearer_centre_and_gaps_are_refused():
    tiles = np.arange(2.0)[:, None, None] * np.ones((2, 1, 16))
    (merged,) = merge_tiles(tiles, [(0, 0), (0, 8)], (1, 24))
    assert (np.diff(merged) >= 0).all()
    assert 0 < merged[8] < 0.2
    np.testing.assert_allclose(merged + merged[::-1], 1)
    with pytest.raises(InputError, match="gaps"):
        merge_tiles(tiles, [(0, 0), (0, 17)], (1, 33))
