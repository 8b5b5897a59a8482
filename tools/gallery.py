"""Draw the pictures of docs/gallery.md, each from the recipe above it."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import shearsim
from shearsim.datasets.scenes import Scene
from shearsim.simulate.solve import motion
from tools.pages import DOCS

SAMPLE, FRAME_MS, STEP_MM = 31, 3.0, 0.2


def draw(scene: Scene, path: Path) -> None:
    phantom, recipe = scene
    domain, push, tracking = recipe.domain, recipe.push, recipe.tracking
    wide = recipe.replace(
        push={"count": 1},
        tracking={"frames": 2, "frame_rate_khz": 1 / FRAME_MS, "delay_ms": 0, "lost_ms": 0}
        | {"offset_mm": -push.x_mm, "lateral_pixels": int(domain.width_mm / STEP_MM)}
        | {"top_mm": 0, "axial_pixels": int(domain.depth_mm / STEP_MM)}
        | {"lateral_step_mm": STEP_MM, "axial_step_mm": STEP_MM},
        solver={"accuracy": 0.05},
    )
    x, z = wide.tracked_x_mm[0], wide.tracking.axial_mm
    images, extent = phantom.images(z, x), (0, domain.width_mm, domain.depth_mm, 0)
    figure = Figure((11, 2.8), layout="constrained")
    tissue, wave, history = figure.subplots(1, 3, width_ratios=(1, 1, 1.3))
    figure.colorbar(tissue.imshow(images["modulus"], extent=extent, vmin=0), label="kPa")
    left, right, top, bottom = recipe.window
    tissue.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="w"))
    for beam in (beam for x_mm in push.positions_mm for beam in push.beams(x_mm)):
        tissue.plot([(beam.left + beam.right) / 2] * 2, beam[2:], "r.-", clip_on=False)
    unit = "mm/s" if tracking.quantity == "velocity" else "µm"

    def show(axes, values: np.ndarray, **options) -> None:
        peak = np.abs(values).max()
        image = axes.imshow(values, cmap="RdBu_r", vmin=-peak, vmax=peak, **options)
        figure.colorbar(image, label=unit)

    show(wave, motion(phantom, wide)[0, 0, 1], extent=extent)
    for number in np.unique(images["region"])[1:]:
        wave.contour(x, z, images["region"] == number, [0.5], colors="k", linewidths=0.4)
    row, lines = tracking.axial_pixels // 2, recipe.tracked_x_mm[0]
    spans = *tracking.time_ms[[0, -1]], *lines[[0, -1]]
    stored = motion(phantom, recipe)[0, 0, :, row].T
    show(history, stored, extent=spans, origin="lower", aspect="auto")
    across = "r, mm" if domain.axisymmetric else "x, mm"
    tissue.set(title="Young's modulus", xlabel=across, ylabel="depth, mm")
    wave.set(title=f"at {FRAME_MS:g} ms", xlabel=across)
    history.set(
        title=f"at a depth of {tracking.axial_mm[row]:.0f} mm", xlabel="time, ms", ylabel=across
    )
    figure.savefig(path, dpi=80)


def recipes() -> Iterator[tuple[Path, Path]]:
    """Each recipe of the page as a file, beside any files that it names, and its picture's path."""
    pattern = r"(?ms)^```(python|toml)\n(.*?)^```\n+(?:!\[[^]]*]\((.*?)\))?"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        names: dict = {}
        for language, text, picture in re.findall(pattern, (DOCS / "gallery.md").read_text()):
            if language == "python":
                exec(text, names)
            else:
                Path("recipe.toml").write_text(text)
                yield Path(folder, "recipe.toml"), DOCS / picture


if __name__ == "__main__":
    for recipe, picture in recipes():
        draw(shearsim.draw(recipe, SAMPLE), picture)
