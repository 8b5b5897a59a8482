import numpy as np
import pytest

from shearsim import load_recipe
from shearsim.base import InputError
from shearsim.datasets.plan import Plan
from shearsim.datasets.recipe import Recipe


def test_the_paper_recipe_is_the_defaults_and_has_the_papers_grid():
    recipe = load_recipe("paper")
    assert recipe == Recipe()
    assert recipe.shape == (4, 70, 168, 10)
    assert recipe.window == (10.25, 27.75, 9.5, 30.5)
    assert recipe.tracking.time_ms == pytest.approx(np.arange(70) / 8)
    assert recipe.tracking.axial_mm == pytest.approx(9.5 + 0.125 * (np.arange(168) + 0.5))
    assert recipe.tracked_x_mm[3] == pytest.approx(10.25 + 10.5 + 0.7 * (np.arange(10) + 0.5))
    assert recipe.map_lateral_mm == pytest.approx(10.25 + 0.4375 * (np.arange(40) + 0.5))


def test_a_file_as_windows_saves_it_changes_only_what_it_names(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes('\ufeffExtends = "Paper"\r\n\r\n[Phantom]\r\nBackground_kPa = 12\r\n'.encode())
    assert load_recipe(path) == load_recipe("paper", phantom={"background_kpa": [12, 12]})
    assert load_recipe(path).phantom.inclusion_kpa == (8, 100)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[push]\nsigma_x = 1", "push: unknown key sigma_x; did you mean sigma_x_mm"),
        ("[pushes]\ncount = 1", "unknown key pushes; did you mean push"),
        ("phantom.inclusion_kpa = -3", "phantom.inclusion_kpa: -3 is not positive"),
        ("phantom.background_kpa = [-1, 5]", "phantom.background_kpa: -1 is not positive"),
        ("phantom.background_kpa = [9, 5]", "highest value first"),
        ("phantom.background_kpa = [1, 2, 3]", "one value or"),
        ("phantom.background_kpa = nan", "phantom.background_kpa: .*finite"),
        ("phantom.background_kpa = true", "true is not a number"),
        ("material.poisson_ratio = 0.5", "material.poisson_ratio: 0.5 is outside"),
        ("phantom.x_mm = 36", "phantom.x_mm: an inclusion .* outside the domain"),
        ("phantom.diameter_mm = 19", "phantom.diameter_mm: 19 does not fit"),
        ("phantom.diameter_mm = [0, 5]", "phantom.diameter_mm: a range must start"),
        ("push.x_mm = -1", "a push lies outside.*push.x_mm"),
        ("push.z_mm = 41", "a push lies outside.*push.z_mm"),
        ("push.waveform = [0, 0]", "waveform"),
        ("tracking.offset_mm = 20", "a probe lies outside.*tracking.offset_mm"),
        ("tracking.axial_pixels = 400", "a probe lies outside.*axial_pixels"),
        ("tracking.frames = 1000000", "tracking: .* the limit"),
        ("tracking.frames = 2.5", "tracking.frames: .*integer"),
        ("phantom.inclusion_kpa = [0.001, 50]", "the mesh would have .* unknowns"),
        ("phantom.background_kpa = 0.01", "background_kpa 0.01, a shear wave travels"),
        ("solver.accuracy = 1", "solver.accuracy: 1 is outside"),
        ("labels.lateral_step_mm = 99", "labels.lateral_step_mm"),
        ("domain.top = 'soft'", "domain.top: .*'absorbing', 'free' or 'fixed'"),
        ("split.samples = [1, 2]", "split.samples: give three"),
        ("extends = 'papr'", "did you mean paper"),
        ("count = 1\nCOUNT = 2", "count is given twice"),
        ("phantom.background_pa_s = -1", "phantom.background_pa_s: -1 is negative"),
        ("phantom.spicules = 2.5", "phantom.spicules: .*integer"),
        ("phantom.roughness = [0, 0.6]", "phantom.roughness: .*0.5"),
        ("phantom.inclusion_maxwell = [{shear_kpa = 1}]", "maxwell.rate_per_s: is required"),
        ("phantom.layers = [{kpa = 9}]", "phantom.layers: give top_mm"),
        ("phantom.layers = [{kpa = 9, top_mm = [1, 6], bottom_mm = [5, 9]}]", "6 is not above"),
        ("phantom.layers = [{kpa = 0.001, top_mm = 9}]", "the mesh would have .* unknowns"),
        ("phantom.inclusions = [{kpa = 9, diameter_mm = 30}]", "inclusions.diameter_mm: 30"),
        ("phantom.inclusions = [{kpa = 9, diameter_mm = 3, x_mm = 1}]", "inclusions.x_mm"),
        ("phantom.regions = [{label = 1, kpa = 9}]", "there is no drawing"),
        ("phantom.drawing.file = 'none.png'", "none.png: there is no such file"),
        ("phantom.cases = [{inclusion_kp = 3}]", "cases: .*did you mean inclusion_kpa"),
        ("domain.geometry = 'axisymmetric'", "push.count = 1 and push.x_mm = 0"),
        ("extends = 'qiba'\nphantom = {diameter_mm = 4, x_mm = 6}", "x_mm: .* ring"),
        ("phantom.layers = [{kpa = 9, bottom_mm = -10}]", "layers: region 2 has next to no area"),
        ("phantom.polygons = [{kpa = 9, points_mm = [[0, 0], [0.01, 0], [0, 0.02]]}]", "are in mm"),
        ("extends = 'qiba'\nphantom.diameter_mm = 4", "on the axis is outside the imaged window"),
        ("extends = 'qiba'\ndomain.left = 'free'", "left: that side is the axis"),
        ("push = {force_n_m3 = 1, field.file = 'f.npy'}", "force_n_m3: a field has its own"),
        ("phantom = {inclusion_kpa = 9, drawing.file = 'a.png'}", "take theirs from regions"),
        ("extends = 'cirs049'\nphantom.background_kpa = 9", "every case has its own"),
        ("push.comb_mm = [0, 30]", "a push lies outside.*comb_mm"),
        ("push = {foci_mm = [0, 5], interval_ms = 20}", "after the last frame"),
        ("tracking.lost_ms = 9", "none shows motion"),
        ("vary.push_shift_mm = [-7, 0]", "vary: a push lies outside"),
        ("", "the file is empty"),
        ("count = = 1", "not valid TOML.*line 1"),
        ("count = 100_000_000", "count: .* outside"),
    ],
)
def test_a_bad_recipe_is_refused_by_name_before_any_work(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        Plan(tmp_path / "bad.toml", tmp_path / "store").create()
    assert not (tmp_path / "store").exists()
