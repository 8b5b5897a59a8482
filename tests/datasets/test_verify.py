"""Faults that a checksum cannot see, as a faulty generator would have written them."""

import dataclasses

import numpy as np
import pytest
import xarray as xr

import shearsim
from shearsim.datasets.metadata import metadata_files, write_metadata
from shearsim.datasets.noise import with_noise
from shearsim.datasets.physics import frame_fault
from shearsim.datasets.plan import Plan
from shearsim.datasets.reader import read_field
from shearsim.datasets.shards import Encoded, write_shard
from shearsim.datasets.store import Store, columns_checksum
from shearsim.datasets.verify import verify
from tests.helpers import COUNT, contents, flip_bit, invoke


def rewrite(path, index, change, **replaced):
    store = Store.open(path)
    fields = {name: read_field(store, name, index) for name in store.fields}
    change(fields["displacement"])
    fields["displacement_noisy"] = with_noise(np.nan_to_num(fields["displacement"]), 11, 0, index)
    write_shard(store, index // 20, {index: Encoded.of(fields | replaced)}, drop=[index])


def assign(where, value):
    return lambda movie: movie.__setitem__(where, value(movie) if callable(value) else value)


def slowed(factor):
    def change(movie):
        frames = np.arange(movie.shape[1])
        movie[:] = np.apply_along_axis(lambda u: np.interp(frames * factor, frames, u), 1, movie)

    return change


def test_sound_stores_pass_with_their_measured_speed(paper, undisturbed):
    for path in paper, undisturbed:
        done = invoke("verify", path)
        assert done.exit_code == 0
        assert float(done.output.split("median ")[1].split()[0]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("change", "replaced", "cause"),
    [
        (assign((1, 9, 3, 3), np.nan), {}, "NaN"),
        (assign((2, 14), 0), {}, "frame 14 of push 2 is constant"),
        (assign((0, slice(20, None)), 0), {}, "frame 20 of push 0 is constant"),
        (assign((1, 15), lambda movie: movie[1, 14]), {}, "frame 15 of push 1 repeats"),
        (slowed(0.5), {}, "wave speed"),
        (slowed(0.85), {}, "wave speed is 0.8"),
        (len, {"mask": np.zeros((42, 32), np.uint8)}, "mask does not show"),
        (len, {"displacement_noisy": np.ones((3, 40, 42, 10), np.float32)}, "SNR"),
    ],
)
def test_a_wrong_sample_is_found_and_named(copy, change, replaced, cause):
    rewrite(copy, 23, change, **replaced)
    assert shearsim.status(copy).complete
    damaged = verify(copy).status.damaged
    assert list(damaged) == [23]
    assert cause in damaged[23]


def test_tissue_that_has_come_to_rest_is_no_fault():
    settling = 1 - np.exp(-np.arange(40.0))
    assert (
        frame_fault(np.round(settling[None, :, None, None] * np.arange(25).reshape(5, 5), 2))
        is None
    )


def test_a_small_error_of_speed_in_every_sample_is_found(copy):
    for index in range(COUNT):
        rewrite(copy, index, slowed(0.93))
    report = verify(copy)
    assert not report.status.damaged
    assert float(report.faults[0].split("median ")[1].split()[0]) == pytest.approx(0.93, abs=0.01)


def test_marked_samples_are_made_again(recipe_file, copy, undisturbed):
    rewrite(copy, 3, slowed(0.5))
    flip_bit(copy / "displacement_noisy/c.2.0.0.0.0")
    before = contents(copy)
    assert invoke("verify", copy).exit_code == 1
    assert contents(copy) == before
    assert invoke("verify", copy, "--mark").exit_code == 1
    assert len(shearsim.status(copy).missing) == 2
    assert xr.open_zarr(copy).displacement[3].isnull().all()
    shearsim.generate(recipe_file, copy, count=COUNT)
    assert contents(copy) == contents(undisturbed)


def test_an_incomplete_store_fails(recipe_file, copy):
    Plan(recipe_file, copy, count=50).create()
    for command in ["verify"], ["status"], ["status", "--quick"]:
        done = invoke(*command, copy)
        assert done.exit_code == 1
        assert "46 of 50 samples done\n4 missing: 46-49" in done.output


def test_splits_that_share_a_bin_fail(copy):
    store = Store.open(copy)
    bins = np.floor(store.columns["inclusion_kpa"])
    twin = next(i for i in range(COUNT) if np.sum(bins == bins[i]) > 1)
    store.columns["split"][twin] = (store.columns["split"][twin] + 1) % 3
    phantoms = {"source": "drawn", "checksum": columns_checksum(store.columns, COUNT)}
    changed = dataclasses.replace(store, attrs=store.attrs | {"phantoms": phantoms})
    write_metadata(store.folder, metadata_files(changed))
    assert verify(copy).faults == [
        f"splits share the bins of inclusion_kpa that start at {bins[twin]:g}"
    ]
