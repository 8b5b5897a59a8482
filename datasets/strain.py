"""The strain kind of dataset: echoes before and after a compression, the strain, and B-mode."""

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.lesion_images import across, b_mode_of, image_axes
from shearsim.datasets.noise import rounded
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.scenes import Finding, Sample
from shearsim.datasets.shear_waves import label_fault, label_images, label_shapes

USE = "segment it, or evaluate mrf on it"


def coordinates(recipe: Recipe) -> dict[str, np.ndarray]:
    scanner, window = recipe.scanner, recipe.window
    beams = scanner.elements_mm(window.middle)
    beams = beams[
        np.abs(beams - window.middle) < (window.right - window.left + scanner.pitch_mm) / 2
    ]
    return image_axes(recipe) | {"depth": scanner.rows_mm(window.top, window.bottom), "beam": beams}


def field_shapes(recipe: Recipe) -> dict[str, tuple[int, ...]]:
    axes, labels = coordinates(recipe), label_shapes(recipe)
    frames = dict.fromkeys(("rf_before", "rf_after"), (len(axes["depth"]), len(axes["beam"])))
    return dict.fromkeys(("b_mode", "strain", "true_strain"), labels["mask"]) | frames | labels


def make(sample: Sample) -> dict[str, np.ndarray]:
    """All the images show the tissue where it lies before the compression."""
    from shearsim.datasets.speckle import Speckle, pooling
    from shearsim.imaging.iq import echo_us, modulate
    from shearsim.imaging.strain import axial_strain, compressed_by
    from shearsim.simulate.compression import Compression
    from shearsim.simulate.solve import refined

    recipe, (phantom, experiment), axes = sample.recipe, sample.scene, coordinates(sample.recipe)
    assert recipe.strain
    scanner, percent = recipe.scanner, sample.row["compression_percent"]
    _, solved = refined(Compression, phantom, experiment)
    # The frames reach above the window, to where its tissue is pressed and the slope's rows lie.
    top_mm = recipe.window.top * (1 - percent / 50) - recipe.strain.slope_mm / 2
    speckle = Speckle(sample, phantom, recipe.window._replace(top=max(top_mm, scanner.kernel_mm)))
    x, z, _ = speckle.scatterers
    moved = np.array([x, z]) + percent / 100 * solved.at(x, z).T
    pressed = speckle.lit(speckle.scatterers._replace(x_mm=moved[0], z_mm=moved[1]))
    records = speckle.record(None), pressed.record(None)
    before, after = (speckle.images(record, axes["beam"])[0] for record in records)
    shift_mm = compressed_by(before, after, speckle.z_mm, scanner.wavelength_mm, scanner.kernel_mm)
    kept = np.isfinite(shift_mm).all(axis=1)
    strain = 100 * axial_strain(shift_mm[kept], speckle.step_mm, recipe.strain.slope_mm)
    if speckle.z_mm[kept][0] > recipe.window.top or speckle.z_mm[kept][-1] < recipe.window.bottom:
        raise InputError("the window's tissue leaves the frame; raise tracking.top_mm")
    rows = pooling(speckle.z_mm[kept], axes["axial"], recipe.tracking.axial_step_mm)
    fields = {
        "strain": across(rows @ strain, axes["beam"], axes["map_lateral"]),
        "true_strain": percent * solved.strain(axes["axial"], axes["map_lateral"]),
    }
    for name, record in zip(("rf_before", "rf_after"), records, strict=True):
        (iq,) = speckle.images(record, axes["beam"], axes["depth"])
        fields[name] = modulate(
            iq, echo_us(axes["depth"], scanner.sound_m_s), scanner.frequency_mhz
        )
    fields = {name: rounded(one[None], recipe.solver.accuracy)[0] for name, one in fields.items()}
    return fields | {"b_mode": b_mode_of(speckle, records[0])} | label_images(recipe, phantom)


def check(sample: Sample, fields: dict[str, np.ndarray], axes: dict[str, np.ndarray]) -> Finding:
    if fault := label_fault(sample.recipe, sample.scene.phantom, fields):
        return Finding(fault)
    gain = np.median(fields["strain"]) / np.median(fields["true_strain"])
    if not abs(gain - 1) < 0.25:
        return Finding(f"tracking recovers {gain:.2f} of its strain")
    # Clutter alone leaves about a fifth of a percent.
    most = 0.3 + sample.row["compression_percent"] / 5
    error = np.std(fields["strain"] - fields["true_strain"])
    return Finding(f"its tracked strain is off by {error:.2f} %" if error > most else None)


def describe(recipe: Recipe) -> tuple[str, str]:
    return "Simulated strain images", (
        "The probe presses it against a rigid base, and it slides freely on both. The strain is "
        "tracked in speckle. A score on these lesions is not a clinical one."
    )
