"""Viscosity, 3D spreading, shapes and sequences against closed forms. Errors are in per cent."""

import itertools

import numpy as np

from shearsim import Phantom
from shearsim.simulate.experiment import Experiment
from shearsim.simulate.solve import motion
from validation.cases import error, uniform
from validation.exact import unbounded
from validation.sphere import outside_sphere
from validation.studies import SMOOTH, THIN

PLANE = Experiment(domain={"margin_mm": 300}, push={"count": 1}, tracking=THIN)
ABOUT_AXIS = PLANE.replace(domain={"geometry": "axisymmetric"}, push={"x_mm": 0})
ARMS = [{"shear_kpa": 8, "rate_per_s": 6000}, {"shear_kpa": 2, "rate_per_s": 300}]
MEDIA = {
    "elastic": uniform(20),
    "Kelvin-Voigt, 1 Pa·s": uniform(20).replace(background_pa_s=1),
    "two Maxwell arms": uniform(20).replace(background_maxwell=ARMS),
}


def uniform_medium(phantom: Phantom, experiment: Experiment) -> float:
    """Of both components."""
    experiment = experiment.replace(tracking={"components": "both"})
    return error(motion(phantom, experiment)[:, 0], unbounded(experiment, phantom.tissues[0]))


def sphere(**tissues: object) -> float:
    """A push at the centre of a sphere of 8 mm, heard outside it."""
    phantom = Phantom(x_mm=0, z_mm=20, diameter_mm=8, **tissues)
    experiment = ABOUT_AXIS.replace(
        push={"sigma_x_mm": 0.7, "sigma_z_mm": 0.7, "duration_ms": 1.5, "waveform": SMOOTH}
    )
    return error(motion(phantom, experiment)[0, 0], outside_sphere(phantom, experiment, 20))


def sequence(comb_mm: tuple[float, ...], foci_mm: tuple[float, ...]) -> float:
    """Against the sum of each focus's own closed form."""
    single = PLANE.replace(push={"sigma_x_mm": 0.7, "sigma_z_mm": 3, "duration_ms": 0.2})
    together = single.replace(push={"comb_mm": comb_mm, "foci_mm": foci_mm, "interval_ms": 0.3})
    parts = (
        single.replace(
            push={"x_mm": 6.25 + across, "z_mm": 20 + down},
            tracking={"offset_mm": 4 - across, "delay_ms": -0.3 * turn},
        )
        for across, (turn, down) in itertools.product(comb_mm, enumerate(foci_mm))
    )
    return error(motion(uniform(20), together)[0, 0], sum(unbounded(one, 20)[0] for one in parts))


def attenuated() -> float:
    """A Gaussian times exp(−az) is a weaker Gaussian that lies aσ² higher."""
    short = PLANE.replace(push={"sigma_z_mm": 4})
    a = 0.5 * 5 / 10 * np.log(10) / 10
    same = {"z_mm": 20 - 16 * a, "force_n_m3": 2e5 * np.exp(-20 * a + 8 * a**2)}
    ours = motion(uniform(20), short.replace(push={"attenuation_db_cm_mhz": 0.5}))
    return error(ours[0, 0], unbounded(short.replace(push=same), 20)[0])


def transmitted(kpa: float) -> float:
    """A plane pulse's peak velocity past a flat face, against 2Z₁/(Z₁ + Z₂) of the incident one."""
    experiment = Experiment(
        domain={"width_mm": 30, "depth_mm": 400, "margin_mm": 1000},
        push={"count": 1, "x_mm": 10, "z_mm": 200, "sigma_x_mm": 1, "sigma_z_mm": 60},
        tracking={"frames": 160, "frame_rate_khz": 40, "quantity": "velocity"}
        | {"offset_mm": 5.5, "lateral_pixels": 1, "top_mm": 199.9, "axial_pixels": 1},
        material={"poisson_ratio": 0.3},
    )
    beyond = {"kpa": kpa, "points_mm": [(15, -2e3), (2e3, -2e3), (2e3, 2e3), (15, 2e3)]}
    incident, passed = (
        motion(uniform(20).replace(polygons=polygons), experiment).max()
        for polygons in ([], [beyond])
    )
    return float(100 * abs(passed / incident * (1 + np.sqrt(kpa / 20)) / 2 - 1))
