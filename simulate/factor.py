"""A multifrontal block LDLᵀ factorisation, laid out for many solves with a few right-hand sides.

A general sparse solver spends most of such a solve on its bookkeeping. Here each front (k pivot
nodes, followed by the nodes that they touch) keeps one dense panel of 2×2 blocks,

    [ F₁₁⁻¹ ; −F₂₁F₁₁⁻¹ ],

so that both sweeps of a solve are plain products, on one register for each node.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
import scipy.sparse
from sksparse import cholmod

from shearsim.base import AccuracyError
from shearsim.simulate.compiled import kernel
from shearsim.simulate.lanes import WIDTH, add, fma, load, prefetch, repeat_pair, store, swap, zero

# Wider fronts are split, which leaves the heavy work to BLAS.
MAX_PIVOTS = 24
# How many numbers ahead of a sweep the panels are fetched. It pays once they outgrow the cache.
_AHEAD = 1024


class Factor(NamedTuple):
    """Front f has the nodes `nodes[starts[f]:starts[f + 1]]`, and `pivots[f]` of them are its own.

    The panels follow one another in `panels`, row by row, each block as (xx, zz, xz, zx).
    """

    starts: np.ndarray
    nodes: np.ndarray
    pivots: np.ndarray
    panels: np.ndarray


def elimination_order(cell_nodes: np.ndarray, degree: int) -> np.ndarray:
    """Nodes in an order that keeps the factor sparse, from a Lagrange space's (cell, node) table.

    SuiteSparse's AMD orders the vertices and edges, which are far fewer than the nodes. The inside
    of a cell goes just before the first of them that it touches.
    """
    edges = cell_nodes[:, 3 : 3 * degree].reshape(len(cell_nodes), 3, degree - 1)
    _, parts = np.unique(np.hstack([cell_nodes[:, :3], edges.min(axis=2)]), return_inverse=True)
    incidence = scipy.sparse.csr_matrix(
        (np.ones(parts.size), parts.ravel(), np.arange(0, parts.size + 1, 6))
    )
    graph = (incidence.T @ incidence).tocsc()
    rank = np.argsort(cholmod.analyze(graph, mode="simplicial", ordering_method="amd").P())[parts]
    key = np.empty(cell_nodes.max() + 1)
    key[cell_nodes[:, :3]] = rank[:, :3]
    key[edges] = rank[:, 3:, None]
    before = np.linspace(0.1, 0.9, len(rank))
    key[cell_nodes[:, 3 * degree :]] = (rank.min(axis=1) - before)[:, None]
    return np.argsort(key, kind="stable")


def factorise(matrix: scipy.sparse.bsr_matrix, order: np.ndarray, dtype: type) -> Factor:
    """Factorise a symmetric positive definite matrix of 2×2 blocks, in double precision.

    The panels are then rounded to `dtype`, the precision of the solves.
    """
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    pattern = matrix.indptr.astype(np.int64), rank[matrix.indices], order
    starts, ranks, pivots, children, siblings = _find_fronts(*pattern)
    panels = np.empty(4 * np.sum(np.diff(starts) * pivots), dtype)
    if not _eliminate(*pattern, matrix.data, starts, ranks, pivots, children, siblings, panels):
        raise AccuracyError("the system is too ill-conditioned to solve; lower poisson_ratio")
    return Factor(starts, (WIDTH * order[ranks]).astype(np.uint32), pivots, panels)


@kernel
def _find_fronts(
    indptr: np.ndarray, columns: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Group the nodes, by rank, into fronts. A front is the child of the first node it leaves."""
    n = len(order)
    starts, pivots = np.zeros(n + 1, np.int64), np.zeros(n, np.int64)
    children, siblings, seen = np.full(n, -1), np.full(n, -1), np.full(n, -1)
    ranks, found = np.empty(8 * n, np.int64), np.empty(n, np.int64)
    front = first = 0
    while first < n:
        size = k = 0
        while k < MAX_PIVOTS and (k == 0 or (k < size and found[k] == first + k)):
            node, grown = first + k, size
            reach, child = columns[indptr[order[node]] : indptr[order[node] + 1]], children[node]
            while True:
                for other in reach:
                    if other >= node and seen[other] != front:
                        seen[other], found[grown] = front, other
                        grown += 1
                if child < 0:
                    break
                reach, child = ranks[starts[child] : starts[child + 1]], siblings[child]
            if k == 0:
                size = grown
                found[:size].sort()
            elif grown > size:
                break
            k += 1
        if starts[front] + size > len(ranks):
            ranks = np.concatenate((ranks, ranks))
        starts[front + 1], pivots[front] = starts[front] + size, k
        ranks[starts[front] : starts[front + 1]] = found[:size]
        if k < size:
            siblings[front], children[found[k]] = children[found[k]], front
        front, first = front + 1, first + k
    return starts[: front + 1], ranks[: starts[front]], pivots[:front], children, siblings


@kernel
def _eliminate(
    indptr: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    blocks: np.ndarray,
    starts: np.ndarray,
    ranks: np.ndarray,
    pivots: np.ndarray,
    children: np.ndarray,
    siblings: np.ndarray,
    panels: np.ndarray,
) -> bool:
    """Fill `panels`; false if a pivot is not positive. Only upper triangles are kept up."""
    nothing = np.empty((0, 0))
    updates = [nothing for _ in pivots]
    place = np.empty(len(order), np.int64)
    at = 0
    for front, k in enumerate(pivots):
        members = ranks[starts[front] : starts[front + 1]]
        for i, node in enumerate(members):
            place[node] = i
        rows = np.zeros((2 * k, 2 * len(members)))
        for i, node in enumerate(members[:k]):
            for entry in range(indptr[order[node]], indptr[order[node] + 1]):
                if columns[entry] >= node:
                    j = place[columns[entry]]
                    for a in range(4):
                        rows[2 * i + a // 2, 2 * j + a % 2] = blocks[entry, a // 2, a % 2]
        offspring = []
        for node in members[:k]:
            child = children[node]
            while child >= 0:
                spots = place[ranks[starts[child] + pivots[child] : starts[child + 1]]]
                offspring.append((updates[child], spots))
                _extend_add(rows, updates[child], spots, 0)
                updates[child], child = nothing, siblings[child]
        coupling = rows[:, 2 * k :].copy()
        if not _sweep(rows):
            return False
        if k < len(members):
            updates[front] = coupling.T @ np.ascontiguousarray(rows[:, 2 * k :])
            for update, spots in offspring:
                _extend_add(updates[front], update, spots, k)
        for i in range(len(members)):
            for j in range(k):
                for a, b in ((0, 0), (1, 1), (0, 1), (1, 0)):
                    value = rows[2 * j + b, 2 * i + a]
                    # Subnormal numbers slow some CPUs a hundredfold.
                    panels[at] = value if abs(value) > 1e-24 else 0.0
                    at += 1
    return True


@numba.njit
def _extend_add(target: np.ndarray, update: np.ndarray, spots: np.ndarray, skip: int) -> None:
    """Add the rows of a child's update that fall in `target`, which begins at node `skip`."""
    for a in range(len(spots)):
        i = 2 * (spots[a] - skip)
        if 0 <= i < len(target):
            upper, lower, new_upper, new_lower = target[i], target[i + 1], update[2 * a], update[2 * a + 1]
            for b in range(a, len(spots)):
                j, c = np.uint32(2 * (spots[b] - skip)), np.uint32(2 * b)
                upper[j] += new_upper[c]
                upper[j + 1] += new_upper[c + 1]
                lower[j] += new_lower[c]
                lower[j + 1] += new_lower[c + 1]


@numba.njit(fastmath={"contract"}, error_model="numpy")
def _sweep(rows: np.ndarray) -> bool:
    """Turn [F₁₁, F₁₂] into [F₁₁⁻¹, −F₁₁⁻¹F₁₂] in place, by Gauss-Jordan elimination."""
    height, width = rows.shape
    for i in range(height):
        for j in range(i):
            rows[i, j] = rows[j, i]
        for j in range(height, width):
            rows[i, j] = -rows[i, j]
    scaled = np.empty(width)
    for p in range(height):
        pivot = rows[p, p]
        if not pivot > 0:
            return False
        rows[p, p] = 1.0
        for j in range(width):
            scaled[j] = rows[p, j] * (1 / pivot)
        for i in range(height):
            row = rows[i]
            weight, row[p] = row[p], 0.0
            for j in range(width):
                row[j] -= weight * scaled[j]
        for j in range(width):
            rows[p, j] = scaled[j]
    return True


@kernel
def solve_in_place(factor: Factor, x: np.ndarray) -> None:
    """Overwrite the right-hand sides `x`, flat (node, push, 2), with the solutions."""
    starts, nodes, pivots, panels = factor
    own = np.empty(WIDTH * (MAX_PIVOTS + 3), x.dtype)
    at = 0
    for front, k in enumerate(pivots):
        members = nodes[starts[front] : starts[front + 1]]
        _forward(members, k, panels, at, x, own)
        at += 4 * k * len(members)
    for front in range(len(pivots) - 1, -1, -1):
        members, k = nodes[starts[front] : starts[front + 1]], pivots[front]
        at -= 4 * k * len(members)
        _backward(members, k, panels, at, x, own)


# Both sweeps work on several sums at once, as one alone would wait on the adder's latency.


@numba.njit(inline="always")
def _forward(
    members: np.ndarray, k: int, panels: np.ndarray, at: int, x: np.ndarray, own: np.ndarray
) -> None:
    """x₂ −= F₂₁F₁₁⁻¹·x₁."""
    for j in range(k):
        store(own, WIDTH * j, load(x, members[j]))
    row, i = 4 * k, k
    while i + 4 <= len(members):
        a0, a1 = load(x, members[i]), load(x, members[i + 1])
        a2, a3 = load(x, members[i + 2]), load(x, members[i + 3])
        b0 = b1 = b2 = b3 = zero(x)
        for j in range(k):
            p, v = at + row * i + 4 * j, load(own, WIDTH * j)
            w = swap(v)
            prefetch(panels, at + row * i + 16 * j + _AHEAD)
            a0, b0 = _block(panels, p, v, w, a0, b0)
            a1, b1 = _block(panels, p + row, v, w, a1, b1)
            a2, b2 = _block(panels, p + 2 * row, v, w, a2, b2)
            a3, b3 = _block(panels, p + 3 * row, v, w, a3, b3)
        store(x, members[i], add(a0, b0))
        store(x, members[i + 1], add(a1, b1))
        store(x, members[i + 2], add(a2, b2))
        store(x, members[i + 3], add(a3, b3))
        i += 4
    for last in range(i, len(members)):
        a0, b0 = load(x, members[last]), zero(x)
        for j in range(k):
            v = load(own, WIDTH * j)
            a0, b0 = _block(panels, at + row * last + 4 * j, v, swap(v), a0, b0)
        store(x, members[last], add(a0, b0))


@numba.njit(inline="always")
def _backward(
    members: np.ndarray, k: int, panels: np.ndarray, at: int, x: np.ndarray, own: np.ndarray
) -> None:
    """x₁ = F₁₁⁻¹·x₁ − (F₂₁F₁₁⁻¹)ᵀ·x₂. Swapping the sum, not the input, transposes a block."""
    j, ahead = 0, at - _AHEAD
    while j + 4 <= k:
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero(x)
        for i, node in enumerate(members):
            p, v = at + 4 * (k * i + j), load(x, node)
            ahead -= 16
            prefetch(panels, ahead)
            a0, b0 = _block(panels, p, v, v, a0, b0)
            a1, b1 = _block(panels, p + 4, v, v, a1, b1)
            a2, b2 = _block(panels, p + 8, v, v, a2, b2)
            a3, b3 = _block(panels, p + 12, v, v, a3, b3)
        store(own, WIDTH * j, add(a0, swap(b0)))
        store(own, WIDTH * (j + 1), add(a1, swap(b1)))
        store(own, WIDTH * (j + 2), add(a2, swap(b2)))
        store(own, WIDTH * (j + 3), add(a3, swap(b3)))
        j += 4
    for last in range(j, k):
        a0 = b0 = zero(x)
        for i, node in enumerate(members):
            v = load(x, node)
            a0, b0 = _block(panels, at + 4 * (k * i + last), v, v, a0, b0)
        store(own, WIDTH * last, add(a0, swap(b0)))
    for j in range(k):
        store(x, members[j], load(own, WIDTH * j))


@numba.njit(forceinline=True)
def _block(panels: np.ndarray, at: int, v: Any, w: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Add a block's diagonal times v to a, and its other two entries times w to b."""
    return fma(repeat_pair(panels, at), v, a), fma(repeat_pair(panels, at + 2), w, b)
