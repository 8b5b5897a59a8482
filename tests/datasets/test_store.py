"""What a finished store holds, and what may and may not be done to it."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pytest
import xarray as xr
import zarr

import shearsim
from shearsim.base import InputError, StoreError
from shearsim.datasets.plan import Plan
from shearsim.datasets.ranges import PARAMETERS
from tests.helpers import COUNT, contents, flip_bit
from validation.cases import error

TABLE = "x_mm,z_mm,diameter_mm,inclusion_kpa,background_kpa\n19,20,4,85,22\n16,17,5,30,35\n"


def test_xarray_opens_it_with_names_coordinates_and_units(paper):
    with warnings.catch_warnings(action="error"):
        data = xr.open_zarr(paper)
    assert data.displacement.sizes == {
        "sample": 24,
        "push": 4,
        "time": 70,
        "axial": 168,
        "lateral": 10,
    }
    assert data.modulus.sizes == {"sample": 24, "axial": 168, "map_lateral": 40}
    assert set(data.data_vars) == {
        "displacement",
        "displacement_noisy",
        "modulus",
        "mask",
        "split",
        *PARAMETERS,
    }
    assert set(data.coords) == {*data.sizes, "tracked_x_mm"}
    assert all(v.attrs["units"] and v.attrs["description"] for v in data.variables.values())
    assert (data.displacement.units, data.modulus.units, data.time.units) == ("µm", "kPa", "ms")
    assert data.tracked_x_mm.sel(push=1, lateral=4.35) == 14.1
    assert (data.format_version, data.seed, data.recipe["push"]["count"]) == (1, 0, 4)
    assert {"shearsim", "fenics-dolfinx", "gmsh", "zarr"} <= set(data.versions)


def test_every_array_has_standard_codecs_that_end_in_a_checksum(paper):
    for path in paper.glob("*/zarr.json"):
        codecs = json.loads(path.read_text())["codecs"]
        inner = (
            codecs[0]["configuration"]["codecs"]
            if codecs[0]["name"] == "sharding_indexed"
            else codecs
        )
        assert [codec["name"] for codec in inner] == ["bytes", "blosc", "crc32c"]
    with warnings.catch_warnings(action="error"):
        assert len(zarr.open_group(paper, mode="r", use_consolidated=False).members()) == 17


def test_the_stored_snr_is_11_db_for_every_sample_and_push(paper):
    data, block = xr.open_zarr(paper).load(), ("time", "axial", "lateral")
    noise = (data.displacement_noisy - data.displacement).var(block)
    assert 10 * np.log10((data.displacement**2).mean(block) / noise).values == pytest.approx(
        11, abs=0.1
    )


def test_a_stored_sample_is_what_solve_gives_for_its_parameters(paper):
    stored = xr.open_zarr(paper).isel(sample=21).load()
    solved = shearsim.solve(shearsim.Phantom(**{name: stored[name].item() for name in PARAMETERS}))
    assert error(stored.displacement.values, solved.displacement.values) < 0.02
    xr.testing.assert_equal(stored.modulus.drop_vars("sample"), solved.modulus)
    radius = np.hypot(stored.axial - stored.z_mm, stored.map_lateral - stored.x_mm)
    assert np.array_equal(stored["mask"], radius < stored.diameter_mm / 2)


def test_any_worker_count_and_any_extension_give_the_same_bytes(recipe_file, undisturbed, tmp_path):
    path = tmp_path / "grown.zarr"
    shearsim.generate(recipe_file, path, count=24, workers=1)
    prefix, whole = xr.open_zarr(path), xr.open_zarr(undisturbed)
    xr.testing.assert_equal(prefix, whole.isel(sample=slice(24)))
    untouched = (path / "displacement/c.0.0.0.0.0").stat()
    shearsim.generate(recipe_file, path, count=COUNT, workers=3)
    assert contents(path) == contents(undisturbed)
    assert (path / "displacement/c.0.0.0.0.0").stat().st_mtime_ns == untouched.st_mtime_ns


@pytest.mark.parametrize("count", [COUNT, 5])
def test_a_second_run_writes_nothing_and_never_shrinks_a_store(recipe_file, copy, count):
    before = {path: path.stat().st_mtime_ns for path in copy.rglob("*") if path.is_file()}
    status = shearsim.generate(recipe_file, copy, count=count)
    assert (status.done, status.made) == (count, 0)
    assert {path: path.stat().st_mtime_ns for path in copy.rglob("*") if path.is_file()} == before


def test_the_statistics_are_those_of_the_training_split_alone(undisturbed):
    data = xr.open_zarr(undisturbed).load()
    train = data.isel(sample=data.split == 0)
    for name in "displacement", "displacement_noisy", "modulus", "mask":
        values = train[name].values.astype(float)
        expected = {
            "mean": values.mean(),
            "std": values.std(),
            "min": values.min(),
            "max": values.max(),
        }
        assert data.statistics[name] == pytest.approx(expected, rel=1e-5)
    assert f"{COUNT} samples: {train.sizes['sample']} train" in data.card


def test_a_table_gives_one_sample_a_row_and_can_grow(recipe_file, tmp_path):
    table, path = tmp_path / "t.csv", tmp_path / "t.zarr"
    table.write_text(TABLE)
    shearsim.generate(recipe_file, path, phantoms=table, workers=1)
    table.write_text(TABLE + "20,20,0,20,20\n")
    shearsim.generate(recipe_file, path, phantoms=table, workers=1)
    assert shearsim.open_store(path).modulus.max(["axial", "map_lateral"]).values.tolist() == [
        85,
        35,
        20,
    ]
    table.write_text(TABLE.replace("85", "86"))
    with pytest.raises(StoreError, match="other phantoms"):
        Plan(recipe_file, path, phantoms=table).create()
    with pytest.raises(InputError, match="more than the 2 rows"):
        Plan(recipe_file, path, count=3, phantoms=table)


def test_both_components_are_stored_on_request(recipe_file, tmp_path):
    recipe = shearsim.load_recipe(recipe_file, tracking={"components": "both"})
    shearsim.generate(recipe, tmp_path / "s", count=1)
    stored = xr.open_zarr(tmp_path / "s").isel(sample=0).load()
    solved = shearsim.solve(
        shearsim.Phantom(**{name: stored[name].item() for name in PARAMETERS}), recipe
    )
    assert error(stored.lateral_displacement.values, solved.lateral_displacement.values) < 0.05


@pytest.mark.parametrize(
    ("changes", "seed", "cause"),
    [
        ({"noise": {"snr_db": 3}}, 0, "noise.snr_db is 11.0 there, not 3.0"),
        ({}, 1, "seed 0, not 1"),
    ],
)
@pytest.mark.parametrize("group_lost", [False, True])
def test_another_recipe_or_seed_never_overwrites(
    recipe_file, copy, changes, seed, cause, group_lost
):
    if group_lost:
        (copy / "zarr.json").unlink()
    before = contents(copy)
    with pytest.raises(StoreError, match="damaged zarr.json" if group_lost else cause):
        shearsim.generate(shearsim.load_recipe(recipe_file, **changes), copy, count=99, seed=seed)
    assert contents(copy) == before


@pytest.mark.parametrize("name", ["thesis.txt", "sub/.hidden", "zarr.json"])
def test_a_foreign_folder_or_file_is_never_touched(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    for target in tmp_path, tmp_path / name:
        with pytest.raises(StoreError, match="not empty"):
            shearsim.generate("paper", target, count=1)
    assert list(contents(tmp_path)) == [name]


def test_a_store_from_a_later_format_is_refused(copy):
    text = (copy / "zarr.json").read_text()
    (copy / "zarr.json").write_text(text.replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(StoreError, match="upgrade shearsim"):
        shearsim.open_store(copy)


def test_zarr_itself_notices_a_flipped_bit(copy):
    flip_bit(copy / "displacement/c.0.0.0.0.0")
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(copy).displacement.load()


def test_many_processes_can_create_and_extend_one_store_at_once(tmp_path):
    code = (
        "import sys; from shearsim.datasets.plan import Plan; Plan('paper', *sys.argv[1:]).create()"
    )
    rivals = [
        subprocess.Popen([sys.executable, "-c", code, tmp_path / "a", n])
        for n in ("30", "900", "70", "900")
    ]
    assert [rival.wait(60) for rival in rivals] == [0] * 4
    Plan("paper", tmp_path / "b", 900).create()
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
