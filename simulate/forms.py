"""The weak form of plane-strain elastodynamics, M·ü + C·u̇ + K·u = g(t)·f, in UFL.

Every value that varies is a Constant or a Coefficient, so that each degree compiles once.
"""

import functools
from pathlib import Path
from typing import Any

import basix.ufl
import dolfinx
import ufl
from dolfinx import fem
from mpi4py import MPI
from ufl import div, dot, grad, inner, sym

from shearsim.simulate.compiled import with_form_cache

GEOMETRY = basix.ufl.element("Lagrange", "triangle", 2, shape=(2,))
PER_CELL = basix.ufl.element("DG", "triangle", 0)


class Forms:
    """The compiled forms for one degree, with the symbols to which a mesh gives values."""

    def __init__(self, degree: int) -> None:
        mesh = ufl.Mesh(GEOMETRY)
        self.scalar = basix.ufl.element("Lagrange", "triangle", degree)
        self.vector = basix.ufl.blocked_element(self.scalar, shape=(2,))
        V, S, Q = (ufl.FunctionSpace(mesh, e) for e in (self.vector, self.scalar, PER_CELL))
        u, v = ufl.TrialFunction(V), ufl.TestFunction(V)
        p, q = ufl.TrialFunction(S), ufl.TestFunction(S)
        self.mu = mu = ufl.Coefficient(Q)
        self.lam = lam = ufl.Coefficient(Q)
        self.rho = rho = ufl.Constant(mesh)
        n = ufl.FacetNormal(mesh)
        dx, ds = ufl.Measure("dx", mesh), ufl.Measure("ds", mesh)

        # K: ∫ σ(u):ε(v), with σ = 2μ·ε + λ·div(u)·I.
        stiffness = (2 * mu * inner(sym(grad(u)), sym(grad(v))) + lam * div(u) * div(v)) * dx(
            degree=2 * degree - 2
        )
        # M: ∫ ρ·u·v, which is the same for both components.
        mass = rho * p * q * dx(degree=2 * degree)
        # C: Lysmer's dashpots, traction = −ρ·cp·(u̇·n)n − ρ·cs·(u̇ − (u̇·n)n).
        rho_cp, rho_cs = ufl.sqrt(rho * (lam + 2 * mu)), ufl.sqrt(rho * mu)
        dashpots = (rho_cs * dot(u, v) + (rho_cp - rho_cs) * dot(u, n) * dot(v, n)) * ds(
            1, degree=2 * degree
        )

        def build(folder: Path) -> list[Any]:
            jit = {"cache_dir": folder, "cffi_extra_compile_args": ["-O3", "-march=native", "-g0"]}
            forms = (stiffness, mass, dashpots)
            return [fem.compile_form(MPI.COMM_SELF, form, jit_options=jit) for form in forms]

        self.stiffness, self.mass, self.dashpots = with_form_cache(
            f"forms-{dolfinx.__version__}-{degree}", build
        )


forms_of = functools.cache(Forms)
