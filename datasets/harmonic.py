"""The harmonic kind of dataset: an image of the motion at each frequency, with B-mode."""

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.lesion_images import across, b_mode_of, image_axes
from shearsim.datasets.lesion_sections import Harmonic
from shearsim.datasets.noise import rounded
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.scenes import Finding, Sample
from shearsim.datasets.shear_waves import label_fault, label_images, label_shapes

USE = "train --model hminet on it, or segment it"
# A line is tracked by a plane wave that reaches this many of the receiving beam's widths aside.
_BEAMS = 4


def _section(recipe: Recipe) -> Harmonic:
    assert recipe.harmonic
    return recipe.harmonic


def coordinates(recipe: Recipe) -> dict[str, np.ndarray]:
    hertz = np.array(_section(recipe).frequencies_hz, float)
    return image_axes(recipe) | {"frequency": hertz, "line": recipe.tracked_x_mm[:, 0]}


def field_shapes(recipe: Recipe) -> dict[str, tuple[int, ...]]:
    labels, count = label_shapes(recipe), len(_section(recipe).frequencies_hz)
    lines = (count, recipe.tracking.axial_pixels, recipe.push.count)
    images = {"b_mode": labels["mask"], "hmi": (count, *labels["mask"])}
    return images | {"peak_to_peak": lines, "peak_to_peak_tracked": lines} | labels


def make(sample: Sample) -> dict[str, np.ndarray]:
    """Motion of a few µm changes the echoes linearly, so each frequency is tracked on its own.

    A few frames of one period then stand for the whole record, with the noise of their mean.
    """
    from shearsim.datasets.speckle import Speckle, pooling
    from shearsim.imaging.harmonic import peak_to_peak
    from shearsim.imaging.tracking import loupas
    from shearsim.lanes import WIDTH
    from shearsim.simulate.harmonic import Vibration
    from shearsim.simulate.solve import refined

    recipe, (phantom, experiment) = sample.recipe, sample.scene
    scanner, tracking, drive = recipe.scanner, recipe.tracking, _section(recipe).amplitudes()
    speckle, lines_mm = Speckle(sample, phantom, recipe.window), coordinates(recipe)["line"]
    at_rest, reach_mm = speckle.record(None), _BEAMS * scanner.wavelength_mm * scanner.f_number
    frames, orders = (2 * len(drive) // WIDTH + 1) * WIDTH, np.arange(1, len(drive) + 1)
    turns = (drive * np.exp(2j * np.pi * np.outer(range(frames), orders) / frames)).T
    turns = np.stack([turns.real, -turns.imag], 1).reshape(-1, frames).astype(np.float32)
    power = at_rest.power * frames / tracking.frames
    # The probes on the lines ride beside the scatterers, so that one series serves both.
    every = speckle.scatterers
    x, z, _ = lit = every.among(recipe.window.distance(*every[:2]) <= reach_mm)
    on_x, on_z = (a.ravel() for a in np.meshgrid(lines_mm, tracking.axial_mm, indexing="ij"))
    _, solved = refined(Vibration, phantom, experiment)
    beams = np.abs(x - lines_mm[:, None]) <= reach_mm
    wanted = np.hstack([beams, on_x == lines_mm[:, None]])
    riding, true, iq = solved.riding(np.append(x, on_x), np.append(z, on_z), wanted), [], []
    for line_mm, near, amplitudes in zip(lines_mm, beams, riding, strict=True):
        beam, (moving, probed) = speckle.lit(lit.among(near)), np.split(amplitudes, [near.sum()])
        true.append(2 * np.abs(drive * probed[:, 1]))
        motion = (moving.view(np.float32).reshape(-1, len(turns)) @ turns).reshape(-1, 2, frames)
        if (most := np.abs(motion[:, 1]).max()) > (limit := scanner.longest_step_um / 1.5):
            raise InputError(
                f"the tissue moves {most:.0f} µm, and harmonic tracking follows {limit:.0f}; "
                "lower push.force_n_m3"
            )
        line = np.array([line_mm])
        iq.append(beam.images(beam.record(motion, line, power), line))
    echoes = np.concatenate(iq, axis=2)
    sizes = speckle.step_mm, scanner.wavelength_mm, scanner.kernel_mm
    rows = pooling(speckle.z_mm, tracking.axial_mm, tracking.axial_step_mm)
    tracked = peak_to_peak(
        rows @ loupas(echoes.mean(axis=0), echoes, *sizes), orders, frames / 1000
    )
    fields = {
        "peak_to_peak": rounded(np.transpose(true), recipe.solver.accuracy),
        "peak_to_peak_tracked": rounded(tracked, recipe.solver.accuracy),
    }
    fields["hmi"] = _registered(recipe, fields["peak_to_peak_tracked"])
    return fields | {"b_mode": b_mode_of(speckle, at_rest)} | label_images(recipe, phantom)


def _registered(recipe: Recipe, tracked: np.ndarray) -> np.ndarray:
    from shearsim.imaging.harmonic import normalised

    harmonic, axes = _section(recipe), coordinates(recipe)
    pixel_mm = recipe.tracking.axial_step_mm, recipe.push.spacing_mm
    images = normalised(tracked, pixel_mm, harmonic.median_mm, harmonic.background_mm)
    return rounded(across(images, axes["line"], axes["map_lateral"]), recipe.solver.accuracy)


def check(sample: Sample, fields: dict[str, np.ndarray], axes: dict[str, np.ndarray]) -> Finding:
    from shearsim.datasets import physics

    true, tracked = fields["peak_to_peak"], fields["peak_to_peak_tracked"]
    fault = label_fault(sample.recipe, sample.scene.phantom, fields)
    if fault := fault or physics.tracking_fault(true[None], tracked[None]):
        return Finding(fault)
    slack = sample.recipe.solver.accuracy * fields["hmi"].max()
    if not np.allclose(fields["hmi"], _registered(sample.recipe, tracked), rtol=0, atol=slack):
        return Finding("its hmi does not follow from its tracked lines")
    return Finding()


def describe(recipe: Recipe) -> tuple[str, str]:
    hertz, drive = _section(recipe).frequencies_hz, _section(recipe).drive
    return "Simulated harmonic motion images", (
        f"Each of {recipe.push.count} lines is pushed by {drive.replace('chirp', 'a chirp')} "
        f"from {hertz[0]} to {hertz[-1]} Hz, and is tracked in speckle. A score on these lesions "
        "is not a clinical one."
    )
