"""The solver against closed forms, another code and the laws of physics. Errors are in per cent."""

import dataclasses
from pathlib import Path

import numpy as np

from shearsim import Phantom
from shearsim.datasets.ranges import PARAMETERS
from shearsim.imaging.time_of_flight import TimeOfFlight
from shearsim.meshes.domain import SIDES
from shearsim.meshes.sizes import Sizes, Zone
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.frames import Discretisation
from shearsim.simulate.loads import push_load
from shearsim.simulate.probes import probes_at
from shearsim.simulate.resolution import Resolution, derive
from shearsim.simulate.solve import motion
from validation.cases import error, uniform
from validation.exact import unbounded

PAPER = Experiment()
INCLUSION = Phantom(x_mm=19, z_mm=18, diameter_mm=8, inclusion_kpa=85, background_kpa=22)
THIN = {"axial_pixels": 42, "axial_step_mm": 0.5}
SMOOTH = tuple(np.sin(np.linspace(0, np.pi, 41)) ** 4)
RICKER_HZ, RICKER_DELAY_MS = 18.0, 80.0
# The shear wavenumber at 120 Hz, in rad/mm.
RICKER_MOST_K = 3.4e-4


def closed_form(young_kpa: float, nu: float = 0.499) -> tuple[np.ndarray, np.ndarray]:
    """Our (time, axial, lateral) u_z with distant walls, and the exact one."""
    experiment = PAPER.replace(
        domain={"margin_mm": 300}, material={"poisson_ratio": nu}, tracking=THIN
    )
    return motion(uniform(young_kpa), experiment)[0, 0], unbounded(experiment, young_kpa)[0]


def wall_effect(young_kpa: float) -> np.ndarray:
    """(2, push): how far the paper's walls move displacement and velocity from the exact ones."""
    experiment = PAPER.replace(tracking=THIN)
    walled, exact = (
        motion(uniform(young_kpa), experiment)[0],
        unbounded(experiment, young_kpa)[0],
    )
    return np.array([[error(*np.diff([u, exact], n, axis=1)) for u in walled] for n in (0, 1)])


def against_ngsolve(folder: Path | None = None) -> list[tuple[Phantom, np.ndarray, np.ndarray]]:
    """Each phantom, our default movie and NGSolve's. Without a folder, every eighth row."""
    thinned = np.load(Path(__file__).with_name("ngsolve.npz"))
    whole = folder and np.load(folder / "ngsolve/displacement.npz")
    theirs = whole[whole.files[0]] if whole else thinned["displacement"].astype(float)
    rows = slice(None) if whole else slice(3, None, 8)
    phantoms = [Phantom(**dict(zip(PARAMETERS, row, strict=True))) for row in thinned["phantoms"]]
    return [(p, motion(p, PAPER)[0][:, :, rows], u) for p, u in zip(phantoms, theirs, strict=True)]


def _pulse(nu: float) -> Experiment:
    """A smooth round push in the middle, tracked for too short a time to hear the walls."""
    return Experiment(
        domain={"width_mm": 24, "depth_mm": 24, "margin_mm": 0 if nu < 0.4 else 2000},
        material={"poisson_ratio": nu},
        push={"count": 1, "x_mm": 12, "z_mm": 12, "sigma_x_mm": 0.8, "sigma_z_mm": 0.8}
        | {"duration_ms": 1.5, "waveform": SMOOTH},
        tracking={"frames": 13, "frame_rate_khz": 4, "offset_mm": 0, "lateral_step_mm": 0.53}
        | {"top_mm": 7, "axial_pixels": 20, "axial_step_mm": 0.49, "components": "both"},
        solver={"accuracy": 1e-4},
    )


def _solve_with(nu: float, degree: int, size_mm: float, terms: int) -> np.ndarray:
    experiment = _pulse(nu)
    sizes = Sizes((Zone(experiment.domain.box.grown(-4, -4), size_mm, size_mm / 5),))
    resolution = Resolution(sizes, degree, 6.0, terms, np.inf, np.float64)
    return Discretisation(uniform(12), experiment, resolution).tracked()[:, 0]


def mesh_convergence(degree: int, sizes_mm: list[float], nu: float = 0.3) -> list[float]:
    """Errors against the closed form. They should fall as size^(degree + 1)."""
    exact = unbounded(_pulse(nu), 12)
    return [error(_solve_with(nu, degree, size, 90), exact) for size in sizes_mm]


def rate(sizes_mm: list[float], errors: list[float]) -> float:
    return float(np.polyfit(np.log(sizes_mm), np.log(errors), 1)[0])


def series_convergence(lengths: list[int]) -> list[float]:
    """Errors against the closed form. With a smooth push they should fall exponentially."""
    exact = unbounded(_pulse(0.3), 12)
    return [error(_solve_with(0.3, 7, 1.4, terms), exact) for terms in lengths]


def reciprocity() -> float:
    """A push and a probe on either side of an inclusion change places. The two meshes differ."""

    def trace(source: tuple[float, float], probe: tuple[float, float]) -> np.ndarray:
        experiment = PAPER.replace(
            push={"count": 1, "x_mm": source[0], "z_mm": source[1]}
            | {"sigma_x_mm": 0.05, "sigma_z_mm": 0.05, "duration_ms": 2, "waveform": SMOOTH},
            tracking={"offset_mm": probe[0] - source[0] - 0.35, "lateral_pixels": 1}
            | {"top_mm": probe[1] - 0.0625, "axial_pixels": 1},
            solver={"accuracy": 0.002},
        )
        return motion(INCLUSION, experiment)

    a, b = (12.0, 16.0), (25.0, 23.0)
    return error(trace(a, b), trace(b, a))


def mirror_symmetry() -> float:
    """u_z is even and u_x odd when the phantom, the pushes and the probes are all mirrored."""
    experiment = PAPER.replace(tracking={"components": "both"}, solver={"accuracy": 0.003})
    mirrored = experiment.replace(
        push={"x_mm": 38 - 6.25, "spacing_mm": -3.5}, tracking={"offset_mm": -11}
    )
    axial, lateral = motion(INCLUSION.replace(x_mm=38 - 17), mirrored)[..., ::-1]
    return error(np.array([axial, -lateral]), motion(INCLUSION.replace(x_mm=17), experiment))


def energy(wall: str, record_ms: float = 12) -> tuple[np.ndarray, np.ndarray]:
    """Times in ms, and the kinetic plus strain energy then over the work that the push did."""
    rate_khz, pushing = 50, 1.5
    experiment = Experiment(
        domain={"width_mm": 16, "depth_mm": 18} | dict.fromkeys(SIDES, wall),
        push={"count": 1, "x_mm": 4, "z_mm": 9, "sigma_x_mm": 0.8, "sigma_z_mm": 3}
        | {"duration_ms": pushing, "waveform": SMOOTH},
        tracking={"frames": int(record_ms * rate_khz), "frame_rate_khz": rate_khz}
        | {"top_mm": 4, "axial_pixels": 80},
    )
    phantom = Phantom(x_mm=10, z_mm=8, diameter_mm=5, inclusion_kpa=60, background_kpa=20)
    resolution = derive(phantom, experiment)
    resolution = dataclasses.replace(resolution, terms=4 * resolution.terms, dtype=np.float64)
    solved = Discretisation(phantom, experiment, resolution)
    system, time_ms = solved.system, experiment.tracking.time_ms
    # The probes are each cell's own nodes.
    cells, nodes = system.cell_nodes.shape
    probes = probes_at(
        system, np.arange(cells).repeat(nodes), np.tile(system.element.points, (cells, 1))
    )
    u = solved.movie(np.array([4.0]), probes, np.ix_(range(cells * nodes), [0], [0, 1]))
    u = u.reshape(-1, cells, nodes, 2)
    u, v = u[2:-2], (8 * (u[3:-1] - u[1:-3]) - (u[4:] - u[:-4])) * rate_khz / 12
    time_ms = time_ms[2:-2]
    force = np.interp(time_ms, np.linspace(0, pushing, len(SMOOTH)), SMOOTH, right=0)
    load = push_load(system, experiment, resolution, 4.0)[0] / np.bincount(
        system.cell_nodes.ravel()
    )
    work = np.einsum("t,tcn,cn", force, v[..., 1], load[system.cell_nodes]) / rate_khz
    u = u.reshape(-1, cells, 2 * nodes).transpose(1, 2, 0)
    kinetic = np.einsum("tcna,tcna->t", v, system.mass() @ v)
    strain = np.einsum("cnt,cnt->t", u, system.stiffness() @ u)
    return time_ms, (kinetic + strain) / 2 / work


def head_on_reflection() -> float:
    """An echo's peak velocity over the incident one, for a plane shear pulse at a wall."""

    def velocity(margin_mm: float) -> np.ndarray:
        # The other three walls are too far to be heard; only the right one moves.
        experiment = Experiment(
            domain={"width_mm": 412 + margin_mm, "depth_mm": 800},
            push={"count": 1, "x_mm": 400, "z_mm": 400, "sigma_x_mm": 0.8, "sigma_z_mm": 20},
            tracking={"offset_mm": 7, "lateral_pixels": 4, "top_mm": 398, "axial_pixels": 32},
            solver={"accuracy": 0.003},
        )
        return np.diff(motion(uniform(22), experiment), axis=2)

    walled, open_ended = velocity(0), velocity(400)
    return float(100 * np.abs(walled - open_ended).max() / np.abs(open_ended).max())


def line_force() -> tuple[Experiment, np.ndarray, float]:
    """SPECFEM2D's test in its own units: the set-up, our (2, time) u_z and u_x, and E in kPa."""
    rho, vp, vs, sigma_mm = 2000.0, 3297.849, 2222.536, 200.0
    nu = (vp**2 - 2 * vs**2) / (2 * (vp**2 - vs**2))
    young_kpa = 2 * (1 + nu) * rho * vs**2 / 1000
    squared = (np.pi * RICKER_HZ * np.linspace(-1, 1, 401) * RICKER_DELAY_MS / 1000) ** 2
    experiment = Experiment(
        domain={"width_mm": 6e5, "depth_mm": 6e5, "margin_mm": 1e6},
        material={"poisson_ratio": nu, "density_kg_m3": rho},
        push={"count": 1, "x_mm": 5e4, "z_mm": 5e4, "sigma_x_mm": sigma_mm, "sigma_z_mm": sigma_mm}
        | {"force_n_m3": 1 / (2 * np.pi * (sigma_mm / 1000) ** 2)}
        | {
            "duration_ms": 2 * RICKER_DELAY_MS,
            "waveform": tuple((1 - 2 * squared) * np.exp(-squared)),
        },
        tracking={"frames": 341, "frame_rate_khz": 0.5, "components": "both"}
        | {"offset_mm": 5e5 - 1, "lateral_pixels": 1, "lateral_step_mm": 2}
        | {"top_mm": 5.5e5 - 1, "axial_pixels": 1, "axial_step_mm": 2},
    )
    return experiment, motion(uniform(young_kpa), experiment)[:, 0, :, 0, 0], young_kpa


def time_of_flight(young_kpa: float) -> tuple[float, float, float]:
    """The worst error of cross-correlation, of its map, and of time to peak at the focal depth."""
    movies = motion(uniform(young_kpa), PAPER)[0]
    axes = PAPER.tracking.time_ms, PAPER.tracking.lateral_mm
    estimates = (
        TimeOfFlight().speed(movies, *axes),
        TimeOfFlight().speed_map(movies, *axes),
        TimeOfFlight(method="time_to_peak").speed(movies[:, :, 83:85], *axes),
    )
    true = np.sqrt(young_kpa / (2 * 1.499))
    a, b, c = (float(100 * np.abs(speeds / true - 1).max()) for speeds in estimates)
    return a, b, c
