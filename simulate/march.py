"""The terms of the Laguerre series, one solve each.

Put p = s(1+w)/(1−w) in the Laplace transform: (p²M + pC + K)⁻¹f = (1−w)²·Σ aₖwᵏ. With
A = s²M + sC + K and dₖ = aₖ − aₖ₋₁,

    a₀ = d₀ = A⁻¹f,    dₖ = dₖ₋₁ − A⁻¹(4s²M·aₖ₋₁ + 2sC·dₖ₋₁).

Viscosity adds a term to the bracket, and so does a force that begins later.
"""

from typing import NamedTuple

import numba
import numpy as np

from shearsim.compiled import kernel
from shearsim.lanes import WIDTH, add, fma, load, repeat_one, repeat_pair, store, zero
from shearsim.simulate.factor import Factor, factorise
from shearsim.simulate.laguerre import delay_series
from shearsim.simulate.probes import Probes
from shearsim.simulate.resolution import PUSHES
from shearsim.simulate.sweeps import solve_in_place
from shearsim.simulate.system import System
from shearsim.simulate.viscosity import Viscosity, add_viscous, viscosity


class Operators(NamedTuple):
    """What the pushes share. Nodes are given by their places in a flat array of registers."""

    factor: Factor
    cell_nodes: np.ndarray
    mass: np.ndarray
    """−4s²M, flat (cell, node, node)."""
    wall_nodes: np.ndarray
    """(entry, 2): the row and the column."""
    dashpots: np.ndarray
    """−2sC, flat (entry, x or z). On walls that follow the axes, it does not couple x with z."""
    viscosity: Viscosity
    s: float


def operators(system: System, s: float, dtype: type) -> Operators:
    shifted, mass, (cells, dashpots) = system.stiffness(s), system.mass(), system.dashpots()
    mass *= s**2
    for axis in 0, 1:
        shifted[:, axis::2, axis::2] += mass
    for cell, matrix in zip(cells, s * dashpots, strict=True):
        shifted[cell] += matrix
    system.hold(shifted, system.fixed())
    places = (WIDTH * system.cell_nodes).astype(np.uint32)
    edge, row, column = np.nonzero(dashpots[:, ::2, ::2])
    drag = np.column_stack([dashpots[edge, 2 * row + axis, 2 * column + axis] for axis in (0, 1)])
    return Operators(
        factorise(system.cell_nodes, shifted, dtype),
        places,
        np.multiply(mass, -4, dtype=dtype).ravel(),
        np.column_stack([places[cells[edge], row], places[cells[edge], column]]),
        np.multiply(drag, -2 * s, dtype=dtype).ravel(),
        viscosity(system, s, dtype),
        float(s),
    )


class March:
    """The series of up to PUSHES pushes, which can be continued.

    `loads` is (focus, push, node), along z. The foci begin at `delays_ms`, the first of which is
    zero. Of each term's (probe, PUSHES, 2) probed values, those at the flat indices `keep` are
    returned.
    """

    def __init__(
        self,
        shared: Operators,
        loads: np.ndarray,
        delays_ms: np.ndarray,
        probes: Probes,
        keep: np.ndarray,
    ):
        self.dtype = shared.mass.dtype
        scale = np.abs(loads).max()
        weights = np.multiply(probes.weights, scale, dtype=self.dtype).ravel()
        self._shared, self._probes = shared, (probes.cells.astype(np.uint32), weights)
        self._keep, self._delays_ms, self._done = keep.astype(np.uint32), delays_ms[1:], 0
        # A floor far below rounding keeps slow subnormal numbers out of the quiet parts.
        forces = np.full((len(loads), loads.shape[2], PUSHES, 2), 1e-18, self.dtype)
        forces[:, :, : loads.shape[1], 1] += loads.mT / scale
        forces = forces.reshape(len(loads), -1)
        self._later = forces[1:]
        term = forces[0] + self._shares(1)[0] @ self._later
        solve_in_place(shared.factor, term)
        self._state = term, term.copy(), shared.viscosity.at_rest(shared.cell_nodes.shape[1])

    def advance(self, count: int) -> np.ndarray:
        """The next `count` terms: (term, kept value)."""
        out = np.empty((count, len(self._keep)), self.dtype)
        self._done += count
        shares = self._shares(self._done + 1)[-count:]
        _advance(self._shared, *self._probes, self._keep, self._later, shares, *self._state, out)
        return out

    def _shares(self, terms: int) -> np.ndarray:
        """(term, later focus)."""
        shares = delay_series(self._delays_ms, self._shared.s, terms)
        return np.ascontiguousarray(shares * (np.abs(shares) > 1e-16), self.dtype)


@kernel
def _advance(
    shared: Operators,
    cells: np.ndarray,
    weights: np.ndarray,
    keep: np.ndarray,
    later: np.ndarray,
    shares: np.ndarray,
    a: np.ndarray,
    d: np.ndarray,
    memory: np.ndarray,
    out: np.ndarray,
) -> None:
    change, probed = np.zeros_like(a), np.empty(WIDTH * len(cells), a.dtype)
    for k, term in enumerate(out):
        _probe(shared.cell_nodes, cells, weights, a, probed)
        for i, index in enumerate(keep):
            term[i] = probed[index]
        _add_mass(shared.cell_nodes, shared.mass, a, change)
        add_viscous(shared.viscosity, shared.cell_nodes, d, memory, change)
        for focus, force in enumerate(later):
            for i in range(len(change)):
                change[i] += shares[k, focus] * force[i]
        for entry in range(len(shared.wall_nodes)):
            row, column = shared.wall_nodes[entry, 0], shared.wall_nodes[entry, 1]
            drag = repeat_pair(shared.dashpots, 2 * entry)
            store(change, row, fma(drag, load(d, column), load(change, row)))
        solve_in_place(shared.factor, change)
        for at in range(0, len(a), WIDTH):
            difference = add(load(d, at), load(change, at))
            store(d, at, difference)
            store(a, at, add(load(a, at), difference))
            store(change, at, zero(a))


@numba.njit
def _add_mass(cell_nodes: np.ndarray, mass: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Seven rows at a time, which divides the 21 nodes of degree 5 and the 28 of degree 6."""
    n = cell_nodes.shape[1]
    for cell, nodes in enumerate(cell_nodes):
        for i in range(0, n - 6, 7):
            a0 = a1 = a2 = a3 = a4 = a5 = a6 = zero(x)
            for j in range(n):
                p, v = (cell * n + j) * n + i, load(x, nodes[j])
                a0 = fma(repeat_one(mass, p), v, a0)
                a1 = fma(repeat_one(mass, p + 1), v, a1)
                a2 = fma(repeat_one(mass, p + 2), v, a2)
                a3 = fma(repeat_one(mass, p + 3), v, a3)
                a4 = fma(repeat_one(mass, p + 4), v, a4)
                a5 = fma(repeat_one(mass, p + 5), v, a5)
                a6 = fma(repeat_one(mass, p + 6), v, a6)
            for row, total in enumerate((a0, a1, a2, a3, a4, a5, a6)):
                store(out, nodes[i + row], add(load(out, nodes[i + row]), total))
        for i in range(n - n % 7, n):
            total = load(out, nodes[i])
            for j in range(n):
                total = fma(repeat_one(mass, (cell * n + i) * n + j), load(x, nodes[j]), total)
            store(out, nodes[i], total)


@numba.njit
def _probe(
    cell_nodes: np.ndarray, cells: np.ndarray, weights: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    n = cell_nodes.shape[1]
    for probe, cell in enumerate(cells):
        a = b = c = zero(x)
        for j in range(0, n - 2, 3):
            p, k = n * probe + j, np.uint32(j)
            a = fma(repeat_one(weights, p), load(x, cell_nodes[cell, k]), a)
            b = fma(repeat_one(weights, p + 1), load(x, cell_nodes[cell, k + 1]), b)
            c = fma(repeat_one(weights, p + 2), load(x, cell_nodes[cell, k + 2]), c)
        for j in range(n - n % 3, n):
            a = fma(repeat_one(weights, n * probe + j), load(x, cell_nodes[cell, j]), a)
        store(out, WIDTH * probe, add(a, add(b, c)))
