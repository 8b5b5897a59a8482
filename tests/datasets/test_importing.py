from pathlib import Path

import numpy as np
import pytest
import scipy.io
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import shearsim
from shearsim.base import InputError, StoreError
from shearsim.datasets.labels import Labels
from shearsim.datasets.scans import Scan, splits_by_group
from shearsim.datasets.scenes import corners
from shearsim.datasets.verify import verify
from shearsim.train import WaveDataset, evaluate
from tests.helpers import contents, invoke

HEADER = "movie,mask,inclusion_kpa,background_kpa,patient\n"


@pytest.fixture(scope="module")
def data(paper):
    return shearsim.open_store(paper).isel(sample=slice(8)).load()


@pytest.fixture(scope="module")
def scans(data, tmp_path_factory):
    """Two scans each of four patients. The last two have no labels."""
    folder, rows = tmp_path_factory.mktemp("scans"), []
    for index in range(8):
        one = data.isel(sample=index)
        np.save(folder / f"{index}.npy", one.displacement_noisy / 1000)
        drawn = Image.fromarray(255 * one["mask"].values).resize(
            (200, 336), Image.Resampling.NEAREST
        )
        drawn.convert("RGB").save(folder / f"{index}.png")
        labels = f"{index}.png,{one.inclusion_kpa.item()},{one.background_kpa.item()}"
        rows.append(
            f"{index}.npy,{labels if index < 6 else ',,'},{'Pp'[index % 2]}atient {index // 2}\n"
        )
    (folder / "scans.csv").write_text(HEADER + "".join(rows))
    return folder


@pytest.fixture(scope="module")
def imported(scans, tmp_path_factory):
    store = tmp_path_factory.mktemp("imported") / "own.zarr"
    printed = invoke("import", scans / "scans.csv", store, "--set", "unit=mm").stdout
    assert "4 train, 2 validation, 2 test; 6 with labels" in printed
    return store


def test_the_store_holds_the_movies_the_labels_and_whole_groups(imported, data, tmp_path):
    own = xr.open_zarr(imported)
    np.testing.assert_allclose(own.displacement, data.displacement_noisy, rtol=1e-6)
    np.testing.assert_array_equal(own.modulus[:6], data.modulus[:6])
    np.testing.assert_allclose(own.diameter_mm[:6], data.diameter_mm[:6], atol=0.1)
    assert own.modulus[6:].isnull().all()
    assert own["mask"][6:].isnull().all()
    assert own.split.values.tolist() == [0, 0, 1, 1, 2, 2, 0, 0]
    assert len(WaveDataset(imported, "train", "phantom")) == 2
    assert verify(imported).sound
    assert b"atient " not in (imported / "zarr.json").read_bytes()
    invoke("show", imported, "-o", tmp_path / "a.png", "--sample", 7)
    with pytest.raises(StoreError, match="was made by import"):
        shearsim.generate("paper", imported)


def test_the_shipped_model_is_fine_tuned_on_it_and_a_leak_is_reported(imported, scans, tmp_path):
    invoke("train", imported, tmp_path / "run", "--from", "compact", "--epochs", 2)
    found = evaluate(tmp_path / "run", imported, progress=False)
    assert found.summary()["means"]["compact"]["mae_kpa"] < 2
    assert found.title.endswith("as recorded")
    assert "0 of 2 phantoms lie in groups" in str(found)
    rows = (scans / "scans.csv").read_text().splitlines(keepends=True)
    (scans / "turned.csv").write_text(HEADER + "".join(rows[:0:-1]))
    shearsim.import_scans(scans / "turned.csv", tmp_path / "b", unit="mm", model=tmp_path / "run")
    assert "2 of 2 phantoms lie in groups" in str(evaluate(tmp_path / "run", tmp_path / "b"))


def test_the_written_recipe_simulates_the_same_acquisition(tmp_path):
    tracking = {"frames": 30, "frame_rate_khz": 5, "offset_mm": 2, "lateral_step_mm": 0.5}
    tracking |= {"top_mm": 20, "axial_pixels": 20, "axial_step_mm": 0.4}
    scanner = {"push": {"count": 1, "z_mm": 24, "duration_ms": 0.6}, "tracking": tracking}
    scanner |= {"domain": {"margin_mm": 300}, "solver": {"accuracy": 0.02}}
    phantom = shearsim.Phantom(x_mm=11, z_mm=24, diameter_mm=0, inclusion_kpa=25, background_kpa=25)
    waves = shearsim.solve(phantom, **scanner).displacement[0]
    axes = {"axial": waves.axial.values, "lat": waves.lateral.values, "t": waves.time.values / 1e3}
    scipy.io.savemat(tmp_path / "a.mat", axes | {"arfidata": waves.values.transpose(1, 2, 0)})
    keys = {"focus_mm": 24, "push_duration_ms": 0.6}
    with pytest.raises(InputError, match=r"takes 4 pushes.*--own-grid"):
        shearsim.import_scans(tmp_path / "a.mat", tmp_path / "s.zarr", **keys)
    recipe = shearsim.import_scans(tmp_path / "a.mat", tmp_path / "s.zarr", own_grid=True, **keys)
    again = shearsim.solve(phantom, recipe).displacement[0]
    own = shearsim.open_store(tmp_path / "s.zarr").displacement[0, 0]
    xr.align(own, again, waves, join="exact")
    assert np.linalg.norm(again - own) < 0.02 * np.linalg.norm(own)
    assert corners(shearsim.load_recipe(recipe))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (HEADER + "0.npy,0.png,,20,a", "give its inclusion_kpa too .row 2"),
        (HEADER + "0.npy,0.png,50,,a", "give background_kpa too"),
        (HEADER + "0.npy,,50,20,a", "give a mask"),
        (HEADER + "0.npy,0.png,-5,20,a", "inclusion_kpa: -5 is not positive"),
        (HEADER + "0.npy,,,,a\n9.npy,,,,b", "9.npy: there is no such file .row 3"),
        (HEADER + "0.npy,,,,a\n1.npy,,,,", "patient: the cell is empty"),
        (HEADER + "0.npy,,,,a\n0.npy,,,,b", "repeats another group's data"),
        (HEADER + "0.npy,black.png,50,20,a", "corners are bright"),
        (HEADER + "0.npy,grey.png,50,20,a", "more than two levels"),
        (HEADER + "0.npy,turned.npy,50,20,a", r"must be \(axial, lateral\)"),
        ("movie,group,split\n0.npy,a,train\n1.npy,A,test", "is given two splits"),
        ("movie,subject id\n0.npy,a", "unknown column subjectid"),
        ("movie,patient,age,set\n0.npy,a,50,test", "unknown column set"),
        (HEADER + "0.npy,ring.png,50,20,a", "it is an outline"),
    ],
)
def test_a_table_that_cannot_be_used_names_the_cause_and_leaves_nothing(
    scans, data, tmp_path, table, message
):
    mask = data["mask"].values[0]
    Image.fromarray(255 - 255 * mask).save(scans / "black.png")
    Image.fromarray(np.where(mask, 255, 90).astype(np.uint8)).save(scans / "grey.png")
    Image.fromarray((mask > 0) & ~ndimage.binary_erosion(mask)).save(scans / "ring.png")
    np.save(scans / "turned.npy", mask.T)
    (scans / "bad.csv").write_text(table)
    with pytest.raises(InputError, match=message):
        shearsim.import_scans(scans / "bad.csv", tmp_path / "s", unit="mm")
    assert not list(tmp_path.iterdir())


def test_labels_turn_with_their_movie_and_a_rows_repeats_stay_together(data, tmp_path):
    repeats = data.displacement_noisy.values[:3, ..., ::-1, :].transpose(3, 4, 2, 1, 0)
    axes = {
        "axial": data.axial.values[::-1],
        "lat": data.lateral.values,
        "t": data.time.values / 1e3,
    }
    scipy.io.savemat(tmp_path / "a.mat", axes | {"arfidata": repeats})
    np.save(tmp_path / "a.npy", data["mask"].values[0, ::-1])
    (tmp_path / "t.csv").write_text("movie,mask,inclusion_kpa,background_kpa\na.mat,a.npy,50,20")
    keys = {"axes": "z,x,t,push,sample", "spacing_mm": 3.5}
    shearsim.import_scans(tmp_path / "t.csv", tmp_path / "s", **keys)
    own = shearsim.open_store(tmp_path / "s")
    np.testing.assert_array_equal(own.displacement, data.displacement_noisy[:3])
    np.testing.assert_array_equal(own["mask"][0], data["mask"][0])
    assert own.split.values.tolist() == [0, 0, 0]


def test_units_are_asked_for_and_nothing_is_overwritten(scans, imported, tmp_path):
    before = contents(imported)
    with pytest.raises(InputError, match="--set unit="):
        shearsim.import_scans(scans / "0.npy", tmp_path / "s")
    with pytest.raises(StoreError, match="is not empty"):
        shearsim.import_scans(scans / "0.npy", imported, unit="µm")
    assert contents(imported) == before
    (tmp_path / "s.recipe.toml").write_text("count = 5")
    with pytest.raises(StoreError, match="holds another recipe"):
        shearsim.import_scans(scans / "0.npy", tmp_path / "s", unit="µm")


def test_a_table_as_spreadsheets_save_it_gives_the_same_store(scans, imported, tmp_path):
    text = (scans / "scans.csv").read_text().removeprefix(HEADER).replace(",", ";")
    text = text.replace(".", ",").replace(",npy", ".npy").replace(",png", ".png")
    header = "Study 4\r\n\r\nMovie;Mask;Inclusion (kPa);Background (kPa);Patient\r\n"
    (scans / "saved.csv").write_text(header + text, encoding="utf-8-sig")
    shearsim.import_scans(scans / "saved.csv", tmp_path / "s", unit="mm")
    assert contents(tmp_path / "s") == contents(imported)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80), st.integers(1, 80))
def test_a_group_has_one_split_which_later_rows_do_not_change(groups, first):
    scans = [Scan([Path()], Labels(background_kpa=9))] * len(groups)
    splits = splits_by_group(scans, groups, list(range(len(groups))))
    assert len(set(zip(groups, splits, strict=True))) == len(set(groups))
    assert len(set(splits)) == min(len(set(groups)), 3)
    early = splits_by_group(scans[:first], groups[:first], list(range(len(groups)))[:first])
    assert early.tolist() == splits[:first].tolist()
