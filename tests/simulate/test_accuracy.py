"""The stated accuracy holds, or the solver says why not. Errors are in per cent."""

import dataclasses

import numpy as np
import pytest

from shearsim import load_recipe
from shearsim.base import AccuracyError, InputError
from shearsim.datasets.scenes import corners
from shearsim.simulate import limits, solve
from shearsim.simulate.calibration import is_calibrated
from shearsim.simulate.frames import Discretisation
from shearsim.simulate.resolution import derive
from validation import cases
from validation.exact import unbounded
from validation.studies import INCLUSION, PAPER, THIN

ONE = PAPER.replace(push={"count": 1}, tracking=THIN)


@pytest.mark.parametrize(
    "case",
    [cases.paper_case(i) for i in range(2)] + [cases.calibrated_case(i) for i in range(2)],
)
def test_one_solve_is_enough_where_the_rule_is_calibrated(case):
    assert is_calibrated(*case)
    found = cases.measure(case)
    assert found["error"] < found["accuracy"]


def test_every_corner_of_the_papers_recipe_takes_one_solve():
    recipe = load_recipe("paper")
    assert [is_calibrated(*corner) for corner in corners(recipe)] == [True] * 32


@pytest.mark.parametrize(
    ("phantom", "changes"),
    [
        ({"background_kpa": 300, "inclusion_kpa": 8, "diameter_mm": 1}, {}),
        ({"background_kpa": 1, "inclusion_kpa": 300, "x_mm": 13, "diameter_mm": 3}, {}),
        ({"x_mm": 4.01, "inclusion_kpa": 10}, {"tracking": {"frame_rate_khz": 2, "frames": 18}}),
        ({}, {"push": {"sigma_x_mm": 3}, "tracking": {"frames": 401}}),
        ({"background_kpa": 3000, "diameter_mm": 0}, {"push": {"sigma_x_mm": 8, "duration_ms": 5}}),
        ({}, {"push": {"duration_ms": 0.05}, "tracking": {"frame_rate_khz": 20, "frames": 120}}),
        ({}, {"domain": {"top": "free", "left": "fixed"}, "push": {"duration_ms": 1}}),
    ],
)
def test_accuracy_holds_far_from_the_defaults(phantom, changes):
    assert cases.measure((INCLUSION.replace(**phantom), ONE.replace(**changes)))["error"] < 1


@pytest.mark.parametrize("accuracy", [0.05, 0.001])
def test_any_stated_accuracy_is_met_against_the_closed_form(accuracy):
    experiment = ONE.replace(domain={"margin_mm": 2000}, solver={"accuracy": accuracy})
    experiment = experiment.replace(tracking={"frames": 40})
    ours = solve.motion(cases.uniform(25), experiment)[0, 0]
    assert cases.error(ours, unbounded(experiment, 25)[0]) < 100 * accuracy


def test_pushes_do_not_feel_each_other():
    many = ONE.replace(push={"count": 6, "spacing_mm": 2})
    resolution = derive(INCLUSION, many)
    together = Discretisation(INCLUSION, many, resolution).tracked()[0]
    for push in 1, 5:
        one = ONE.replace(push={"x_mm": many.push.positions_mm[push]})
        assert (
            cases.error(Discretisation(INCLUSION, one, resolution).tracked()[0, 0], together[push])
            < 0.3
        )


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_displacement_is_proportional_to_any_force(factor):
    scaled = solve.motion(INCLUSION, PAPER.replace(push={"force_n_m3": 2e5 * factor}))
    assert cases.error(scaled.astype(float) / factor, solve.motion(INCLUSION, PAPER)) < 0.01


def test_a_series_that_starts_too_short_is_carried_on():
    resolution = derive(INCLUSION, ONE)
    whole = Discretisation(INCLUSION, ONE, dataclasses.replace(resolution, terms=200)).tracked()
    short = Discretisation(INCLUSION, ONE, dataclasses.replace(resolution, terms=8)).tracked()
    assert cases.error(short, whole) < 1


def test_the_solver_stops_when_the_mesh_it_needs_is_past_the_limit(monkeypatch):
    monkeypatch.setattr(solve, "derive", lambda p, e, finer: derive(p, e, finer / 3))
    monkeypatch.setattr(limits, "MAX_UNKNOWNS", 3000)
    monkeypatch.setattr(solve, "check_solvable", lambda *_: None)
    with pytest.raises(AccuracyError, match=r"last two solves differ by \d.*unknowns"):
        solve.motion(INCLUSION, ONE)


def test_the_solver_stops_when_no_wave_reaches_the_probes():
    early = ONE.replace(material={"poisson_ratio": 0.1}, tracking={"frames": 20, "offset_mm": 20})
    with pytest.raises(AccuracyError, match="hardly reaches the probes"):
        solve.motion(cases.uniform(10), early)


@pytest.mark.parametrize(
    ("kpa", "changes", "cause"),
    [
        (20, {"domain": {"margin_mm": 5000}, "tracking": {"frames": 8000}}, "unknowns"),
        (20, {"tracking": {"frames": 10**5}}, "terms"),
    ],
)
def test_a_problem_past_the_limits_is_refused_before_meshing(kpa, changes, cause, monkeypatch):
    monkeypatch.setattr(solve, "Discretisation", None)
    with pytest.raises(InputError, match=cause):
        solve.motion(cases.uniform(kpa), ONE.replace(**changes))


def test_the_same_phantom_gives_the_same_bits_whatever_came_before():
    first = solve.motion(INCLUSION, PAPER)
    solve.motion(*cases.paper_case(0))
    assert np.array_equal(first, solve.motion(INCLUSION, PAPER))
