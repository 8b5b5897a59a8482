import csv
import re
import shutil

import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
from PIL import Image

import shearsim
from shearsim.base import InputError, RunError, StoreError
from shearsim.train import compare, load_model, predict, prediction
from shearsim.train.comparison import Interval
from tests.helpers import invoke, save_v73

PHANTOM = shearsim.Phantom(x_mm=18, z_mm=21, diameter_mm=8, inclusion_kpa=60, background_kpa=20)


@pytest.fixture(scope="module")
def waves():
    return shearsim.solve(PHANTOM)


@pytest.fixture(scope="module")
def expected(waves):
    return load_model().predict(waves.displacement).modulus


@pytest.fixture(scope="module")
def fine():
    """A scanner of its own: more lines, rows and frames, none of them at the model's."""
    lines = {"offset_mm": 3, "lateral_step_mm": 0.3, "lateral_pixels": 30}
    rows = {"top_mm": 8, "axial_step_mm": 0.2, "axial_pixels": 120}
    return shearsim.solve(PHANTOM, tracking=lines | rows | {"frame_rate_khz": 10, "frames": 92})


def test_a_store_becomes_maps_in_its_own_layout_and_a_picture(paper, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction, "_BLOCK", 10)
    assert (
        "24 of 24 samples have a map" in invoke("predict", paper, "-o", tmp_path / "o.zarr").stdout
    )
    maps, data = xr.open_zarr(tmp_path / "o.zarr"), shearsim.open_store(paper)
    xr.align(maps.modulus, maps["mask"], data.modulus, join="exact")
    direct = load_model().predict(data.displacement_noisy)
    np.testing.assert_allclose(maps.modulus, direct.modulus, rtol=1e-4)
    assert (maps["mask"] == direct.mask).all()
    assert np.std(Image.open(tmp_path / "o.map.png")) > 30
    test = predict(paper, tmp_path / "o.zarr", split="test")
    assert test["sample"].values.tolist() == np.flatnonzero(data.split == 2).tolist()


def test_every_format_gives_the_same_map(waves, expected, paper, tmp_path):
    movies = waves.displacement.values
    np.save(tmp_path / "a.npy", movies.astype(float) * 1e-6)
    turned = movies.transpose(2, 3, 1, 0)
    scipy.io.savemat(tmp_path / "b.mat", {"U": turned, "note": "text"})
    save_v73(tmp_path / "c.MAT", {"U": turned})
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update({"scan/u": turned, "scan/bmode": np.ones((4, 4, 4))})
    (tmp_path / "a.toml").write_text(
        'axes = "z, x, t, push"\nframe_rate_khz = 8\naxial_step_mm = 0.125\ntop_mm = 9.5\n'
        "lateral_step_mm = 0.7\noffset_mm = 4\nspacing_mm = 3.5"
    )
    known = {"acquisition": tmp_path / "a.toml"}
    files = {"a.npy": {}, "b.mat": known, "c.MAT": known, "d.h5": known | {"variable": "scan/U"}}
    for name, options in files.items():
        maps = predict(tmp_path / name, **options)
        np.testing.assert_allclose(maps.modulus[0], expected, rtol=2e-3)
        np.testing.assert_array_equal(maps.map_lateral, waves.map_lateral)
    invoke("export", paper, "-o", tmp_path / "e.mat", "--noisy")
    np.testing.assert_allclose(
        predict(tmp_path / "e.mat").modulus, predict(paper).modulus[:1], 1e-4
    )


@pytest.mark.parametrize("layout", ["Duke", "QIBA", "Mayo"])
def test_a_file_for_each_push_on_another_grid_is_resampled(fine, waves, layout, tmp_path):
    z, x, t = (fine[name].values for name in ("axial", "lateral", "time"))
    for push, movie in enumerate(fine.displacement.values.transpose(0, 2, 3, 1)):
        resting = np.concatenate([np.zeros_like(movie[..., :3]), movie], 2) + z[:, None, None]
        fields = {
            "Duke": {"arfidata": movie[::-1], "axial": -z[::-1], "lat": x, "t": t / 1000},
            "QIBA": {"arfidata": resting, "axial": z / 10, "lat": x / 10, "T": np.arange(95) / 10},
            "Mayo": {"Uz": movie / 1e6, "z": z / 1000, "x": (x + 6.25) / 1000, "t": t / 1000},
        }[layout] | ({"numrefs": 3} if layout == "QIBA" else {})
        scipy.io.savemat(tmp_path / f"{push}.mat", fields)
    files, keys = sorted(tmp_path.iterdir()), {"offset_mm": 3} if layout == "Mayo" else {}
    for name, value in ("spacing_mm", 3.5), ("focus_mm", 20):
        with pytest.raises(InputError, match=f"--set {name}="):
            predict(files, **keys)
        keys[name] = value
    maps = predict(files, **keys)
    assert abs(maps.modulus[0].values - waves.modulus.values).mean() < 0.3
    assert maps.map_lateral[0] == waves.map_lateral[0] - 6.25 * (layout != "Mayo")


def test_lines_that_stay_while_the_push_moves_keep_their_own_offsets(tmp_path):
    plain = PHANTOM.replace(diameter_mm=0)
    tracking = {"offset_mm": -6.5, "lateral_pixels": 25, "axial_pixels": 42, "axial_step_mm": 0.5}
    wide = shearsim.solve(
        plain, push={"count": 1, "x_mm": 16.75}, tracking=tracking | {"lateral_pixels": 40}
    )
    movie = wide.displacement.values[0]
    np.save(tmp_path / "a.npy", [movie[..., 15 - 5 * k : 40 - 5 * k] for k in range(4)])
    keys = {"axes": "push,t,z,x", "frame_rate_khz": 8, "axial_step_mm": 0.5, "top_mm": 9.5}
    for pushes in {"push_x_mm": -4, "spacing_mm": 3.5}, {"push_x_mm": "-4, -0.5, 3, 6.5"}:
        maps = predict(
            tmp_path / "a.npy", model="time-of-flight", lateral_step_mm=0.7, **keys, **pushes
        )
        assert abs(maps.modulus.median("axial") / 20 - 1).max() < 0.15


def test_a_given_frame_rate_keeps_the_files_time_of_the_push(waves, expected, tmp_path):
    movies = np.pad(
        waves.displacement.values.transpose(2, 3, 1, 0), [(0, 0), (0, 0), (1, 0), (0, 0)]
    )
    axes = {"axial": waves.axial.values, "lat": waves.lateral.values, "t": np.arange(-1, 70) / 400}
    scipy.io.savemat(tmp_path / "a.mat", axes | {"arfidata_pushes": movies})
    maps = predict(tmp_path / "a.mat", frame_rate_khz=8, spacing_mm=3.5)
    np.testing.assert_allclose(maps.modulus[0], expected, rtol=2e-3)


def test_velocity_is_integrated_if_it_is_declared_and_gets_no_map_if_not(fine, waves, tmp_path):
    np.save(tmp_path / "v.npy", np.gradient(fine.displacement.values, axis=1))
    keys = {"axes": "push,time,axial,lateral", "frame_rate_khz": 10, "axial_step_mm": 0.2}
    keys |= {
        "top_mm": 13,
        "lateral_step_mm": 0.3,
        "offset_mm": 3,
        "spacing_mm": 3.5,
        "focus_mm": 25,
    }
    flags = [part for key, value in keys.items() for part in ("--set", f"{key}={value}")]
    printed = invoke("predict", tmp_path / "v.npy", "-o", tmp_path / "o.zarr", *flags).stdout
    assert re.search("0 of 1 samples have a map.*is it velocity", printed, re.S)
    withheld = xr.open_zarr(tmp_path / "o.zarr")
    assert withheld.modulus.isnull().all()
    assert withheld["mask"].isnull().all()
    maps = predict(tmp_path / "v.npy", unit="mm/s", **keys)
    assert abs(maps.modulus[0].values - waves.modulus.values).mean() < 0.6
    np.testing.assert_allclose(maps.axial, waves.axial + 5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"offset_mm": 6}, "offset from the push is not the model's.* 6.35 to 12.65"),
        ({"frame_rate_khz": 12}, "too short: the model takes frames from 0 to 8.625 ms"),
        ({"frame_rate_khz": 3}, "time steps of 0.333 ms are too long"),
        ({"push_ms": -1}, "first frame is 1 ms after the push"),
        ({"spacing_mm": 5}, "spacing_mm of 3.5, and the recording has 4 with 5"),
        ({"focus_mm": 25}, "takes depths from 14.56"),
        ({"push_duration_ms": 0.1}, "push.duration_ms is 0.1, and the model's 0.4"),
        ({"axes": "time,axial,lateral"}, r"cannot be those of the shape \(4, 70"),
        ({"ofset_mm": 4}, "did you mean offset_mm"),
    ],
)
def test_a_geometry_that_the_model_was_not_trained_for_is_refused(waves, tmp_path, keys, message):
    np.save(tmp_path / "a.npy", waves.displacement.values)
    with pytest.raises(InputError, match=message):
        predict(tmp_path / "a.npy", tmp_path / "o.zarr", **keys)
    assert [path.name for path in tmp_path.iterdir()] == ["a.npy"]


def test_files_that_cannot_be_used_are_named(waves, undisturbed, tmp_path):
    movies = waves.displacement.values
    np.save(tmp_path / "short.npy", movies[:, :40])
    np.save(tmp_path / "nan.npy", np.where(movies > 5, np.nan, movies))
    np.save(tmp_path / "iq.npy", movies * 1j)
    np.save(tmp_path / "zero.npy", movies * 0)
    np.save(tmp_path / "code.npy", np.array([print]))
    np.savez(tmp_path / "two.npz", a=movies, b=movies)
    (tmp_path / "empty.mat").touch()
    (tmp_path / "text.h5").write_text("not HDF5")
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("u", (10**4,) * 3, "f4", chunks=(9, 9, 9))
    for name, message in {
        "short.npy": r"shape \(4, 40, 168, 10\).*--set axes=.*--set frame_rate_khz=.*offset_mm",
        "nan.npy": "NaN",
        "iq.npy": "not real numbers",
        "zero.npy": "constant",
        "code.npy": "cannot be read",
        "two.npz": "--set variable",
        "empty.mat": "cannot be read",
        "text.h5": "cannot be read",
        "none.mat": "no such file",
    }.items():
        with pytest.raises(InputError, match=f"(?s){name}: .*{message}"):
            predict(tmp_path / name)
    with pytest.raises(InputError, match="the limit is 250,000,000"):
        predict(tmp_path / "huge.h5", axes="t,z,x")
    with pytest.raises(InputError, match=r"push\.duration_ms is 0\.6"):
        predict(undisturbed)
    with pytest.raises(RunError, match="did you mean lpvi"):
        predict(undisturbed, model="lvpi")
    with pytest.raises(StoreError, match="is no prediction"):
        predict(tmp_path / "nan.npy", undisturbed)


@pytest.mark.parametrize("method", ["time-of-flight", "LPVI"])
def test_a_classical_method_maps_one_push_on_its_own_grid(fine, tmp_path, method):
    movie = fine.displacement.values[0].transpose(1, 2, 0)
    z, x, t = (fine[name].values for name in ("axial", "lateral", "time"))
    for side in 1, -1:
        scipy.io.savemat(
            tmp_path / "a.mat", {"arfidata": movie, "axial": z, "lat": side * x, "t": t / 1e3}
        )
        maps = predict(tmp_path / "a.mat", model=method)
        modulus = maps.modulus[0]
        assert modulus.sel(axial=slice(10, 14)).median() == pytest.approx(20, rel=0.1)
        assert modulus.sel(axial=21, map_lateral=side * 10, method="nearest") > 40
        assert (maps["mask"] == 255).all()
    scipy.io.savemat(
        tmp_path / "a.mat", {"arfidata": movie[..., ::-1], "axial": z, "lat": x, "t": t / 1e3}
    )
    assert "reversed" in predict(tmp_path / "a.mat", model=method).reason.item()


@pytest.mark.parametrize("method", ["time-of-flight", "lpvi"])
def test_a_classical_method_follows_the_slow_waves_of_a_wide_push(tmp_path, method):
    tracking = {"frames": 26, "frame_rate_khz": 2, "lateral_step_mm": 0.4, "lateral_pixels": 25}
    scanner = {"push": {"count": 1, "sigma_x_mm": 1.8}, "domain": {"margin_mm": 300}}
    soft = PHANTOM.replace(diameter_mm=0, background_kpa=10)
    waves = shearsim.solve(soft, tracking=tracking, solver={"accuracy": 0.02}, **scanner)
    axes = {"axial": waves.axial.values, "lat": waves.lateral.values, "t": waves.time.values / 1e3}
    scipy.io.savemat(
        tmp_path / "a.mat", axes | {"arfidata": waves.displacement[0].values.transpose(1, 2, 0)}
    )
    modulus = predict(tmp_path / "a.mat", model=method).modulus
    assert modulus.sel(axial=slice(16, 24)).median() == pytest.approx(10, rel=0.15)


def test_the_papers_stack_predicts_too(trained, undisturbed):
    maps, data = (
        predict(undisturbed, model=trained, split="test"),
        shearsim.open_store(undisturbed, split="test"),
    )
    direct = load_model(trained).predict(data.displacement_noisy).modulus
    assert maps.valid.any()
    np.testing.assert_allclose(maps.modulus[maps.valid], direct[maps.valid], rtol=1e-5)


def test_intervals_hold_the_true_mean_95_times_in_100():
    samples = np.random.default_rng(0).gamma(2, size=(200, 150))
    assert 0.9 < np.mean([i.low < 2 < i.high for i in map(Interval.of, samples)]) < 0.99
    assert Interval.of(np.array([1, np.inf, np.nan])).text(1) == "1.0"


def test_compare_pairs_each_methods_scores_with_the_firsts(trained, undisturbed, tmp_path):
    run = shutil.copytree(trained, tmp_path / "=a|b")
    printed = invoke(
        "compare", undisturbed, run, "--snr", 5, "--snr", "clean", "-o", tmp_path
    ).stdout
    assert printed == (tmp_path / "comparison.md").read_text()
    with open(tmp_path / "comparison.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["noise"] == "5 dB"]
    ours, theirs = (
        np.array([float(row["psnr_db"]) for row in rows if row["method"] == name])
        for name in ("_a_b", "LPVI")
    )
    assert f"{np.mean(theirs - ours):+.2f} (".replace("-", "−") in printed.split("Paired")[1]
    assert re.search(r"\| _a_b \| 33 \| 11 dB \| [\d,]+ \| \d+\.\d \| \d+\.\d \|", printed)


def test_the_shipped_model_leads_a_comparison_on_its_own_grid(paper):
    found = compare(paper, snr_db=[11], progress=False)
    assert list(found.levels[0]) == ["compact", "time of flight", "LPVI"]
    assert found.intervals(0, paired=True)["LPVI"]["mae_inclusion_kpa"].low > 0
    assert "| 11 dB | published | 1.52 | 0.31 | 32.66 | 0.909 |" in str(found)
