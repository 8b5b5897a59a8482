import numpy as np
import pytest
import ufl
from dolfinx import fem, mesh
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import integrate, special

from shearsim.base import AccuracyError
from shearsim.meshes.triangles import triangulate
from shearsim.simulate.factor import factorise
from shearsim.simulate.forms import GEOMETRY, forms_of, placed
from shearsim.simulate.laguerre import frame_weights, tapered
from shearsim.simulate.loads import push_load
from shearsim.simulate.probes import grid_probes
from shearsim.simulate.push import Push
from shearsim.simulate.resolution import derive
from shearsim.simulate.sweeps import solve_in_place
from shearsim.simulate.system import System
from validation.studies import INCLUSION, PAPER

RESOLUTION = derive(INCLUSION, PAPER)
CELLS = triangulate(INCLUSION, PAPER.domain.outer, RESOLUTION.sizes)


@pytest.fixture(scope="module")
def system():
    return System(INCLUSION, PAPER, CELLS, 5)


@given(
    seed=st.integers(0, 999), nodes=st.integers(1, 90), share=st.floats(0, 1), single=st.booleans()
)
def test_the_factor_solves_any_positive_definite_sum_of_cells(seed, nodes, share, single):
    rng, each = np.random.default_rng(seed), 1 + int(share**2 * (nodes - 1))
    cell_nodes = rng.permutation(nodes)[
        (np.arange(nodes)[:, None] + rng.choice(nodes, each, False)) % nodes
    ]
    roots = rng.normal(size=(nodes, 2 * each, 2 * each))
    matrices = roots @ roots.transpose(0, 2, 1) / each + np.eye(2 * each)
    dense = np.zeros((nodes, 2, nodes, 2))
    for own, matrix in zip(cell_nodes, matrices, strict=True):
        dense[np.ix_(own, [0, 1], own, [0, 1])] += matrix.reshape(each, 2, each, 2)
    dense, dtype = dense.reshape(2 * nodes, -1), np.float32 if single else np.float64
    factor = factorise(cell_nodes, matrices, dtype)
    sides = rng.normal(size=(2 * nodes, 4))
    x = sides.reshape(nodes, 2, 4).transpose(0, 2, 1).astype(dtype).ravel()
    solve_in_place(factor, x)
    solved = x.reshape(nodes, 4, 2).transpose(0, 2, 1).reshape(-1, 4)
    assert solved == pytest.approx(np.linalg.solve(dense, sides), abs=50 * np.finfo(dtype).eps)


def test_an_indefinite_system_is_an_error_and_not_a_field():
    with pytest.raises(AccuracyError, match="ill-conditioned"):
        factorise(np.array([[0]]), np.array([[[1.0, 2.0], [2.0, 1.0]]]), np.float64)


@given(
    waveform=st.lists(st.floats(0.1, 2), min_size=2, max_size=5),
    now=st.floats(0.05, 3),
    term=st.integers(0, 12),
)
def test_weights_are_the_waveform_convolved_with_laguerre_functions(waveform, now, term):
    push, s = Push(duration_ms=0.8, waveform=waveform), 3.0
    knots = np.linspace(0, 0.8, len(waveform))

    def integrand(t):
        pair = special.eval_laguerre([term, term + 1], 2 * s * (now - t))
        return np.interp(t, knots, waveform) * 2 * s * np.exp(-s * (now - t)) * (pair[0] - pair[1])

    expected, _ = integrate.quad(integrand, 0, min(now, 0.8), points=knots[knots < now])
    assert frame_weights(push, np.array([now]), s, 13)[0, term] == pytest.approx(expected, abs=1e-7)


def test_an_oscillator_still_rings_true_where_exp_of_minus_st_underflows():
    s, omega, count = 20.0, 15.0, 2400
    time_ms = np.array([1.0, 50.0, 100.0])
    terms = np.zeros(count + 1)
    terms[0] = 1 / (s**2 + omega**2)
    for k in range(1, count):
        terms[k] = (2 - 4 * s**2 / (s**2 + omega**2)) * terms[k - 1] - terms[k - 2]
    ours = tapered(frame_weights(Push(), time_ms, s, count), count) @ terms[:count]
    exact = (np.cos(omega * (time_ms - 0.4)) - np.cos(omega * time_ms)) / omega**2
    assert ours == pytest.approx(exact, abs=1e-3 / omega**2)


def test_probes_read_a_polynomial_exactly_on_curved_cells_and_on_the_walls(system):
    def field(x, z):
        return x * z - x**2

    a, b = system.element.points.T
    c = 1 - a - b
    shapes = np.stack(
        [c * (2 * c - 1), a * (2 * a - 1), b * (2 * b - 1), 4 * a * b, 4 * b * c, 4 * a * c], 1
    )
    nodal = np.empty(system.nodes)
    nodal[system.cell_nodes] = field(*(shapes @ system.cell_points_mm).transpose(2, 0, 1))
    z, x = np.linspace(0, 40, 161), np.linspace(0, 38, 153)
    cells, weights = grid_probes(system, z, x)
    read = np.sum(weights * nodal[system.cell_nodes[cells]], axis=1)
    assert read == pytest.approx(field(x, z[:, None]).ravel(), abs=1e-6)


@pytest.mark.parametrize("sigma_x", [0.01, 0.44, 1.0])
def test_a_push_keeps_its_strength_however_narrow(system, sigma_x):
    load = push_load(system, PAPER.replace(push={"sigma_x_mm": sigma_x}), RESOLUTION, 9.0)
    within_walls = special.erf(20 / 8 / np.sqrt(2))
    assert load.sum() == pytest.approx(200 * 2 * np.pi * sigma_x * 8 * within_walls, rel=1e-5)


def test_the_matrices_hold_the_right_mass_and_drag(system):
    mu, (_, dashpots) = 22 / 2.998, system.dashpots()
    assert system.mass().sum() == pytest.approx(38 * 40)
    assert dashpots[:, ::2, ::2].sum() == pytest.approx(80 * np.sqrt(501 * mu) + 76 * np.sqrt(mu))


def test_the_stiffness_holds_the_varying_modulus_that_the_labels_show():
    phantom = INCLUSION.replace(background_variation=0.4, inclusion_variation=0.3, seed=1)
    system = System(phantom, PAPER, CELLS, 5)
    x, _ = np.moveaxis(placed(system.element.points, system.cell_points_mm), 2, 0)
    # The shear strain of u_z = x²/2 is x.
    u = np.stack([0 * x, x**2 / 2], axis=2).reshape(len(x), -1)
    z_mm, x_mm = np.arange(0.025, 40, 0.05), np.arange(0.025, 38, 0.05)
    expected = np.sum(phantom.images(z_mm, x_mm)["modulus"] / 2.998 * x_mm**2) * 0.05**2
    assert np.einsum("ci,cij,cj", u, system.stiffness(), u) == pytest.approx(expected, rel=2e-4)


def test_the_cell_matrices_sum_to_what_dolfinx_assembles():
    forms, uniform = forms_of(5, False), INCLUSION.replace(inclusion_kpa=22)
    ours = System(uniform, PAPER, CELLS, 5)
    domain = mesh.create_mesh(MPI.COMM_SELF, CELLS.cells, ufl.Mesh(GEOMETRY), CELLS.points_mm)
    space = fem.functionspace(domain, forms.vector)
    material = {forms.material: fem.Constant(domain, np.array([1, 499, 2.998 / 22]) * 22 / 2.998)}
    factor = fem.Function(fem.functionspace(domain, forms.sampled))
    factor.x.array[:] = 1
    theirs = fem.assemble_matrix(
        fem.create_form(forms.stiffness, [space] * 2, domain, {}, {forms.factor: factor}, material)
    )
    u = np.random.default_rng(0).normal(size=(ours.nodes, 2))
    by_cell = u[space.dofmap.list].reshape(len(CELLS.cells), -1)
    energy = np.einsum("ci,cij,cj", by_cell, ours.stiffness(), by_cell)
    assert energy == pytest.approx(u.ravel() @ theirs.to_scipy() @ u.ravel(), rel=1e-10)
