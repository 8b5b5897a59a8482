import csv
import json
import shutil

import numpy as np
import pytest
import torch

import shearsim
from shearsim.base import InputError, RunError
from shearsim.datasets.plan import Plan
from shearsim.datasets.progress import open_complete
from shearsim.imaging.metrics import outline_scores
from shearsim.imaging.pairs import paired
from shearsim.train import compare, evaluate, fit, load_model, predict
from shearsim.train.folds import folded, folds_of
from shearsim.train.lesions import Lesions
from shearsim.train.networks.hminet import HMINet
from shearsim.train.run import Run
from shearsim.train.settings import LesionStage, load_settings
from tests.helpers import contents, invoke

QUIET = {"device": "cpu", "progress": False, "workers": 0}
TINY = {"width": 1, "epochs": 1, "batch": 2}


@pytest.fixture(scope="module")
def shipped():
    return load_model("hminet")


@pytest.fixture(scope="module")
def lesions(scanned):
    return shearsim.open_store(scanned, chunks=None).load()


def test_the_shipped_model_outlines_lesions_that_b_mode_does_not_show(scanned):
    found = evaluate("hminet", scanned, progress=False)
    both, b_mode, hmi = (values["dice"] for values in found.values)
    assert min(*both, *hmi) > 0.93
    assert b_mode.max() < 0.5
    assert "faint (2)" in str(found)


def test_the_shipped_model_is_what_its_recipes_and_settings_make():
    run = Run.open("hminet")
    assert load_settings(run.folder / "settings.toml") == run.settings
    recipes = map(shearsim.load_recipe, ["harmonic", *sorted((run.folder / "recipes").iterdir())])
    assert [shearsim.load_recipe(**s["recipe"], count=s["count"]) for s in run.stores] == [*recipes]


def test_the_frequencies_may_come_in_any_order_and_number(shipped, lesions):
    b_mode, hmi, truth = (lesions[name][0].values for name in ("b_mode", "hmi", "mask"))
    for images in hmi[::-1], hmi[1::2], hmi[4], np.concatenate([hmi, hmi]), hmi[:, ::2, ::2]:
        assert outline_scores(shipped.predict(b_mode, images), truth)["dice"] > 0.88


def test_saliency_lies_about_the_outline_and_counts_a_twentieth(shipped, lesions):
    one = lesions.isel(sample=0)
    image, counts = shipped.saliency(paired(b_mode=one.b_mode, hmi=one.hmi), one["mask"].values)
    rim = abs(np.hypot(one.axial - one.z_mm, one.map_lateral - one.x_mm) - 4).values < 1.2
    assert image.max() == pytest.approx(1)
    assert image[rim].mean() > 2 * image[~rim].mean()
    assert counts.shape == (10,)
    assert counts.sum() == pytest.approx(0.05 * 10 * 144**2, abs=10)
    alike = paired(hmi=one.hmi[[4] * 7])
    counts = shipped.saliency(alike, one["mask"].values).counts
    assert counts == pytest.approx(0.05 * 144**2, abs=5)


def test_a_missing_modality_has_no_part_in_the_mask():
    network = HMINet(1, ("b_mode", "hmi"))
    b_mode, hmi = (
        torch.rand(2, 1, 2, 144, 144),
        torch.rand(1, 10, 2, 144, 144).expand(2, -1, -1, -1, -1),
    )
    with torch.no_grad():
        dropped, kept = (network([b_mode, hmi], torch.tensor([[n, 1.0]] * 2))[0] for n in (0, 1))
    torch.testing.assert_close(dropped[0], dropped[1], atol=1e-4, rtol=0)
    assert (kept[0] - kept[1]).abs().max() > 0.01


def test_augmentation_keeps_the_mask_on_the_lesion(scanned):
    (store,) = open_complete(scanned)
    store.columns["split"][:] = [0, 1]
    items, drawn = Lesions([store], stage=LesionStage(dropout=0.25), flips=True), []
    for epoch in range(16):
        items.set_epoch(epoch)
        item = items[0]
        darkness = -item["hmi"][:, 0].median(0).values
        assert torch.corrcoef(torch.stack([darkness, item["mask"]]).flatten(1))[0, 1] > 0.8
        drawn.append((*item["present"].tolist(), item["mask"].sum().item()))
    assert {row[:2] for row in drawn} == {(1, 1), (0, 1), (1, 0)}
    assert len({row[2] for row in drawn}) == 16


def test_training_learns_and_is_repeatable(harmonic, tmp_path):
    fit(harmonic, tmp_path / "long", hminet=TINY | {"width": 3, "epochs": 14}, **QUIET)
    rows = list(csv.DictReader((tmp_path / "long/curves.csv").read_text().splitlines()))
    assert float(rows[-1]["training_loss"]) < 0.8 * float(rows[0]["training_loss"])
    for name in "ab":
        fit(harmonic, tmp_path / name, hminet=TINY, **QUIET)
    first, second = (load_model(tmp_path / name).state_dict() for name in "ab")
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_the_b_mode_variant_is_compared_in_pairs(harmonic, tmp_path):
    (tmp_path / "s.toml").write_text("[hminet]\nwidth = 1\nbatch = 2")
    flags = "--input", "B-mode", "--epochs", 1, "--settings", tmp_path / "s.toml", "--workers", 0
    invoke("train", harmonic, tmp_path / "alone", "--model", "hminet", *flags)
    found = compare(harmonic, ["hminet", tmp_path / "alone"], progress=False).summary()["methods"]
    assert [(one["method"], one["images"]) for one in found] == [
        ("hminet", ["b_mode", "hmi"]),
        ("alone", ["b_mode"]),
        ("mrf", ["b_mode", "hmi"]),
    ]
    assert 0 < found[1]["groups"]["all"]["wilcoxon_p"] <= 1
    with pytest.raises(InputError, match="reads b_mode, and there is none"):
        load_model(tmp_path / "alone").predict(hmi=np.eye(20))


def test_each_sample_is_tested_once_and_no_bin_is_in_two_splits():
    recipe = shearsim.load_recipe("harmonic")
    store = Plan(recipe, "unused", count=200).store()
    splits = np.array([folded([store], fold, 5).columns["split"] for fold in range(1, 6)])
    assert (np.sort(splits, axis=0).T == [0, 0, 0, 1, 2]).all()
    bins = recipe.split.bins_of(store.columns)
    assert len(set(zip(bins, folds_of(store, 5), strict=True))) == len(set(bins))


def test_users_lesions_are_imported_and_cross_validated_by_patient(harmonic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, lines = shearsim.open_store(harmonic), ["patient,b_mode,hmi,mask,depth_mm,width_mm"]
    for n in range(6):
        np.savez(f"{n}.npz", **{name: data[name][n] for name in ("b_mode", "hmi", "mask")})
        lines.append(f"P{n // 2},{f'{n}.npz' * (n != 3)},{n}.npz,{n}.npz,12,12")
    (tmp_path / "lesions.csv").write_text("\n".join(lines))
    invoke("import", "lesions.csv", "own.zarr")
    assert invoke("verify", "own.zarr").exit_code == 0
    assert shearsim.open_store("own.zarr").axial.units == "1"
    invoke(
        "train", "own.zarr", "run", "--from", "hminet", "--folds", 3, "--epochs", 1, "--workers", 0
    )
    before = contents("run")
    invoke(
        "train", "own.zarr", "run", "--from", "hminet", "--folds", 3, "--epochs", 1, "--workers", 0
    )
    assert contents("run") == before
    found = json.loads(invoke("evaluate", "run", "own.zarr", "--json").stdout)
    assert (found["split"], found["lesions"], found["methods"][0]["trained_on"]) == (
        "cross-validated", 6, 0
    )  # fmt: skip
    assert [one["groups"]["all"]["lesions"] for one in found["methods"]] == [5, 5, 6]
    (report,) = (tmp_path / "run/evaluations").glob("*/report.html")
    assert "Salient pixels" in report.read_text()
    # The table's patients are known too, and one fold is scored on those that it held out.
    for run, source, count in ("run", "lesions.csv", 6), ("run/fold-2", "own.zarr", 2):
        found = evaluate(run, source, progress=False).summary()
        assert (found["lesions"], found["methods"][0]["trained_on"]) == (count, 0)
    assert evaluate("run/fold-2", "lesions.csv", progress=False).seen("hminet") == 2
    with pytest.raises(InputError, match="hold out different lesions"):
        compare("own.zarr", ["run", "run/fold-2"])
    with pytest.raises(InputError, match="only 3 groups"):
        fit("own.zarr", "more", hminet={"folds": 4}, **QUIET)
    shutil.rmtree("run/fold-2")
    with pytest.raises(RunError, match="2 of its 3 folds"):
        evaluate("run", "own.zarr")


def test_the_mrf_is_scored_beside_b_mode_alone(pressed, tmp_path):
    found = json.loads(invoke("evaluate", "mrf", pressed, "--json", "-o", tmp_path).stdout)
    both, alone, _ = (one["groups"]["faint"] for one in found["methods"])
    assert both["dice"] > 0.88 > 0.3 > alone["dice"]
    assert alone["t_test_p"] < 0.05
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 1 + 3 * 3


def test_the_wrong_kind_of_model_or_store_is_named(harmonic, pressed, undisturbed, tmp_path):
    for call, message in (
        (lambda: evaluate("hminet", undisturbed), "takes no shear waves"),
        (lambda: predict(undisturbed, model="hminet"), "shearsim segment"),
        (lambda: evaluate("compact", harmonic), "outlines no lesions"),
        (lambda: evaluate("mrf", harmonic, snr_db=3), "their own noise"),
        (lambda: fit(harmonic, tmp_path / "r"), "--model hminet"),
        (lambda: fit(pressed, tmp_path / "r", model="hminet"), "evaluate mrf"),
        (
            lambda: fit(harmonic, tmp_path / "r", start="hminet", hminet={"input": "hmi"}),
            "reads both",
        ),
    ):
        with pytest.raises((InputError, RunError), match=message):
            call()
    assert not any(tmp_path.iterdir())
