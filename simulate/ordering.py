"""A numbering of the nodes that keeps the factor sparse."""

import numpy as np
import scipy.sparse
from sksparse import cholmod


def renumbered(cell_nodes: np.ndarray, degree: int) -> np.ndarray:
    """A Lagrange space's (cell, node) table, with the nodes numbered in order of elimination.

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
    number = np.empty(len(key), np.int64)
    number[np.argsort(key, kind="stable")] = np.arange(len(key))
    return number[cell_nodes]
