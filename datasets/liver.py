"""The liver kind of dataset: pushes at several depths, and frames for the echoes' attenuation."""

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.noise import rounded
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.scenes import Finding, Sample
from shearsim.datasets.sections import Liver
from shearsim.datasets.specs import SPECS

USE = "shearsim liver measures it"


def _section(recipe: Recipe) -> Liver:
    assert recipe.liver
    return recipe.liver


def coordinates(recipe: Recipe) -> dict[str, np.ndarray]:
    liver, scanner, tracking = _section(recipe), recipe.scanner, recipe.tracking
    window, (wide, _) = recipe.window, recipe.records[-1]
    return {
        "focus": np.array(liver.foci_mm),
        "voltage": np.array(liver.voltages),
        "frame": np.round(np.append(-1 / tracking.frame_rate_khz, tracking.time_ms), 10),
        "gate": scanner.rows_mm(window.top - recipe.push.z_mm, window.bottom - recipe.push.z_mm),
        "lateral": tracking.lateral_mm,
        "depth": scanner.rows_mm(wide.top, wide.bottom),
        "beam": scanner.elements_mm(wide.middle),
    }


def field_shapes(recipe: Recipe) -> dict[str, tuple[int, ...]]:
    axes, names = (
        coordinates(recipe),
        ("tracking_rf", "focal_displacement", "echo_rf", "reference_rf"),
    )
    return {name: tuple(len(axes[dim]) for dim in SPECS[name].dims[1:]) for name in names}


def make(sample: Sample) -> dict[str, np.ndarray]:
    """In uniform tissue with no walls, a deeper push gives the same wave, but for its strength."""
    from shearsim.datasets.speckle import Speckle
    from shearsim.imaging.iq import echo_us, modulate
    from shearsim.simulate.riding import displacements
    from shearsim.simulate.solve import converge

    recipe, (phantom, experiment) = sample.recipe, sample.scene
    liver, scanner, axes = _section(recipe), recipe.scanner, coordinates(recipe)
    push = experiment.push.replace(attenuation_db_cm_mhz=phantom.background_db_cm_mhz)
    ((movie,),), solution = converge(phantom, experiment.model_copy(update={"push": push}))
    gains = (axes["voltage"] / axes["voltage"][0]) ** 2 * push.transmitted(axes["focus"])
    gains = (gains / push.transmitted(np.array(push.z_mm))).astype(np.float32)
    reference = phantom.replace(
        background_db_cm_mhz=liver.reference_db_cm_mhz, background_echo_db=0
    )
    *gates, (wide, _), _ = recipe.records

    def rf(speckle: Speckle, motion: np.ndarray | None, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        iq = speckle.images(speckle.record(motion, x), x, z)
        return modulate(iq, echo_us(z, scanner.sound_m_s), scanner.frequency_mhz)

    tracked = []
    for number, (gate, _) in enumerate(gates):
        speckle, focus_mm = Speckle(sample, phantom, gate, number), axes["focus"][number]
        x, z, _ = speckle.scatterers
        (motion,) = displacements(solution, x, z - focus_mm + push.z_mm, axes["frame"])
        motion *= gains[number]
        speckle.require_trackable(motion, experiment.tracked_x_mm[0], from_rest=True)
        tracked.append(rf(speckle, motion, experiment.tracked_x_mm[0], focus_mm + axes["gate"]))
    traces = np.pad(movie.mean(axis=1), [(1, 0), (0, 0)])
    fields = {"tracking_rf": np.stack(tracked), "focal_displacement": gains[:, None, None] * traces}
    fields = {name: rounded(values, recipe.solver.accuracy) for name, values in fields.items()}
    for number, (name, tissue) in enumerate(
        {"echo_rf": phantom, "reference_rf": reference}.items()
    ):
        speckle = Speckle(sample, tissue, wide, len(gates) + number)
        # Attenuation leaves the deepest rows far weaker than the rest, so these are not rounded.
        fields[name] = rf(speckle, None, axes["beam"], axes["depth"])[0]
    return fields


def check(sample: Sample, fields: dict[str, np.ndarray], axes: dict[str, np.ndarray]) -> Finding:
    from shearsim.datasets import physics
    from shearsim.datasets.exams import exam_of

    try:
        found, kept = exam_of(sample.recipe, fields | axes).traces()
    except InputError as error:
        return Finding(str(error))
    return Finding(physics.tracking_fault(fields["focal_displacement"][:, kept], found))


def describe(recipe: Recipe) -> tuple[str, str]:
    liver = _section(recipe)
    return "Simulated liver exams", (
        f"Each percent of fat is assumed to add {liver.db_cm_mhz_per_percent:g} dB/cm/MHz of "
        f"attenuation and {liver.pa_s_per_percent:g} Pa s of viscosity. This link is not fitted to "
        "patients, so a score on these exams is not a clinical one."
    )
