"""Where one solve is enough.

Within these ranges the sizing rule has been compared with refined runs, on cases that it was not
fitted to (docs/validation.md). Outside them, every result is checked by a finer solve.
"""

from shearsim.meshes.domain import DISTANT_MM
from shearsim.meshes.phantom import Phantom
from shearsim.meshes.tissue import ACOUSTIC
from shearsim.simulate.experiment import Experiment

RANGES = {
    "background_kpa": (10, 40),
    "inclusion_kpa": (8, 110),
    "diameter_mm": (0, 12),
    "accuracy": (0.005, 0.02),
    "poisson_ratio": (0.49, 0.499),
    "density_kg_m3": (1000, 1100),
    "pushes": (3, 8),
    "spacing_mm": (2.5, 4.5),
    "sigma_x_mm": (0.4, 0.6),
    "sigma_z_mm": (6, 10),
    "duration_ms": (0.3, 0.6),
    "record_ms": (6.5, 10),
    "frame_rate_khz": (5, 12),
    "offset_mm": (3, 5),
    "region_width_mm": (5, 8),
    "region_height_mm": (16, 25),
    "lateral_pixels": (8, 1000),
    "axial_pixels": (32, 1000),
    "focus_off_centre_mm": (-2, 2),
    "push_to_wall_mm": (5, 1000),
    "window_to_wall_mm": (8, 1000),
}
# With distant walls, these widen them. Anywhere else, such keys must be at their defaults.
UNEVEN_RANGES = {
    "background_kpa": (7, 50),
    "inclusion_kpa": (3, 200),
    "diameter_mm": (0, 14),
    "inclusion_pa_s": (0, 5),
    "background_pa_s": (0, 3),
    "inclusion_variation": (0, 0.2),
    "background_variation": (0, 0.15),
    "variation_mm": (4, 8),
    "aspect": (0.5, 1),
    "roughness": (0, 0.2),
    "spicules": (0, 8),
    "spicule_length": (0, 0.8),
    "attenuation_db_cm": (0, 2.5),
    "delay_ms": (0, 0.5),
    "lost_ms": (0, 1),
}
# How far past the window a lesion may then reach, as it does when the pushes are shifted.
_OVERHANG_MM = 0.3
_FURTHER_KEYS = {"attenuation_db_cm_mhz", "frequency_mhz", "angle_deg", "seed", *UNEVEN_RANGES}


def is_calibrated(phantom: Phantom, experiment: Experiment) -> bool:
    if experiment.steady_hz:
        return False
    push, tracking, window = experiment.push, experiment.tracking, experiment.window
    domain, outer = experiment.domain, experiment.domain.outer
    parts = phantom, domain, experiment.material, push, tracking
    # A dump holds a key that is off by default only when it is in use.
    used = {
        key
        for part in parts
        for key in part.model_dump()
        if type(part).model_fields[key].exclude_if
        and not (part is phantom and key.endswith(ACOUSTIC))
    }
    distant = domain.margin_mm >= DISTANT_MM
    values = {key: value for part in parts for key, value in part} | {
        "accuracy": experiment.solver.accuracy,
        "pushes": push.count,
        "record_ms": tracking.record_ms,
        "attenuation_db_cm": push.attenuation_db_cm_mhz * push.frequency_mhz,
        "region_width_mm": tracking.lateral_pixels * tracking.lateral_step_mm,
        "region_height_mm": window.bottom - window.top,
        "focus_off_centre_mm": push.z_mm - (window.top + window.bottom) / 2,
        "push_to_wall_mm": min(outer.clearances(push.box)),
        "window_to_wall_mm": min(outer.clearances(window)),
    }
    ranges = RANGES | UNEVEN_RANGES if distant else RANGES
    return (
        used <= (_FURTHER_KEYS if distant else set())
        and all(low - 1e-9 <= values[name] <= high + 1e-9 for name, (low, high) in ranges.items())
        and (
            phantom.diameter_mm == 0
            or min(window.clearances(phantom.box)) > -1e-9 - distant * _OVERHANG_MM
        )
        and set(domain.walls) == {"absorbing"}
        and push.waveform == (1, 1)
        and tracking.components == "axial"
    )
