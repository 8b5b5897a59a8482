import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shearsim import Phantom
from shearsim.base import InputError
from shearsim.meshes.domain import Box, Domain
from shearsim.meshes.sizes import Sizes, Zone
from shearsim.meshes.triangles import Triangles, triangulate
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.resolution import derive

OUTER = Domain().outer
PHANTOM = Phantom(x_mm=19, z_mm=20, diameter_mm=8, inclusion_kpa=40, background_kpa=20)


def areas(mesh):
    """Exact for quadratic edges: each adds 4/3 of the triangle under it."""

    def signed(a, b, c):
        u, v = b - a, c - a
        return (u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]) / 2

    a, b, c, bc, ca, ab = mesh.points_mm[mesh.cells].transpose(1, 0, 2)
    return np.abs(
        signed(a, b, c) + 4 / 3 * (signed(a, ab, b) + signed(b, bc, c) + signed(c, ca, a))
    )


def default_mesh(phantom):
    return triangulate(phantom, OUTER, derive(phantom, Experiment()).sizes)


@given(
    diameter=st.floats(0.2, 30),
    across=st.floats(0, 1),
    down=st.floats(0, 1),
    inclusion=st.floats(8, 300),
)
def test_cells_fill_the_domain_and_conform_to_any_inclusion(diameter, across, down, inclusion):
    room = OUTER.grown(-diameter / 2 - 0.005, -diameter / 2 - 0.005)
    phantom = PHANTOM.replace(
        x_mm=room.left + across * (room.right - room.left),
        z_mm=room.top + down * (room.bottom - room.top),
        diameter_mm=diameter,
        inclusion_kpa=inclusion,
    )
    mesh = default_mesh(phantom)
    assert areas(mesh).sum() == pytest.approx(38 * 40)
    assert areas(mesh)[mesh.region == 1].sum() == pytest.approx(np.pi * diameter**2 / 4, rel=1e-3)
    radii = np.hypot(*(mesh.points_mm - (phantom.x_mm, phantom.z_mm)).T)[mesh.cells]
    assert radii[mesh.region == 1].max() <= diameter / 2 * (1 + 1e-6)
    assert radii[mesh.region == 0, :3].min() >= diameter / 2 * (1 - 1e-6)
    assert not mesh.tangled().any()


def test_cells_follow_the_local_wavelength():
    soft, stiff = (default_mesh(PHANTOM.replace(inclusion_kpa=kpa)) for kpa in (1.25, 5))
    halved = np.sqrt(areas(stiff)[stiff.region == 1].mean() / areas(soft)[soft.region == 1].mean())
    assert halved == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize("margin", [0, 300])
def test_the_cell_count_is_known_without_meshing(margin):
    sizes = Sizes((Zone(Box(5, 30, 10, 30), 0.8, 0.3), Zone(Box(9, 9, 9, 9), 0.05, 0.3, 1)), 1.5)
    outer = OUTER.grown(margin, margin)
    cells = triangulate(PHANTOM.replace(diameter_mm=0), outer, sizes).cells
    assert sizes.cell_count(outer) == pytest.approx(len(cells), rel=0.25)


def test_a_folded_cell_is_noticed():
    points = np.array([[0, 0], [1, 0], [0, 1], [0.5, 0.5], [0, 0.5], [0.5, 0]], float)
    cell = Triangles(points, np.arange(6)[None], np.array([0]))
    assert not cell.tangled().any()
    points[3] = 0.2
    assert cell.tangled().all()


def test_a_pixel_is_inclusion_where_its_centre_is():
    z, x = np.array([15.9, 16.1, 20]), np.array([14.9, 19, 22.9])
    assert PHANTOM.images(z, x)["modulus"].tolist() == [[20, 20, 20], [20, 40, 20], [20, 40, 40]]


@pytest.mark.parametrize("change", [{"x_mm": 4}, {"z_mm": 37}, {"diameter_mm": 1e-6}])
def test_an_inclusion_that_cannot_be_meshed_is_refused_by_name(change):
    with pytest.raises(InputError, match=f"^{next(iter(change))}"):
        PHANTOM.replace(**change).check_inside(Domain())
