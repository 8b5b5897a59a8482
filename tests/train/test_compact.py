import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

import shearsim
from shearsim.base import InputError
from shearsim.datasets.splits import Split
from shearsim.imaging.metrics import map_scores, mask_scores
from shearsim.train import WaveDataset, export_onnx, fit, load_model, loop, losses, predict
from shearsim.train.grid import Grid
from shearsim.train.muon import Muon
from shearsim.train.networks.alignment import SPREAD
from shearsim.train.networks.blocks import in_rows
from shearsim.train.networks.compact import Compact
from shearsim.train.networks.densenet import DenseNet3D
from shearsim.train.networks.familiarity import Familiarity
from shearsim.train.pooled import PooledPhantoms
from shearsim.train.run import SHIPPED, Run
from shearsim.train.settings import Settings, load_settings
from tests.helpers import contents, invoke

QUIET = {"device": "cpu", "progress": False}
SMALL = {"compact": {"width": 4, "epochs": 2, "batch": 8}, "snr_db": (5, 20), "flips": True}


@pytest.fixture(scope="module")
def shipped():
    return load_model()


@pytest.fixture(scope="module")
def data(paper):
    return shearsim.open_store(paper).load()


@pytest.fixture(scope="module")
def small_run(undisturbed, tmp_path_factory):
    fit(undisturbed, path := tmp_path_factory.mktemp("runs") / "small", **SMALL, **QUIET)
    return path


def test_the_shipped_model_halves_the_papers_errors_on_typical_phantoms(shipped, data):
    maps = shipped.predict(data.displacement_noisy)
    assert maps.valid.all()
    rows = [
        map_scores(modulus, truth, inside) | mask_scores(mask, inside, (1, 1))
        for modulus, mask, truth, inside in zip(*maps[:2], data.modulus, data["mask"], strict=True)
    ]
    median = {name: np.median([row[name] for row in rows]) for name in rows[0]}
    assert median["mae_inclusion_kpa"] < 0.76
    assert median["mae_background_kpa"] < 0.155
    assert median["psnr_db"] > 35.7
    assert median["iou"] > 0.955


@pytest.mark.parametrize(("name", "recipe"), [("compact", "paper"), ("realistic", "realistic")])
def test_a_shipped_model_is_small_and_has_seen_only_training_bins(name, recipe):
    run = Run.open(name)
    assert sum(path.stat().st_size for path in (SHIPPED / name).rglob("*")) < 8e6
    assert load_settings(run.folder / "settings.toml") == run.settings
    recipes = [shearsim.load_recipe(path) for path in (run.folder / "recipes").iterdir()]
    assert len(recipes) == len(run.stores)
    # `import` takes `paper` for the default model's acquisition.
    assert run.recipe.replace(split=Split().model_dump()) == shearsim.load_recipe(recipe)
    for store in run.stores:
        assert shearsim.load_recipe(**store["recipe"], count=store["count"]) in recipes
        bins = store["bins"]["with_inclusion"] + store["bins"]["without_inclusion"]
        assert not Split().of_bins(np.array(bins)).any()


def test_the_shipped_model_finds_no_lesion_where_there_is_none(shipped):
    phantom = shearsim.Phantom(x_mm=19, z_mm=20, diameter_mm=0, inclusion_kpa=27, background_kpa=27)
    maps = shipped.predict(shearsim.solve(phantom).displacement)
    assert not maps.mask.any()
    np.testing.assert_allclose(maps.modulus, 27, rtol=0.01)


@settings(max_examples=8)
@given(st.lists(st.floats(-12, 12), min_size=4, max_size=4), st.sampled_from([1, -1]))
def test_each_pushs_gain_and_the_sign_do_not_matter(shipped, data, powers, sign):
    movies = data.displacement_noisy.values[0]
    scaled = sign * movies * 10 ** np.reshape(powers, (4, 1, 1, 1))
    np.testing.assert_allclose(
        shipped.predict(scaled).modulus, shipped.predict(movies).modulus, 5e-3
    )


def test_mishandled_movies_get_no_map(shipped, data):
    movies = data.displacement_noisy.values[:4]
    noise = np.random.default_rng(0).normal(size=movies.shape)
    for wrong in np.gradient(movies, axis=2), movies[:, :, ::-1], noise, movies[..., ::-1]:
        maps = shipped.predict(wrong)
        assert not maps.valid.any()
        assert np.isnan(maps.modulus).all()
        assert not maps.mask.any()


@pytest.mark.parametrize(("inclusion", "background"), [(220, 20), (4, 20), (60, 70), (30, 6)])
def test_stiffness_beyond_the_range_gets_no_map(shipped, inclusion, background):
    moduli = {"inclusion_kpa": inclusion, "background_kpa": background}
    phantom = shearsim.Phantom(x_mm=19, z_mm=20, diameter_mm=7, **moduli)
    waves = shearsim.solve(phantom, solver={"accuracy": 0.02})
    assert not shipped.predict(waves.displacement).valid


@pytest.mark.parametrize(("inclusion", "background"), [(8, 35), (100, 10)])
def test_the_strongest_scatterers_in_the_range_get_a_map(shipped, inclusion, background):
    moduli = {"inclusion_kpa": inclusion, "background_kpa": background}
    waves = shearsim.solve(shearsim.Phantom(x_mm=19, z_mm=18, diameter_mm=12, **moduli))
    assert abs(shipped.predict(waves.displacement).modulus - waves.modulus.values).mean() < 1


@pytest.mark.parametrize(("x_mm", "diameter_mm"), [(19, 1.8), (19, 15), (28.2, 8)])
def test_a_lesion_of_another_size_or_past_the_edge_gets_no_map(shipped, x_mm, diameter_mm):
    place = {"x_mm": x_mm, "z_mm": 20, "diameter_mm": diameter_mm}
    waves = shearsim.solve(shearsim.Phantom(**place, inclusion_kpa=50, background_kpa=20))
    assert not shipped.predict(waves.displacement).valid


def test_onnx_gives_pytorchs_maps_and_verdicts(shipped, data, trained, tmp_path):
    invoke("export", "compact", "-o", tmp_path / "m.onnx")
    movies = data.displacement_noisy.values[:5].copy()
    movies[3], movies[4] = movies[3, :, ::-1], np.gradient(movies[4], axis=1)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for batch in movies, movies[:1]:
        modulus, mask, valid = session.run(None, {"displacement": batch})
        expected = shipped.predict(batch)
        np.testing.assert_allclose(modulus, expected.modulus, rtol=2e-3)
        assert (mask == expected.mask).all()
        assert (
            valid.tolist()
            == expected.valid.tolist()
            == [True, True, True, False, False][: len(batch)]
        )
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()
    with pytest.raises(InputError, match="only compact models export"):
        export_onnx(trained, tmp_path / "n.onnx")


def test_alignment_makes_the_waves_of_all_stiffnesses_alike():
    grid = Grid.of(shearsim.load_recipe(tracking={"axial_pixels": 16, "axial_step_mm": 0.5}))
    alignment, kpa = Compact(grid, 2).alignment, torch.tensor([10.0, 20, 35])
    travelled = (kpa / 3).sqrt()[:, None, None] * alignment.time_ms[:, None]
    front = (travelled - torch.tensor(grid.lateral_mm).float()).tanh() + 1
    movies = front[:, None, :, None].expand(-1, *grid.shape)
    aligned = alignment._resampled(movies, kpa.log() / SPREAD).view(3, -1, alignment.channels)
    torch.testing.assert_close(aligned, aligned[:1, :1].expand_as(aligned), atol=2e-3, rtol=0)


@settings(max_examples=12)
@given(
    pushes=st.integers(1, 5),
    spacing=st.sampled_from([-1.0, 0.0, 0.9, 1.4]),
    offset=st.sampled_from([-9.0, 0.0, 4.0]),
    shape=st.tuples(st.integers(8, 30), st.integers(9, 50), st.integers(3, 9)),
    axial_step=st.sampled_from([0.1, 0.25, 0.6]),
)
def test_any_grid_gives_a_map_of_its_labels_and_a_gradient_for_every_weight(
    pushes, spacing, offset, shape, axial_step
):
    tracking = dict(zip(("frames", "axial_pixels", "lateral_pixels"), shape, strict=True))
    tracking |= {"offset_mm": offset, "axial_step_mm": axial_step, "top_mm": 2}
    push = {"count": pushes, "spacing_mm": spacing, "x_mm": 15}
    grid = Grid.of(shearsim.load_recipe(push=push, tracking=tracking))
    assert Grid.of(grid.recipe()) == grid
    network, movies = Compact(grid, 3), in_rows(torch.rand(2, *grid.shape), grid.pool)
    network.fit_constants(movies, torch.tensor([3.0, 3.0]), 0.4)
    fields, truth = network(movies), torch.full((2, grid.axial_pixels, grid.map_pixels), 20.0)
    assert fields.modulus_kpa.shape == truth.shape
    mask = (torch.rand(truth.shape) > 0.5).float()
    sum(losses.compact_terms(fields, truth, mask).values()).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_it_can_learn_a_modulus_that_varies_within_each_region(undisturbed):
    items = PooledPhantoms(undisturbed, "train", "phantom")
    movie, modulus, mask = (tensor[None] for tensor in items[0].values())
    graded = modulus * torch.linspace(0.7, 1.4, modulus.shape[1])[:, None]
    torch.manual_seed(0)
    network, background = Compact(items.grid, 6), losses.background_level(graded, mask)
    network.fit_constants(movie, background, 0.6)
    optimizer = Muon(network)
    for step in range(150):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 150)
        optimizer.zero_grad()
        sum(losses.compact_terms(network(movie, background), graded, mask).values()).backward()
        optimizer.step()
    assert (network(movie).modulus_kpa / graded - 1).abs().median() < 0.02


def test_pooled_phantoms_have_the_noise_of_pooled_movies_kept_or_not(paper):
    def snr_db(noisy, clean):
        return 10 * (clean.square().mean() / (noisy - clean).square().mean()).log10().item()

    kept, read, clean = (
        PooledPhantoms(paper, "train", "phantom", processes=share, snr_db=level)
        for share, level in ((1000, 3), (10**9, 3), (1, "clean"))
    )
    for _ in range(2):
        torch.testing.assert_close(list(kept), list(read), rtol=0, atol=0)
    whole = [WaveDataset(paper, "train", "phantom", snr_db=s)[0]["movie"] for s in (3, "clean")]
    expected = snr_db(*(in_rows(movie, 4) for movie in whole))
    assert snr_db(kept[0]["movie"], clean[0]["movie"]) == pytest.approx(expected, abs=0.1)


def test_a_range_of_noise_gives_each_phantom_its_own_level(undisturbed):
    noisy, clean = (WaveDataset(undisturbed, unit="phantom", snr_db=s) for s in ("0..20", "clean"))
    pairs = ((a["movie"], b["movie"]) for a, b in zip(noisy, clean, strict=True))
    levels = [20 * (b.norm() / (a - b).norm()).log10().item() for a, b in pairs]
    assert -0.2 < min(levels) < 4
    assert 16 < max(levels) < 20.2
    with pytest.raises(InputError, match="lowest level and the highest"):
        Settings(snr_db=[20, 0])


def test_familiarity_passes_new_samples_of_its_own_kind_and_no_others():
    random = torch.Generator().manual_seed(0)
    mixing = torch.randn(5, 20, generator=random)
    for count in 12, 2000:
        training, validation, fresh = (
            torch.randn(n, 5, generator=random) @ mixing
            + 0.01 * torch.randn(n, 20, generator=random)
            for n in (count, count // 6, 500)
        )
        (familiarity := Familiarity(20)).fit(training, validation)
        assert (familiarity(fresh) > 1).float().mean() < 0.02
        assert (familiarity(30 * fresh.flip(1)) > 1).all()


def test_compact_is_the_default_and_a_table_names_its_model():
    assert Settings().model == "compact"
    assert Settings(denoiser={"width": 8}).model == "paper"
    assert Settings(dswe_net={"width": 8}).model == "dswe-net"
    with pytest.raises(InputError, match="denoiser: this table is for model paper, not compact"):
        Settings(model="compact", denoiser={"width": 8})


def test_a_broken_compact_run_equals_an_unbroken_one(small_run, undisturbed, tmp_path, monkeypatch):
    write = Run.write_checkpoint

    def write_and_die(*arguments):
        write(*arguments)
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Run, "write_checkpoint", write_and_die)
        for _ in range(2):
            with pytest.raises(MemoryError):
                fit(undisturbed, tmp_path, **SMALL, **QUIET)
    fit(undisturbed, tmp_path, **SMALL, workers=1, **QUIET)
    for name in "compact.safetensors", "familiarity.safetensors":
        torch.testing.assert_close(load_file(small_run / name), load_file(tmp_path / name))


def test_two_processes_train_it_in_bfloat16(undisturbed, tmp_path, capfd):
    options = {"processes": 2, "precision": "bfloat16", "samples_per_epoch": 8, "epochs": 1}
    fit(undisturbed, tmp_path, **SMALL, **options, **QUIET)
    assert "Warning" not in capfd.readouterr().err
    movies = WaveDataset(undisturbed, unit="phantom")[0]["movie"].numpy()
    assert 0 < load_model(tmp_path).estimate(movies).strangeness < 1


def test_fine_tuning_starts_from_the_runs_weights_and_remembers_its_data(
    small_run, undisturbed, paper, tmp_path
):
    parent, before = shutil.copytree(small_run, tmp_path / "parent"), contents(small_run)
    fit(
        undisturbed,
        tmp_path / "run",
        start=parent,
        epochs=1,
        compact={"learning_rate": 1e-9},
        **QUIET,
    )
    old, new = (load_file(folder / "compact.safetensors") for folder in (parent, tmp_path / "run"))
    torch.testing.assert_close(old, new)
    assert len(Run.open(tmp_path / "run").lineage) == 2
    for store, run, changes, message in (
        (paper, "other", {}, "cannot be fine-tuned here: .* pushes is 4, not 3"),
        (
            undisturbed,
            "other",
            {"compact": {"width": 8}},
            "width 4; it cannot start compact, width 8",
        ),
        (undisturbed, "parent", {}, "fine-tune into a new folder"),
    ):
        with pytest.raises(InputError, match=message):
            fit(store, tmp_path / run, start=parent, **changes, **QUIET)
    with pytest.raises(InputError, match="begun from other weights"):
        fit(undisturbed, tmp_path / "run", **SMALL, **QUIET)
    assert contents(parent) == before


@pytest.mark.parametrize("model", ["neidhardt", "dswe-net"])
def test_a_baseline_learns_through_the_same_commands(model, undisturbed, tmp_path):
    stage = 'width = 4\noptimizer = "muon"\nlearning_rate = 0.004'
    (tmp_path / "s.toml").write_text(
        f"samples_per_epoch = 16\n[{model.replace('-', '_')}]\n{stage}"
    )
    invoke("train", undisturbed, tmp_path / "run", "--settings", tmp_path / "s.toml", "--epochs", 3)
    (rows,) = Run.open(tmp_path / "run").curves().values()
    assert rows[-1]["training_loss"] < rows[0]["training_loss"]
    means = json.loads(invoke("evaluate", tmp_path / "run", undisturbed, "--json").stdout)["means"]
    assert means[model]["mae_background_kpa"] < 10
    assert ("iou" in means[model]) == (model == "dswe-net")


def test_a_pixel_of_neidhardts_network_sees_only_its_window():
    torch.manual_seed(0)
    movie = torch.rand(1, 20, 30, 30, requires_grad=True)
    features = DenseNet3D(8, 1).eval().layers(movie[:, None])
    features[..., 15, 15].sum().backward()
    assert movie.grad[0].abs().sum(0).nonzero().aminmax() == (11, 19)


def test_the_realistic_model_maps_viscous_tissue_with_lost_frames(realistic, tmp_path):
    data, maps = (
        shearsim.open_store(realistic).load(),
        predict(realistic, model="realistic", **QUIET),
    )
    assert maps.valid.all()
    assert maps.method == "realistic"
    same = load_model("realistic").predict(data.displacement_noisy).modulus
    np.testing.assert_allclose(maps.modulus, same, rtol=1e-4)
    errors = abs(maps.modulus / data.modulus - 1)
    assert errors.where(data["mask"] == 0).median() < 0.03
    assert errors.where(data["mask"] == 1).median() < 0.1
    # A scanner leaves rubbish in the frames that it loses.
    movies = data.displacement_noisy.values[0]
    movies[:, :8] = np.nan
    np.save(file := tmp_path / "a.npy", movies)
    with pytest.raises(InputError, match="give lost_ms"):
        predict(file, model="realistic", **QUIET)
    late = predict(file, model="realistic", lost_ms=1, **QUIET)
    assert abs(late.modulus[0] / maps.modulus[0] - 1).median() < 0.02
    with pytest.raises(InputError, match="cannot be integrated"):
        predict(file, model="realistic", lost_ms=1, unit="mm/s", **QUIET)
    with pytest.raises(InputError, match="--model realistic"):
        predict(realistic, **QUIET)
