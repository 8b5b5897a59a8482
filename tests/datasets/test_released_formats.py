"""A store of each released format must open, whole, in every later release."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import shearsim
from shearsim.datasets.verify import verify

STORE = Path(__file__).parents[1] / "data/format-1.zarr"


def test_format_1_reads_and_verifies():
    data = shearsim.open_store(STORE)
    xr.testing.assert_equal(data, xr.open_zarr(STORE, mask_and_scale=False))
    assert data.displacement.shape == (2, 1, 24, 8, 6)
    assert data.displacement.max().compute() == pytest.approx(
        data.statistics["displacement"]["max"]
    )
    assert verify(STORE).sound


def test_format_1_can_be_extended_and_keeps_its_samples(tmp_path):
    old, path = shearsim.open_store(STORE), shutil.copytree(STORE, tmp_path / "s")
    assert shearsim.generate(shearsim.load_recipe(**old.recipe), path, count=3).made == 1
    xr.testing.assert_equal(shearsim.open_store(path).isel(sample=[0, 1]), old)


def test_a_store_with_regions_and_velocity_reads_and_its_labels_are_drawn_the_same():
    path = STORE.with_name("format-1-regions.zarr")
    data = shearsim.open_store(path)
    xr.testing.assert_equal(data, xr.open_zarr(path, mask_and_scale=False))
    assert set(data.region.values.ravel()) == {0, 1, 2, 3, 4}
    assert verify(path).sound


@pytest.mark.parametrize("kind", ["echoes", "liver", "harmonic", "strain", "images"])
def test_a_store_of_another_kind_reads_and_verifies(kind):
    path = STORE.with_name(f"format-1-{kind}.zarr")
    xr.testing.assert_equal(shearsim.open_store(path), xr.open_zarr(path, mask_and_scale=False))
    assert verify(path).sound
