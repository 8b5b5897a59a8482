"""The weak form of plane-strain elastodynamics, M·ü + C·u̇ + K·u = g(t)·f, in UFL.

The material is a Constant, which each cell gives its own value, so each degree compiles once.
"""

import functools
from pathlib import Path
from typing import Any

import basix.ufl
import dolfinx
import ffcx
import ufl
from dolfinx import fem
from mpi4py import MPI
from ufl import div, dot, grad, inner, sym

from shearsim.simulate.compiled import with_form_cache

GEOMETRY = basix.ufl.element("Lagrange", "triangle", 2, shape=(2,))
# Letting the compiler reorder sums makes the stiffness kernel a third faster.
_FLAGS = (
    "-O3 -g0 -march=native -funroll-loops -fassociative-math -fno-signed-zeros -fno-trapping-math"
)


class Forms:
    """The compiled forms for one degree. Their constant is (μ, λ, ρ)."""

    def __init__(self, degree: int) -> None:
        mesh = ufl.Mesh(GEOMETRY)
        self.scalar = basix.ufl.element("Lagrange", "triangle", degree)
        self.vector = basix.ufl.blocked_element(self.scalar, shape=(2,))
        V, S = ufl.FunctionSpace(mesh, self.vector), ufl.FunctionSpace(mesh, self.scalar)
        u, v = ufl.TrialFunction(V), ufl.TestFunction(V)
        p, q = ufl.TrialFunction(S), ufl.TestFunction(S)
        self.material = ufl.Constant(mesh, shape=(3,))
        mu, lam, rho = self.material
        n = ufl.FacetNormal(mesh)
        dx = ufl.Measure("dx", mesh, metadata={"quadrature_degree": 2 * degree - 2})

        # K: ∫ σ(u):ε(v), with σ = 2μ·ε + λ·div(u)·I.
        stiffness = (2 * mu * inner(sym(grad(u)), sym(grad(v))) + lam * div(u) * div(v)) * dx
        # M: ∫ ρ·u·v, which is the same for both components.
        mass = rho * p * q * dx(degree=2 * degree)
        # C: Lysmer's dashpots, traction = −ρ·cp·(u̇·n)n − ρ·cs·(u̇ − (u̇·n)n).
        rho_cp, rho_cs = ufl.sqrt(rho * (lam + 2 * mu)), ufl.sqrt(rho * mu)
        traction = rho_cp * dot(u, n) * n + rho_cs * (u - dot(u, n) * n)
        dashpots = dot(traction, v) * ufl.ds(mesh, degree=2 * degree)

        def build(folder: Path) -> list[Any]:
            jit = {"cache_dir": folder, "cffi_extra_compile_args": _FLAGS.split()}
            forms = (stiffness, mass, dashpots)
            return [fem.compile_form(MPI.COMM_SELF, form, jit_options=jit) for form in forms]

        versions = "-".join(library.__version__ for library in (dolfinx, ffcx, basix, ufl))
        self.stiffness, self.mass, self.dashpots = with_form_cache(
            f"forms-{versions}-{degree}", build
        )


forms_of = functools.cache(Forms)
