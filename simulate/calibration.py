"""Where one solve is enough.

Within these ranges the sizing rule has been compared with refined runs, on cases that it was not
fitted to (docs/validation.md). Outside them, every result is checked by a finer solve.
"""

from shearsim.meshes.phantom import Phantom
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


def is_calibrated(phantom: Phantom, experiment: Experiment) -> bool:
    push, tracking, window = experiment.push, experiment.tracking, experiment.window
    outer = experiment.domain.outer
    values = {
        **phantom.model_dump(),
        **experiment.material.model_dump(),
        **push.model_dump(),
        **tracking.model_dump(),
        "accuracy": experiment.solver.accuracy,
        "pushes": push.count,
        "record_ms": tracking.record_ms,
        "region_width_mm": tracking.lateral_pixels * tracking.lateral_step_mm,
        "region_height_mm": window.bottom - window.top,
        "focus_off_centre_mm": push.z_mm - (window.top + window.bottom) / 2,
        "push_to_wall_mm": min(outer.clearances(push.box)),
        "window_to_wall_mm": min(outer.clearances(window)),
    }
    return (
        all(low - 1e-9 <= values[name] <= high + 1e-9 for name, (low, high) in RANGES.items())
        and (phantom.diameter_mm == 0 or min(window.clearances(phantom.box)) > -1e-9)
        and set(experiment.domain.walls) == {"absorbing"}
        and push.waveform == (1, 1)
        and tracking.components == "axial"
    )
