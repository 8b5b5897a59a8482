import pickle

import numpy as np
import pytest
import s3fs
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from moto.server import ThreadedMotoServer

import shearsim
from shearsim.base import InputError, StoreError
from shearsim.datasets.plan import Plan


@pytest.fixture(scope="module")
def plain(undisturbed):
    return xr.open_zarr(undisturbed, mask_and_scale=False).load()


@pytest.mark.parametrize("chunks", [None, 1, 7])
def test_our_reader_gives_what_xarray_does(undisturbed, plain, chunks):
    ours = shearsim.open_store(undisturbed, chunks=chunks)
    assert (ours.displacement.chunks is None) == (chunks is None)
    xr.testing.assert_equal(pickle.loads(pickle.dumps(ours)), plain)


def indexers(size):
    index = st.integers(-size, size - 1)
    # xarray's lazy arrays cannot reverse an empty slice.
    slices = st.slices(size).filter(lambda s: (s.step or 1) > 0 or len(range(size)[s]))
    return index | slices | st.lists(index, min_size=1, max_size=4)


@given(sample=indexers(46), time=indexers(40), lateral=indexers(10))
def test_any_selection_reads_as_it_would_from_memory(undisturbed, plain, sample, time, lateral):
    where = {"sample": sample, "time": time, "lateral": lateral}
    ours = shearsim.open_store(undisturbed, chunks=None).displacement
    xr.testing.assert_equal(ours.isel(where), plain.displacement.isel(where))


@pytest.mark.parametrize(("name", "code"), [("train", 0), ("Validation", 1), ("test", 2)])
def test_a_split_keeps_its_samples_indices(undisturbed, plain, name, code):
    xr.testing.assert_equal(
        shearsim.open_store(undisturbed, split=name), plain.isel(sample=plain.split == code)
    )


def test_noise_at_another_level_is_the_stored_noise_rescaled(undisturbed, plain):
    def noise(**options):
        data = shearsim.open_store(undisturbed, **options).sel(sample=44)
        return (data.displacement_noisy - data.displacement).values.ravel()

    assert np.array_equal(noise(snr_db=11), noise())
    assert np.array_equal(noise(snr_db=3), noise(snr_db=3, split=int(plain.split[44]), chunks=None))
    assert 20 * np.log10(noise(snr_db=3).std() / noise().std()) == pytest.approx(8, abs=0.01)
    assert np.corrcoef(noise(snr_db=3), noise())[0, 1] > 0.999
    assert abs(np.corrcoef(noise(noise_draw=1), noise())[0, 1]) < 0.02


def test_the_statistics_follow_the_noise_level(undisturbed):
    train = shearsim.open_store(undisturbed, split="train", snr_db=0)
    expected = train.statistics["displacement_noisy"]["std"]
    assert train.displacement_noisy.std().compute() == pytest.approx(expected, rel=0.005)


def test_an_unwritten_sample_is_nan_through_xarray_and_an_error_through_us(recipe_file, copy):
    Plan(recipe_file, copy, count=70).create()
    for name in "displacement", "displacement_noisy", "modulus", "mask":
        for index in 46, 69:
            assert xr.open_zarr(copy)[name][index].isnull().all()
            with pytest.raises(StoreError, match=f"sample {index} .* is not written"):
                shearsim.open_store(copy)[name][index].load()
    assert shearsim.open_store(copy).displacement[45].notnull().all()
    assert "statistics" not in shearsim.open_store(copy).attrs


def test_bad_arguments_are_named(undisturbed, tmp_path):
    for options in {"split": "tset"}, {"snr_db": np.nan}, {"noise_draw": -1}, {"chunks": 0}:
        with pytest.raises(InputError, match=f"^{next(iter(options))}"):
            shearsim.open_store(undisturbed, **options)
    with pytest.raises(StoreError, match="does not exist"):
        shearsim.open_store(tmp_path / "nothing")
    with pytest.raises(StoreError, match="not a shearsim store"):
        shearsim.open_store(tmp_path)


def test_a_store_reads_the_same_from_s3(undisturbed, plain):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        options = {"endpoint_url": "http://{}:{}".format(*server.get_host_and_port())}
        options |= {"key": "test", "secret": "test", "client_kwargs": {"region_name": "eu-west-1"}}
        bucket = s3fs.S3FileSystem(**options)
        bucket.mkdir("waves")
        bucket.put(str(undisturbed), "waves/small.zarr", recursive=True)
        remote = shearsim.open_store("s3://waves/small.zarr", split="test", storage_options=options)
        xr.testing.assert_equal(remote, plain.isel(sample=plain.split == 2))
        bucket.rm("waves/small.zarr/modulus/c.0.0.0")
        with pytest.raises(StoreError, match="damaged"):
            remote.modulus.load()
    finally:
        server.stop()
