import shutil

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import shearsim
from shearsim.base import InputError, StoreError
from shearsim.train import WaveDataset
from shearsim.train.grid import Grid
from shearsim.train.settings import Settings
from shearsim.train.stack import Stack


def grid(**changes):
    return Grid.of(shearsim.load_recipe("paper", **changes))


def test_the_papers_region_k_is_columns_8k_to_8k_plus_15():
    assert (grid().starts, grid().columns) == ([0, 8, 16, 24], 16)


@given(st.integers(1, 4), st.floats(-3.4, 3.4), st.integers(5, 12), st.floats(0.2, 0.9))
def test_regions_land_on_the_labels_own_positions(pushes, spacing, lines, pixel_mm):
    recipe = shearsim.load_recipe(
        push={"count": pushes, "spacing_mm": spacing, "x_mm": 12},
        tracking={"lateral_pixels": lines},
        labels={"lateral_step_mm": pixel_mm},
    )
    found, x = Grid.of(recipe), recipe.tracked_x_mm
    regions = np.stack([found.on_columns(x[k], k) for k in range(pushes)])
    for k, start in enumerate(found.starts):
        wanted = recipe.map_lateral_mm[start : start + found.columns].clip(x[k, 0], x[k, -1])
        np.testing.assert_allclose(regions[k], wanted, atol=1e-4)
    assume(pushes > 1)
    np.testing.assert_allclose(found.merge(np.full((pushes, 168, found.columns), 7.0)), 7)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tracking": {"frames": 7}}, "tracking.frames is 7; a map needs 8"),
        ({"tracking": {"lateral_pixels": 1}}, "tracking.lateral_pixels is 1"),
        ({"tracking": {"lateral_pixels": 3}}, "push.spacing_mm is 3.5, so no push sees the gaps"),
        ({"labels": {"lateral_step_mm": 0.001}}, "the limit is 20,000,000"),
    ],
)
def test_a_grid_that_the_networks_cannot_take_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        grid(**changes)


@pytest.mark.parametrize("model", ["paper", "paper-patch"])
def test_merging_puts_every_prediction_back_on_its_own_pixel(model):
    class FirstFrame(torch.nn.Linear):
        def forward(self, movie):
            return movie[:, 0] if model == "paper" else movie[:, 0, 21:42, 3:7]

    recipe = shearsim.load_recipe(tracking={"frames": 8})
    stack = Stack(Settings(model=model, denoiser={"width": 1}), Grid.of(recipe))
    stack.reconstruction = FirstFrame(1, 1)
    z, x = recipe.tracking.axial_mm[:, None], recipe.tracked_x_mm[:, None, None]
    found = stack.first_stage(np.broadcast_to(z + x, recipe.shape).astype(np.float32))
    # Only a region's outermost columns lie past its lines, by 0.13 mm.
    np.testing.assert_allclose(found, z + recipe.map_lateral_mm, atol=0.14)
    np.testing.assert_allclose(found[:, 1:7], z + recipe.map_lateral_mm[1:7], atol=1e-4)


@pytest.mark.parametrize("snr_db", [None, 3, "clean"])
def test_a_held_out_item_is_the_readers_in_every_epoch(undisturbed, snr_db):
    clean = snr_db == "clean"
    data = shearsim.open_store(undisturbed, split="test", snr_db=None if clean else snr_db)
    sample = data.isel(sample=2).load()
    movies = (sample.displacement if clean else sample.displacement_noisy).values
    whole, regions = (
        WaveDataset(undisturbed, "test", u, snr_db=snr_db) for u in ("phantom", "region")
    )
    whole.set_epoch(5)
    assert len(regions) == 3 * len(whole) == 3 * data.sizes["sample"]
    np.testing.assert_array_equal(whole[2]["movie"], movies)
    resized = torch.nn.functional.interpolate(torch.tensor(movies[1]), 16, mode="linear")
    torch.testing.assert_close(regions[7]["movie"], resized)
    np.testing.assert_array_equal(regions[7]["modulus"], sample.modulus[:, 8:24])
    np.testing.assert_array_equal(regions[7]["mask"], sample["mask"][:, 8:24])


def test_each_epoch_and_seed_has_fresh_noise_at_the_stated_level(undisturbed):
    noises = []
    clean = shearsim.open_store(undisturbed, chunks=None).displacement[0].values
    for seed, epoch in (0, 0), (0, 1), (1, 0):
        items = WaveDataset(undisturbed, unit="phantom", snr_db=6, seed=seed)
        items.set_epoch(epoch)
        noises.append(items[items.phantoms()[:, 1].tolist().index(0)]["movie"].numpy() - clean)
        assert 10 * np.log10(np.mean(clean**2) / noises[-1].var()) == pytest.approx(6, abs=0.15)
    assert np.abs(np.corrcoef([noise.ravel() for noise in noises]) - np.eye(3)).max() < 0.03


def digests(items):
    return [tuple(float(tensor.double().sum()) for tensor in item.values()) for item in items]


def test_an_epoch_has_every_region_once_in_a_new_order(undisturbed):
    items, fixed = (WaveDataset(undisturbed, snr_db="clean", fixed=f) for f in (False, True))
    first = digests(items)
    items.set_epoch(1)
    assert sorted(first) == sorted(digests(items)) == sorted(digests(fixed))
    assert first != digests(items)


def test_workers_that_outlive_an_epoch_give_the_same_items_as_none(undisturbed):
    items = WaveDataset(undisturbed, samples_per_epoch=3, flips=True)
    loader, seen = DataLoader(items, None, num_workers=2, persistent_workers=True), []
    for epoch in range(2):
        items.set_epoch(epoch)
        seen.append(digests(loader))
        assert seen[-1] == digests(items)
    assert not set(seen[0]) & set(seen[1])


def test_a_patch_is_centred_on_its_labels_and_flips_with_them(undisturbed):
    options = {"snr_db": "clean", "samples_per_epoch": 1}
    regions = list(WaveDataset(undisturbed, **options))
    patches = WaveDataset(undisturbed, unit="patch", flips=True, **options)
    assert len(patches) == 3 * 2 * 4
    places = set()
    for item in patches:
        assert (item["movie"].shape, item["mask"].shape) == ((40, 63, 10), (21, 4))
        for region, flip in ((region, flip) for region in regions for flip in ([], [-2])):
            windows = region["movie"][9].unfold(0, 21, 1).unfold(1, 4, 1)
            centre = item["movie"][9, 21:42, 3:7].flip(flip)
            for row, column in (windows == centre).flatten(2).all(2).nonzero().tolist():
                truth = region["modulus"][row : row + 21, column : column + 4]
                assert torch.equal(item["modulus"].flip(flip), truth)
                places.add((id(region), row, column, bool(flip)))
    assert len(places) > 20
    assert {place[-1] for place in places} == {True, False}


def test_every_epoch_has_all_of_a_small_store_while_a_large_one_goes_round(
    undisturbed, recipe_file, tmp_path
):
    shearsim.generate(recipe_file, tmp_path / "few", count=3, seed=1, workers=1)
    items = WaveDataset([undisturbed, tmp_path / "few"], unit="phantom", samples_per_epoch=12)
    large = set()
    for epoch in range(3):
        items.set_epoch(epoch)
        store, sample = items.phantoms().T
        assert sorted(sample[store == 1]) == items.samples[1].tolist() != []
        assert len(set(sample[store == 0])) == 12
        large |= set(sample[store == 0])
    assert sorted(large) == items.samples[0].tolist()
    with pytest.raises(StoreError, match=r"the validation split of .*few is empty"):
        WaveDataset(tmp_path / "few", "validation")


def test_only_a_block_of_phantoms_is_held_and_each_is_read_once(undisturbed, monkeypatch):
    monkeypatch.setattr("shearsim.train.data._BLOCK_SAMPLES", 4)
    items, reads = WaveDataset(undisturbed), []
    read = items._read
    monkeypatch.setattr(items, "_read", lambda *key: reads.append(key) or read(*key))
    assert max(len(items._kept["block"][1][1]) for _ in items) == 4
    assert len(reads) == len(set(reads)) == len(items) // 3


def test_unlike_grids_and_unfinished_stores_are_refused(undisturbed, paper, copy):
    with pytest.raises(InputError, match=r"paper.zarr: its grid is not .* frames is 70, not 40"):
        WaveDataset([undisturbed, paper])
    shutil.rmtree(copy / "mask")
    with pytest.raises(StoreError, match="incomplete; run generate again"):
        WaveDataset(copy)
