import base64
import csv
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import shearsim
from shearsim import demo
from shearsim.base import InputError
from shearsim.imaging.metrics import map_scores
from shearsim.train import evaluate, load_model
from shearsim.train.classical import time_of_flight_map
from shearsim.train.published import published
from shearsim.train.scores import Scores
from tests.helpers import invoke


@pytest.fixture(scope="module")
def results(trained, undisturbed, tmp_path_factory):
    run = shutil.copytree(trained, tmp_path_factory.mktemp("results") / "<img src=x>")
    summary = json.loads(invoke("evaluate", run, undisturbed, "--json", "--snr", 5).stdout)
    (folder,) = (run / "evaluations").iterdir()
    return summary, folder


def test_the_csv_has_each_phantoms_scores_and_the_json_their_means(results, trained, undisturbed):
    summary, folder = results
    test = shearsim.open_store(undisturbed, split="test", snr_db=5).load()
    with open(folder / "scores.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["method"] == "denoised"]
    assert [int(row["sample"]) for row in rows] == test["sample"].values.tolist()
    maps = load_model(trained).predict(test.displacement_noisy)
    for row, *images in zip(rows, maps.modulus, test.modulus, test["mask"], strict=True):
        for name, value in map_scores(*images).items():
            assert float(row[name]) == pytest.approx(value, rel=1e-3, nan_ok=True)
    mean = np.mean([float(row["psnr_db"]) for row in rows])
    assert summary["means"]["denoised"]["psnr_db"] == pytest.approx(mean)
    assert (summary["snr_db"], summary["in_training_bins"], summary["published"]) == (5, 0, {})
    assert sum(group["phantoms"] for group in summary["groups"].values()) == 2 * len(rows)


def test_the_report_stands_alone_and_keeps_names_as_text(results):
    summary, folder = results
    page = (folder / "report.html").read_text()
    assert "&lt;img src=x&gt;" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="(.*?)"', page))
    images = re.findall(r'base64,(.*?)"', page)
    assert len(images) == 4
    assert all(np.std(Image.open(io.BytesIO(base64.b64decode(i)))) > 10 for i in images)
    errors = re.findall(r"<figcaption>(?:Best|Median|Worst).*? MAE (\S+) kPa", page)
    assert errors == sorted(errors, key=float)
    assert f"<td>{summary['means']['time_of_flight']['mae_inclusion_kpa']:.2f}</td>" in page


def test_phantoms_in_the_training_bins_are_counted(trained, undisturbed, recipe_file, tmp_path):
    seen = shearsim.open_store(undisturbed, split="train").inclusion_kpa.values[0]
    table = f"x_mm,z_mm,diameter_mm,inclusion_kpa,background_kpa,split\n17,20,4,{seen},25,test\n"
    (tmp_path / "t.csv").write_text(table + "17,20,4,150,25,test\n17,20,0,25,25,test\n")
    shearsim.generate(recipe_file, tmp_path / "s", phantoms=tmp_path / "t.csv", workers=1)
    found = evaluate(trained, tmp_path / "s", snr_db="clean", progress=False)
    assert found.scores.phantoms["in_training_bins"].tolist() == [1, 0, 0]
    assert "1 of 3 phantoms lie in bins that the run was trained on" in str(found)
    assert found.scores.left_out("denoised")["mae_inclusion_kpa"] == 1
    assert "of 1 phantoms with no inclusion were given a lesion" in str(found)


def test_no_infinite_score_enters_a_mean():
    values = {"cnr_db": np.array([10, np.inf, 20]), "iou": np.full(3, np.nan)}
    scores = Scores({}, {"denoised": values})
    assert scores.means("denoised") == {"cnr_db": 15, "iou": None}
    assert scores.left_out("denoised") == {"cnr_db": 1, "iou": 3}


def test_published_figures_stand_only_beside_the_papers_protocol():
    assert published(shearsim.load_recipe(count=5), 11.0)["mae_inclusion_kpa"] == 1.52
    assert published(shearsim.load_recipe(), 7.0) == {}
    assert published(shearsim.load_recipe(push={"count": 3}), 11.0) == {}


def test_input_that_the_model_was_not_made_for_is_refused(trained, paper):
    with pytest.raises(InputError, match=r"not that of the run .* frame_rate_khz is 8.0, not 6.0"):
        evaluate(trained, paper)
    model = load_model(trained)
    for movies, message in (
        (np.ones((3, 40, 42, 9)), "shape"),
        (np.ones((3, 40, 42, 10)), "constant"),
        (np.full((3, 40, 42, 10), np.nan), "NaN"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(movies)


def test_time_of_flight_maps_a_clean_inclusion():
    phantom = shearsim.Phantom(
        x_mm=21, z_mm=18, diameter_mm=10, inclusion_kpa=50, background_kpa=20
    )
    waves = shearsim.solve(phantom)
    found = time_of_flight_map(waves.displacement.values, shearsim.load_recipe())
    inside = waves["mask"].values > 0
    assert np.median(found[~inside]) == pytest.approx(20, rel=0.05)
    assert np.median(found[inside]) == pytest.approx(50, rel=0.25)


def test_the_demo_goes_from_nothing_to_a_report(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "RECIPE", demo.RECIPE.replace(count=14))
    monkeypatch.setattr(demo, "SETTINGS", demo.SETTINGS.replace(compact={"epochs": 2}))
    printed = invoke("demo", tmp_path / "demo").stdout
    assert re.search(r"MAE, inclusion, kPa( +\d+\.\d\d){2}\n", printed)
    assert printed.endswith(f"Open {tmp_path}/demo/report.html in a browser.\n")
    assert "Median: sample" in (tmp_path / "demo/report.html").read_text()
