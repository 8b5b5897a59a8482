import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from shearsim.base import InputError
from shearsim.meshes.layout import areas as whole_areas
from shearsim.meshes.layout import rectangle
from shearsim.meshes.shapes import Drawing
from shearsim.meshes.tissue import smooth_noise
from shearsim.meshes.tracing import traced
from shearsim.meshes.triangles import triangulate
from shearsim.simulate.resolution import derive
from tests.meshes.test_triangles import OUTER, PHANTOM, areas, default_mesh
from validation.cases import rich_case

SQUARE = [(10, 10), (20, 10), (20, 20), (10, 20)]


def assert_conforms(mesh, phantom, outer):
    """Each region's cells cover what is left of it when those above are taken away."""
    left = rectangle(outer)
    assert areas(mesh).sum() == pytest.approx(left.area)
    for number, area in reversed(whole_areas(phantom, outer).items()):
        visible, left = area & left, left - area
        found = areas(mesh)[mesh.region == number].sum()
        assert found == pytest.approx(visible.area, abs=0.01 * visible.length)
    assert not mesh.tangled().any()


@given(st.integers(1000, 10**6))
def test_cells_conform_to_shapes_that_overlap_in_any_way(index):
    phantom, experiment = rich_case(index)
    outer = experiment.domain.outer
    sizes = derive(phantom, experiment.replace(tracking={"quantity": "displacement"})).sizes
    assert_conforms(triangulate(phantom, outer, sizes), phantom, outer)


@pytest.mark.parametrize("gap", [-1e-3, 0, 1e-6, 1e-3, 0.05])
def test_shapes_may_all_but_touch(gap):
    other = {"x_mm": 26 + gap, "z_mm": 20, "diameter_mm": 6, "kpa": 60}
    layers = [{"top_mm": 24 + gap, "bottom_mm": 30, "kpa": 30}, {"top_mm": 30, "kpa": 50}]
    phantom = PHANTOM.replace(inclusions=[other], layers=layers)
    assert_conforms(default_mesh(phantom), phantom, OUTER)


@given(tenths=st.integers(30, 120), depth=st.integers(100, 300))
def test_a_lesion_may_rest_on_a_layer(tenths, depth):
    layers = [{"bottom_mm": (depth - tenths / 2) / 10, "kpa": 40}]
    phantom = PHANTOM.replace(diameter_mm=tenths / 10, z_mm=depth / 10, layers=layers)
    assert_conforms(default_mesh(phantom), phantom, OUTER)


@given(st.integers(1, 40), st.integers(50, 99))
def test_polygons_may_share_part_of_a_slanted_side(start, end):
    side = [(12 + n / 10, 12 + n / 30) for n in (start, end)]
    corners = [(12, 12), (22, 12 + 10 / 3), (24, 10)], [*side, (16, 22)]
    phantom = PHANTOM.replace(diameter_mm=0, polygons=[{"points_mm": c, "kpa": 9} for c in corners])
    assert_conforms(default_mesh(phantom), phantom, OUTER)


@given(seed=st.integers(0, 999), blur=st.floats(0.3, 4))
def test_a_traced_image_keeps_every_pixels_label_and_meshes(seed, blur):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(20, 16)), blur)
    labels = np.digitize(noise, np.quantile(noise, [0.5, 0.8]))
    found = traced(labels, np.array([0.0, 12.0]), np.array([0.8, 0.5]))
    phantom = PHANTOM.replace(
        diameter_mm=0,
        drawing=Drawing(name="", areas={str(n): shapely.to_wkb(a, True) for n, a in found.items()}),
        regions=[{"label": 1, "kpa": 30}, {"label": 2, "kpa": 50}],
    )
    region = phantom.images(12.25 + 0.5 * np.arange(20), 0.4 + 0.8 * np.arange(16))["region"]
    assert np.array_equal(region, np.array([0, 2, 3])[labels])
    assert_conforms(default_mesh(phantom), phantom, OUTER)


def test_tracing_rounds_a_staircase_and_keeps_a_corner():
    z, x = np.mgrid[:100, :200] + 0.5
    labels = (np.hypot(x - 50, z - 50) < 30) + 2 * ((abs(x - 150) < 20) & (abs(z - 50) < 10))
    found = traced(labels, np.zeros(2), np.ones(2))
    assert found[1].length == pytest.approx(2 * np.pi * 30, rel=0.01)
    assert found[1].area == pytest.approx(np.pi * 900, rel=0.003)
    assert found[2].equals(shapely.box(130, 40, 170, 60))


def test_a_later_region_lies_over_an_earlier_one_and_the_inclusion_over_all():
    phantom = PHANTOM.replace(
        layers=[{"top_mm": 15, "kpa": 5, "pa_s": 2}, {"top_mm": 30, "kpa": 6}],
        polygons=[
            {"points_mm": SQUARE, "kpa": 7, "maxwell": [{"shear_kpa": 8, "rate_per_s": 2e3}]}
        ],
    )
    images = phantom.images(np.array([5, 12, 18, 26, 35]), np.array([18]))
    assert {name: image.ravel().tolist() for name, image in images.items()} == {
        "region": [0, 4, 1, 2, 3],
        "mask": [0, 1, 1, 0, 0],
        "modulus": [20, 7, 40, 5, 6],
        "viscosity": [0, 4, 0, 2, 0],
    }


def test_an_ellipse_has_its_axes():
    outline = PHANTOM.replace(aspect=0.5, angle_deg=90).outline(np.random.default_rng(0))
    assert shapely.Polygon(outline).bounds == pytest.approx((17, 16, 21, 24))


@given(seed=st.integers(0, 999), roughness=st.floats(0, 0.5), spicules=st.integers(0, 32))
def test_a_random_lesion_fills_its_circle_and_never_crosses_itself(seed, roughness, spicules):
    shape = PHANTOM.replace(roughness=roughness, spicules=spicules, spicule_length=2, aspect=0.3)
    outline = shape.outline(np.random.default_rng(seed))
    assert shapely.Polygon(outline).is_valid
    assert np.hypot(*(outline - (19, 20)).T).max() == pytest.approx(4)


def test_variation_has_its_spread_and_its_correlation_length():
    x, z = np.array([0, 1, 0.0]), np.array([0, 0, 2.0])
    fields = np.array([smooth_noise(np.random.default_rng(seed), x, z) for seed in range(3000)])
    assert fields.std() == pytest.approx(0.83, abs=0.03)
    assert np.corrcoef(fields.T)[0] == pytest.approx(np.exp([0, -0.5, -2]), abs=0.05)


def test_an_outline_that_crosses_itself_is_refused_with_the_place():
    with pytest.raises(InputError, match=r"polygons: points_mm: .* crosses .*\[15 15\]"):
        PHANTOM.replace(polygons=[{"points_mm": [SQUARE[i] for i in (0, 2, 1, 3)], "kpa": 9}])
