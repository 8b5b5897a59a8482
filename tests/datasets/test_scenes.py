"""Recipes with further parameters, and the stores that they make."""

import itertools
import json

import numpy as np
import pytest
import scipy.io
import xarray as xr

import shearsim
from shearsim.base import InputError
from shearsim.datasets.acquisition import Acquisition
from shearsim.datasets.importing import import_movies
from shearsim.datasets.plan import Plan
from shearsim.datasets.sampling import draw
from shearsim.datasets.store import Store, digest
from shearsim.datasets.verify import verify
from tests.helpers import invoke


@pytest.fixture(scope="module")
def velocities(tmp_path_factory, recipe_file):
    path = tmp_path_factory.mktemp("stores") / "velocity.zarr"
    recipe = shearsim.load_recipe(
        recipe_file,
        phantom={"background_pa_s": 1, "inclusion_pa_s": 2},
        tracking={"quantity": "velocity", "delay_ms": 0.25},
        split={"by": "index", "samples": (1, 1, 1)},
    )
    shearsim.generate(recipe, path, count=3)
    return path


def test_keys_that_are_off_leave_a_stores_identity_alone():
    assert digest([shearsim.load_recipe().model_dump(mode="json", exclude={"count"}), 6]) == (
        "451cfd4223d9abdc"
    )


def test_a_realistic_store_holds_what_its_parameters_say(realistic):
    data = shearsim.open_store(realistic, chunks=None)
    xr.testing.assert_equal(data, xr.open_zarr(realistic, mask_and_scale=False))
    assert verify(realistic).sound
    assert "viscoelastic" in data.card
    assert (data.viscosity.units, data.background_pa_s.units) == ("Pa s", "Pa s")
    one = data.isel(sample=3)
    phantom, recipe = shearsim.draw("realistic", 3)
    assert (phantom.roughness, recipe.push.z_mm) == (one.roughness, one.push_z_mm)
    assert recipe.push.x_mm == 6.25 + one.push_shift_mm
    assert recipe.tracked_x_mm == pytest.approx(one.tracked_x_mm.values)
    assert recipe.tracking.time_ms == pytest.approx((one.time + one.trigger_ms).values)
    solved = shearsim.solve(phantom, recipe)
    assert solved.displacement.values == pytest.approx(one.displacement.values, abs=2e-3)
    relaxation = (one.viscosity / one.modulus).where(one["mask"] == 0)
    assert np.nanmax(abs(relaxation * one.background_kpa / one.background_pa_s - 1)) < 1e-5


@pytest.mark.parametrize("snr_db", [None, 3])
def test_lost_frames_are_zero_and_the_rest_have_the_stated_noise(realistic, snr_db):
    data = shearsim.open_store(realistic, snr_db=snr_db).load()
    lost = data.time + data.trigger_ms < data.lost_ms
    assert lost.any()
    assert (data.displacement_noisy.any(("push", "axial", "lateral")) == ~lost).all()
    power = (data.displacement**2).sum() / (
        (data.displacement_noisy - data.displacement) ** 2
    ).sum()
    assert 10 * np.log10(power.item()) == pytest.approx(snr_db or 11, abs=0.05)


def test_further_parameters_leave_the_first_five_and_the_splits_alone():
    plain, more = (
        draw(shearsim.load_recipe(phantom=phantom), 3, 50) for phantom in ({}, {"spicules": (0, 2)})
    )
    assert set(more.pop("spicules")) == {0, 1, 2}
    np.testing.assert_equal(plain, more)


def test_cirs049_takes_its_sixteen_pairs_in_turn_and_has_each_in_every_split():
    columns = draw(shearsim.load_recipe("cirs049"), 0, 1380)
    table = (24, 7, 12, 39, 66), (21, 6, 9, 36, 76), (18, 6, 9, 36, 72), (20, 6, 9, 36, 72)
    pairs = np.column_stack([columns["background_kpa"], columns["inclusion_kpa"]])
    assert pairs[:32].tolist() == [[row[0], kpa] for row in table * 2 for kpa in row[1:]]
    columns = draw(recipe := shearsim.load_recipe("cirs049"), 0, recipe.count)
    assert len(set(zip(columns["case"], columns["split"], strict=True))) == 48


def test_drawn_inclusions_keep_clear_of_each_other():
    kind = {"count": (1, 3), "diameter_mm": (2, 4), "kpa": (40, 50)}
    recipe = shearsim.load_recipe(phantom={"diameter_mm": 5, "inclusions": [kind]})
    phantoms = [shearsim.draw(recipe, index).phantom for index in range(30)]
    assert {len(phantom.inclusions) for phantom in phantoms} == {1, 2, 3}
    for phantom in phantoms:
        for a, b in itertools.combinations([phantom, *phantom.inclusions], 2):
            assert np.hypot(a.x_mm - b.x_mm, a.z_mm - b.z_mm) > (a.diameter_mm + b.diameter_mm) / 2


def test_a_table_may_give_any_parameter_of_its_recipe(tmp_path):
    header = "x_mm,z_mm,diameter_mm,inclusion_kpa,background_kpa,Background Pa s,spicules\n"
    (table := tmp_path / "t.csv").write_text(header + "19,20,8,85,22,0.7,5\n")
    phantom, _ = Plan("realistic", tmp_path / "s", phantoms=table).store().scene(0)
    assert (phantom.background_pa_s, phantom.spicules) == (0.7, 5)
    assert phantom.roughness == shearsim.draw("realistic").phantom.roughness
    with pytest.raises(InputError, match="background_pa_s: the recipe does not use it"):
        Plan("paper", tmp_path / "s", phantoms=table)
    table.write_text(header + "19,20,8,85,22,-1,5\n")
    with pytest.raises(InputError, match=r"background_pa_s: -1 is negative.*row 2"):
        Plan("realistic", tmp_path / "s", phantoms=table)


def test_a_velocity_store_says_so_wherever_it_goes(velocities, tmp_path):
    data = shearsim.open_store(velocities, snr_db=20)
    assert (data.velocity_noisy.units, data.time[0]) == ("mm/s", 0.25)
    assert not any("displacement" in name for name in data)
    assert verify(velocities).sound
    assert invoke("show", velocities, "-o", tmp_path / "a.png").exit_code == 0
    assert invoke("export", velocities, "-o", tmp_path / "a.mat").exit_code == 0
    saved = scipy.io.loadmat(tmp_path / "a.mat")
    assert "arfidata" not in saved
    assert np.array_equal(saved["velocity"], data.velocity[0, 0].transpose(..., "time"))
    assert np.array_equal(saved["viscosity"], data.viscosity[0])


def test_a_model_of_velocity_takes_velocity_alone(velocities, undisturbed, tmp_path):
    from shearsim.train import evaluate, fit, load_model, predict

    fit(velocities, run := tmp_path / "run", epochs=1, compact={"width": 4}, progress=False)
    assert evaluate(run, velocities, progress=False).scores.values
    movies = shearsim.open_store(velocities).velocity_noisy.values
    np.save(tmp_path / "a.npy", movies)
    invoke("export", velocities, "-o", tmp_path / "a.mat", "--noisy")
    first = predict(tmp_path / "a.mat", model=run, progress=False).modulus
    np.testing.assert_allclose(first, load_model(run).predict(movies[:1]).modulus, rtol=1e-4)
    for source in velocities, tmp_path / "a.npy":
        maps = predict(source, model=run, progress=False)
        np.testing.assert_allclose(maps.modulus, load_model(run).predict(movies).modulus, rtol=1e-4)
    with pytest.raises(InputError, match="the model takes velocity"):
        predict(undisturbed, model=run, progress=False)
    shearsim.import_scans(
        tmp_path / "a.npy", tmp_path / "own", model=run, unit="m/s", progress=False
    )
    assert Store.open(tmp_path / "own").movies.clean == "velocity"
    assert shearsim.open_store(tmp_path / "own").velocity.values == pytest.approx(1000 * movies)


@pytest.mark.parametrize("by", ["index", "inclusion_kpa"])
def test_no_case_locks_to_a_split(by):
    cases = [{"background_pa_s": value} for value in np.arange(5)]
    recipe = shearsim.load_recipe(phantom={"cases": cases}, split={"by": by, "samples": (3, 1, 1)})
    columns = draw(recipe, 0, 50)
    assert np.bincount(3 * columns["case"] + columns["split"]).tolist() == [6, 2, 2] * 5
    assert recipe == shearsim.load_recipe(**json.loads(recipe.model_dump_json()))


def test_a_table_may_name_each_rows_case(tmp_path):
    header = "x_mm,z_mm,diameter_mm,inclusion_kpa,background_kpa,case\n"
    (table := tmp_path / "t.csv").write_text(header + "0,0,0,1,5.98,4\n0,0,0,1,2.99,0\n")
    store = Plan("qiba", tmp_path / "s", phantoms=table).store()
    assert [len(store.scene(i).phantom.background_maxwell) for i in (0, 1)] == [1, 0]
    table.write_text(header + "0,0,0,1,5.98,7\n")
    with pytest.raises(InputError, match=r"case: 7 is not one of 0\.\.6"):
        Plan("qiba", tmp_path / "s", phantoms=table)


def test_lost_frames_stay_lost_through_export_and_import(realistic, tmp_path):
    source = Store.open(realistic)
    index = int(source.columns["lost_ms"].argmax())
    assert invoke("export", realistic, "-o", tmp_path / "a.mat", "--sample", index).exit_code == 0
    import_movies(tmp_path / "a.mat", tmp_path / "s", source.recipe, Acquisition(), progress=False)
    assert np.array_equal(Store.open(tmp_path / "s").lost(0), source.lost(index))
    imported = shearsim.open_store(tmp_path / "s", snr_db=3).isel(sample=0)
    assert not imported.displacement_noisy[:, source.lost(index)].any()
    assert np.array_equal(imported.displacement, shearsim.open_store(realistic).displacement[index])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vary": {"trigger_ms": 0.125}}, "vary.trigger_ms is 0.125, and the model's 0$"),
        ({"vary": {"push_shift_mm": (0, 0.2)}}, "vary.push_shift_mm is 0.2"),
        ({"tracking": {"lost_ms": 0.5}}, "lost_ms is 0.5"),
        ({"push": {"foci_mm": (0, 4)}}, "push.foci_mm"),
        ({"phantom": {"roughness": (0, 0.1)}}, "phantom.roughness is 0.1"),
        ({"phantom": {"layers": [{"top_mm": 9, "kpa": 9}]}}, "phantom.layers"),
    ],
)
def test_a_model_refuses_pushes_timing_and_tissue_that_it_has_not_learned(changes, cause):
    from shearsim.train.matching import require_known

    paper = shearsim.load_recipe()
    require_known(shearsim.load_recipe("cirs049"), [shearsim.load_recipe("realistic")])
    with pytest.raises(InputError, match=cause):
        require_known(paper.replace(**changes), [paper])


def test_a_drawn_lesion_is_scored_as_a_lesion(recipe_file, tmp_path):
    from shearsim.train import evaluate

    square = {"points_mm": [(14, 16), (20, 16), (20, 22), (14, 22)], "kpa": 70}
    phantom = {"diameter_mm": 0, "background_kpa": 25, "polygons": [square]}
    shearsim.generate(shearsim.load_recipe(recipe_file, phantom=phantom), tmp_path / "s", count=1)
    scores = evaluate("time-of-flight", tmp_path / "s", split="train", progress=False).scores
    assert scores.phantoms["contrast"] == pytest.approx([2.8])
    assert "no inclusion" not in scores.groups()


def test_a_fixed_value_turns_off_the_range_that_it_would_inherit():
    recipe = shearsim.load_recipe("realistic", push={"z_mm": 21}, tracking={"lost_ms": 0})
    own = shearsim.draw(recipe).experiment
    assert (own.push.z_mm, own.tracking.lost_ms) == (21, 0)
    assert own.push.sigma_x_mm == shearsim.draw("realistic").experiment.push.sigma_x_mm


def test_time_of_flight_gives_no_map_where_it_would_time_noise(tmp_path):
    from shearsim.train import predict

    case = shearsim.load_recipe("qiba").phantom.cases[5]
    shearsim.generate(
        shearsim.load_recipe("qiba", phantom={"cases": [case]}), tmp_path / "s", count=1
    )
    maps = predict(tmp_path / "s", model="time-of-flight", progress=False)
    assert "too weak to time" in maps.reason.item()
