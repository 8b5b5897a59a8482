"""Errors are in per cent."""

import numpy as np
import pytest

from validation import studies
from validation.cases import error
from validation.exact import unbounded


@pytest.mark.parametrize("young_kpa", [10, 20, 35])
def test_a_uniform_medium_matches_the_closed_form_amplitude_included(young_kpa):
    assert error(*studies.closed_form(young_kpa)) < 0.5


def test_circular_inclusions_match_ngsolve():
    errors = [error(ours, theirs) for _, ours, theirs in studies.against_ngsolve()]
    assert len(errors) == 3
    assert max(errors) < 1


@pytest.mark.parametrize(("degree", "finest"), [(3, 0.06), (4, 0.005), (5, 0.001)])
def test_error_falls_as_cell_size_to_the_degree_plus_one(degree, finest):
    sizes = [2.8, 2.0, 1.4, 1.0]
    errors = studies.mesh_convergence(degree, sizes)
    assert studies.rate(sizes, errors) == pytest.approx(degree + 1, abs=0.8)
    assert errors[-1] < finest


def test_error_falls_exponentially_with_series_length():
    errors = np.array(studies.series_convergence([10, 15, 20, 25, 30]))
    assert np.all(errors[:-1] / errors[1:] > 4)
    assert errors[-1] < 0.003


def test_nothing_locks_as_the_medium_becomes_incompressible():
    nearly, very_nearly = (studies.mesh_convergence(5, [2.0], nu)[0] for nu in (0.499, 0.4999))
    assert nearly < 0.1
    assert very_nearly < 1.05 * nearly
    assert error(*studies.closed_form(20, nu=0.4999)) < 0.5


def test_push_and_probe_can_change_places():
    assert studies.reciprocity() < 0.05


def test_a_mirrored_phantom_gives_the_mirrored_field():
    assert studies.mirror_symmetry() < 0.2


@pytest.mark.parametrize("wall", ["free", "fixed"])
def test_reflecting_walls_keep_all_the_work_of_the_push(wall):
    time_ms, share = studies.energy(wall)
    assert share[time_ms > 1.6] == pytest.approx(1, abs=1e-3)


def test_absorbing_walls_only_ever_take_energy_away():
    time_ms, share = studies.energy("absorbing")
    assert np.diff(share[time_ms > 1.6]).max() < 1e-5
    assert share[-1] < 0.01


def test_a_wall_reflects_little_of_a_pulse_that_meets_it_head_on():
    assert studies.head_on_reflection() < 6


def test_the_papers_walls_are_part_of_its_physics():
    displacement, velocity = studies.wall_effect(20)
    assert np.all((displacement > 36) & (displacement < 64))
    assert np.all((velocity > 10) & (velocity < 16))


def test_a_line_force_is_closer_to_exact_than_specfem2d():
    experiment, ours, young_kpa = studies.line_force()
    exact = unbounded(experiment, young_kpa, studies.RICKER_MOST_K)[:, :, 0, 0]
    assert error(ours[0], exact[0]) < 0.6
    assert error(ours[1], exact[1]) < 0.6
