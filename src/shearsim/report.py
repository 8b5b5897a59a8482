"""Results as files. An evaluation is one HTML page that needs no other file."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from shearsim.datasets.store import digest
from shearsim.files import write_atomically
from shearsim.lesion_pictures import outline_figures
from shearsim.pages import page, png
from shearsim.train.comparison import Comparison
from shearsim.train.evaluation import Case, Evaluation
from shearsim.train.grid import REFERENCE_KPA
from shearsim.train.outline_scores import Outlines
from shearsim.train.scores import label
from shearsim.train.settings import level_text
from shearsim.train.speeds import Speeds

type Scored = Evaluation | Speeds | Outlines


def write_results(evaluation: Scored, folder: Path | None = None) -> Path:
    """Write scores.csv and report.html, whose path is returned. By default they go in the run."""
    folder = folder or _usual_folder(evaluation)
    folder.mkdir(parents=True, exist_ok=True)
    scores = evaluation.scores if isinstance(evaluation, Evaluation) else evaluation
    write_atomically(folder / "scores.csv", scores.csv().encode())
    write_atomically(folder / "report.html", _page(evaluation).encode())
    return folder / "report.html"


def _page(evaluation: Scored) -> str:
    if not isinstance(evaluation, Evaluation):
        figures = (
            {"Each clip's error against its true speed": png(speeds_figure(evaluation))}
            if isinstance(evaluation, Speeds)
            else outline_figures(evaluation)
        )
        parts = {"tables": [evaluation.table()], "notes": evaluation.notes(), "figures": figures}
        return page("summary.html", title=evaluation.title, **parts)
    cases = [
        (_caption(evaluation, name, case), png(case_figure(evaluation, case)))
        for name, case in evaluation.cases.items()
    ]
    return page(
        "report.html",
        title=evaluation.title,
        evaluation=evaluation,
        cases=cases,
        curves=evaluation.run and png(_curves(evaluation)),
        level_text=level_text,
    )


def _usual_folder(evaluation: Scored) -> Path:
    levels = []
    if isinstance(evaluation, Outlines):
        store, (name, outliner, _) = evaluation.source.store, evaluation.trials[0]
        run, table = next(iter(outliner.runs), None), Path(evaluation.source.name).resolve()
        parts = [table.stem, digest(str(table))[:6]]
        folder = run and (run.folder.parent if len(outliner.runs) > 1 else run.folder)
    else:
        method = evaluation.rows[0].method if isinstance(evaluation, Speeds) else evaluation.method
        store, name, run = evaluation.store, method.name, method.run
        folder = run and run.folder
    if isinstance(evaluation, Evaluation):
        levels = [level if isinstance(level := evaluation.snr_db, str) else f"{level:g}dB"]
    if store:
        parts = [Path(store.folder.root).stem, store.attrs["shearsim_id"][:6]]
    own = folder / "evaluations" if folder and run and not run.shipped else None
    return (own or Path("evaluations", name)) / "-".join([*parts, evaluation.split, *levels])


def write_comparison(comparison: Comparison | Speeds | Outlines, folder: Path) -> Path:
    """Write comparison.csv and comparison.md, whose path is returned."""
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "comparison.csv", comparison.csv().encode())
    write_atomically(folder / "comparison.md", f"{comparison}\n".encode())
    return folder / "comparison.md"


def speeds_figure(speeds: Speeds) -> Figure:
    across = min(len(speeds.rows), 3)
    down = -(-len(speeds.rows) // across)
    figure = Figure((11, 3 * down), layout="constrained")
    for number, row in enumerate(speeds.rows, 1):
        axes, errors = figure.add_subplot(down, across, number), row.speeds - speeds.truth
        axes.axhline(0, color="0.7", linewidth=1)
        axes.scatter(np.broadcast_to(speeds.truth, errors.shape), errors, 6, alpha=0.6)
        axes.set_title(f"{row.name}: {row.input}, {row.frames} frames", size=10)
        axes.set(xlabel="true speed, m/s", ylabel="error, m/s")
    return figure


def case_figure(evaluation: Evaluation, case: Case) -> Figure:
    """The maps on one colour scale, and the predicted mask inside the true outline."""
    recipe, mask = evaluation.store.recipe, case.outputs[evaluation.final].mask
    left, right = recipe.map_lateral_mm[[0, -1]] + recipe.labels.lateral_step_mm * np.array(
        [-0.5, 0.5]
    )
    extent = left, right, recipe.window.bottom, recipe.window.top
    low, high = case.truth.min(), case.truth.max()
    margin = max(0.1 * (high - low), 0.15 * low)
    scale: dict[str, Any] = {"vmin": max(low - margin, 0), "vmax": high + margin}
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    images = {"truth": case.truth} | {label(n): o.modulus for n, o in case.outputs.items()}
    every = figure.subplots(1, len(images) + (mask is not None), sharex=True, sharey=True)
    panels = list(every[: len(images)])
    for axes, (title, image) in zip(panels, images.items(), strict=True):
        drawn = axes.imshow(image, extent=extent, interpolation="nearest", **scale)
        axes.set(title=title, xlabel="x, mm")
    figure.colorbar(drawn, ax=panels, label="kPa", extend="both", pad=0.01, shrink=0.9)
    panels[0].set_ylabel("z, mm")
    if mask is None:
        return figure
    last = every[-1]
    last.imshow(mask, "Greys", extent=extent, interpolation="nearest", vmin=0, vmax=2)
    if case.true_mask.any() and not case.true_mask.all():
        grid = recipe.map_lateral_mm, recipe.tracking.axial_mm
        last.contour(*grid, case.true_mask, [0.5], colors="tab:red", linewidths=1)
    last.set(title="mask; truth in red", xlabel="x, mm")
    return figure


def _caption(evaluation: Evaluation, name: str, case: Case) -> str:
    of = {key: values[case.row] for key, values in evaluation.scores.phantoms.items()}
    phantom = f"{of['background_kpa']:.1f} kPa"
    if of["diameter_mm"]:
        phantom = f"{of['diameter_mm']:.1f} mm of {of['inclusion_kpa']:.1f} kPa in {phantom}"
    error = evaluation.scores.values[evaluation.final]["mae_kpa"][case.row]
    return f"{name.capitalize()}: sample {of['sample']}, {phantom}. MAE {error:.2f} kPa."


def _curves(evaluation: Evaluation) -> Figure:
    figure = Figure(figsize=(11, 3), layout="constrained")
    stages = evaluation.curves.items()
    panels = figure.subplots(1, len(stages), squeeze=False)[0]
    for axes, (stage, rows) in zip(panels, stages, strict=True):
        first = stage == "reconstruction"
        title, unit, scale = (
            ("first stage", "MAE, kPa", REFERENCE_KPA) if first else (stage, "loss", 1)
        )
        for split in "training", "validation":
            losses = [scale * row[f"{split}_loss"] for row in rows]
            axes.plot([row["epoch"] for row in rows], losses, ".-", label=split)
        axes.set(title=title, xlabel="epoch", ylabel=unit, yscale="log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 3, 5, 7)), minor_formatter=NullFormatter()
        )
        axes.yaxis.set_major_formatter("{x:g}")
        axes.legend()
    return figure
