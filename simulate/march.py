"""The terms of the Laguerre series, one solve each.

Put p = s(1+w)/(1−w) in the Laplace transform: (p²M + pC + K)⁻¹f = (1−w)²·Σ aₖwᵏ. With
A = s²M + sC + K and dₖ = aₖ − aₖ₋₁,

    a₀ = d₀ = A⁻¹f,    dₖ = dₖ₋₁ − A⁻¹(4s²M·aₖ₋₁ + 2sC·dₖ₋₁).
"""

from typing import Any, NamedTuple

import numba
import numpy as np
import scipy.sparse

from shearsim.simulate.compiled import kernel
from shearsim.simulate.factor import Factor, elimination_order, factorise, solve_in_place
from shearsim.simulate.lanes import (
    PUSHES,
    WIDTH,
    add,
    fma,
    load,
    repeat_one,
    repeat_pair,
    store,
    zero,
)
from shearsim.simulate.system import System


class Rows(NamedTuple):
    """A compressed sparse row matrix whose columns index a flat array of registers."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Operators(NamedTuple):
    """What the pushes share: the factor of A, −4s²M and −2sC."""

    factor: Factor
    mass: Rows
    dashpots: Rows


def operators(system: System, s: float, dtype: type) -> Operators:
    order = elimination_order(system.cell_nodes, system.element.degree)
    walls = system.dashpots
    return Operators(
        factorise(_shifted(system, s), order, dtype),
        _rows(system.mass, -4 * s**2 * system.mass.data, dtype),
        # On walls that follow the axes, a dashpot does not couple x with z.
        _rows(walls, -2 * s * walls.data[:, [0, 1], [0, 1]], dtype),
    )


class March:
    """The series of up to PUSHES pushes, which can be continued.

    `loads` is (push, node), along z. Of each term's (probe, PUSHES, 2) probed values, those at
    the flat indices `keep` are returned.
    """

    def __init__(
        self, shared: Operators, loads: np.ndarray, probes: scipy.sparse.csr_array, keep: np.ndarray
    ) -> None:
        self.dtype = shared.factor.panels.dtype
        self._shared, self._keep = shared, keep.astype(np.uint32)
        scale = np.abs(loads).max()
        self._probes = _rows(probes, scale * probes.data, self.dtype)
        # A floor far below rounding keeps slow subnormal numbers out of the quiet parts.
        first = np.full((loads.shape[1], PUSHES, 2), 1e-18, self.dtype)
        first[:, : len(loads), 1] += loads.T / scale
        self._term = first.ravel()
        solve_in_place(shared.factor, self._term)
        self._difference = self._term.copy()

    def advance(self, count: int) -> np.ndarray:
        """The next `count` terms: (term, kept value)."""
        out = np.empty((count, len(self._keep)), self.dtype)
        _advance(*self._shared, self._probes, self._keep, self._term, self._difference, out)
        return out


def _rows(matrix: Any, values: np.ndarray, dtype: Any) -> Rows:
    columns = (WIDTH * matrix.indices).astype(np.uint32)
    return Rows(matrix.indptr.astype(np.uint32), columns, values.astype(dtype).ravel())


def _shifted(system: System, s: float) -> scipy.sparse.bsr_matrix:
    """A = s²M + sC + K. A penalty far beyond rounding holds the nodes of fixed walls."""
    shifted, dashpots = system.stiffness.copy(), system.dashpots
    for axis in (0, 1):
        shifted.data[:, axis, axis] += s**2 * system.mass.data
    nodes = system.mass.shape[0]

    def keys(matrix: scipy.sparse.bsr_matrix) -> np.ndarray:
        return np.repeat(nodes * np.arange(nodes), np.diff(matrix.indptr)) + matrix.indices

    entries = keys(shifted)
    shifted.data[np.searchsorted(entries, keys(dashpots))] += s * dashpots.data
    shifted.data[np.searchsorted(entries, (nodes + 1) * system.fixed.astype(int))] *= 1 + 1e20 * np.eye(2)
    return shifted


@kernel
def _advance(
    factor: Factor,
    mass: Rows,
    dashpots: Rows,
    probes: Rows,
    keep: np.ndarray,
    a: np.ndarray,
    d: np.ndarray,
    out: np.ndarray,
) -> None:
    change, probed = np.empty_like(a), np.empty(WIDTH * (len(probes.starts) - 1), a.dtype)
    for term in out:
        _multiply(probes, a, probed)
        for i, index in enumerate(keep):
            term[i] = probed[index]
        _multiply(mass, a, change)
        for row in range(len(a) // WIDTH):
            for at in range(dashpots.starts[row], dashpots.starts[row + 1]):
                drag = repeat_pair(dashpots.values, 2 * at)
                total = fma(drag, load(d, dashpots.columns[at]), load(change, WIDTH * row))
                store(change, WIDTH * row, total)
        solve_in_place(factor, change)
        for at in range(0, len(a), WIDTH):
            difference = add(load(d, at), load(change, at))
            store(d, at, difference)
            store(a, at, add(load(a, at), difference))


@numba.njit
def _multiply(matrix: Rows, x: np.ndarray, out: np.ndarray) -> None:
    starts, columns, values = matrix
    for row in range(len(starts) - 1):
        at, end = np.int64(starts[row]), np.int64(starts[row + 1])
        a = b = c = zero(x)
        while at + 3 <= end:
            i, j, k = np.uint64(at), np.uint64(at + 1), np.uint64(at + 2)
            a = fma(repeat_one(values, i), load(x, columns[i]), a)
            b = fma(repeat_one(values, j), load(x, columns[j]), b)
            c = fma(repeat_one(values, k), load(x, columns[k]), c)
            at += 3
        for last in range(at, end):
            a = fma(repeat_one(values, last), load(x, columns[last]), a)
        store(out, WIDTH * row, add(a, add(b, c)))
