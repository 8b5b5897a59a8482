"""An evaluation as one HTML page that needs no other file."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from shearsim.files import write_atomically
from shearsim.train.evaluation import Case, Evaluation
from shearsim.train.grid import REFERENCE_KPA


def write_results(evaluation: Evaluation, folder: Path | None = None) -> Path:
    """Write scores.csv and report.html, whose path is returned. By default they go in the run."""
    if folder is None:
        store, level = evaluation.store, evaluation.snr_db
        noise = level if level == "clean" else f"{level:g}dB"
        parts = (
            Path(store.folder.root).stem,
            store.attrs["shearsim_id"][:6],
            evaluation.split,
            noise,
        )
        folder = evaluation.run.folder / "evaluations" / "-".join(parts)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "scores.csv", evaluation.scores.csv().encode())
    write_atomically(folder / "report.html", _page(evaluation).encode())
    return folder / "report.html"


def _page(evaluation: Evaluation) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("shearsim", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    cases = [
        (_caption(evaluation, name, case), _png(case_figure(evaluation, case)))
        for name, case in evaluation.cases.items()
    ]
    return pages.get_template("report.html").render(
        evaluation=evaluation, cases=cases, curves=_png(_curves(evaluation))
    )


def case_figure(evaluation: Evaluation, case: Case) -> Figure:
    """The maps on one colour scale, and the predicted mask inside the true outline."""
    recipe, maps = evaluation.store.recipe, case.maps
    left, right = recipe.map_lateral_mm[[0, -1]] + recipe.labels.lateral_step_mm * np.array(
        [-0.5, 0.5]
    )
    extent = left, right, recipe.window.bottom, recipe.window.top
    low, high = case.truth.min(), case.truth.max()
    margin = max(0.1 * (high - low), 0.15 * low)
    scale: dict[str, Any] = {"vmin": max(low - margin, 0), "vmax": high + margin}
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    *panels, last = figure.subplots(1, 5, sharex=True, sharey=True)
    images = {
        "truth": case.truth,
        "time of flight": case.time_of_flight,
        "first stage": maps.first_stage,
        "denoised": maps.modulus,
    }
    for axes, (title, image) in zip(panels, images.items(), strict=True):
        drawn = axes.imshow(image, extent=extent, interpolation="nearest", **scale)
        axes.set(title=title, xlabel="x, mm")
    figure.colorbar(drawn, ax=panels, label="kPa", extend="both", pad=0.01, shrink=0.9)
    last.imshow(maps.mask, "Greys", extent=extent, interpolation="nearest", vmin=0, vmax=2)
    if case.true_mask.any() and not case.true_mask.all():
        grid = recipe.map_lateral_mm, recipe.tracking.axial_mm
        last.contour(*grid, case.true_mask, [0.5], colors="tab:red", linewidths=1)
    last.set(title="mask; truth in red", xlabel="x, mm")
    panels[0].set_ylabel("z, mm")
    return figure


def _caption(evaluation: Evaluation, name: str, case: Case) -> str:
    of = {key: values[case.row] for key, values in evaluation.scores.phantoms.items()}
    phantom = f"{of['background_kpa']:.1f} kPa"
    if of["diameter_mm"]:
        phantom = f"{of['diameter_mm']:.1f} mm of {of['inclusion_kpa']:.1f} kPa in {phantom}"
    error = evaluation.scores.values["denoised"]["mae_kpa"][case.row]
    return f"{name.capitalize()}: sample {of['sample']}, {phantom}. MAE {error:.2f} kPa."


def _curves(evaluation: Evaluation) -> Figure:
    figure = Figure(figsize=(11, 3), layout="constrained")
    panels = {
        "reconstruction": ("first stage", "MAE, kPa", REFERENCE_KPA),
        "denoiser": ("denoiser", "compound loss", 1),
    }
    for axes, (stage, (title, label, scale)) in zip(
        figure.subplots(1, 2), panels.items(), strict=True
    ):
        rows = evaluation.curves[stage]
        for split in "training", "validation":
            losses = [scale * row[f"{split}_loss"] for row in rows]
            axes.plot([row["epoch"] for row in rows], losses, ".-", label=split)
        axes.set(title=title, xlabel="epoch", ylabel=label, yscale="log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 3, 5, 7)), minor_formatter=NullFormatter()
        )
        axes.yaxis.set_major_formatter("{x:g}")
        axes.legend()
    return figure


def _png(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130, bbox_inches="tight")
    return base64.b64encode(file.getbuffer()).decode()
