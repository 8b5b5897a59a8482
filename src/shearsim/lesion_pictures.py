"""Pictures of a sample of B-mode with harmonic motion or strain, and of scored outlines."""

import base64
import itertools
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shearsim.overlays import as_png, overlay
from shearsim.pages import png

if TYPE_CHECKING:
    from shearsim.train.outline_scores import Outlines

_MOST_FREQUENCIES, _ACROSS = 10, 6
_MOST_SALIENT = 12


def lesion_figure(data: xr.Dataset) -> Figure:
    """Each image under the mask's outline."""
    panels = [("B-mode", data.b_mode, "gray")]
    panels += [("modulus", data.modulus, "cividis")] if "modulus" in data else []
    if "strain" in data:
        panels += [
            ("true strain", data.true_strain, "viridis"),
            ("tracked", data.strain, "viridis"),
        ]
    else:
        unit, step = data.frequency.units.strip("1"), -(-len(data.hmi) // _MOST_FREQUENCIES)
        panels += [(f"{one.frequency:g} {unit}", one, "viridis") for one in data.hmi[::step]]
    across, down = min(len(panels), _ACROSS), -(-len(panels) // _ACROSS)
    figure = Figure((2.6 * across + 1, 2.5 * down + 0.6), layout="constrained")
    figure.suptitle(f"Sample {data['sample'].item()}")
    x, z, inside = data.map_lateral, data.axial, data["mask"].values == 1
    for number, (title, image, colours) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        low, high = np.quantile(data.true_strain if title == "tracked" else image, [0.005, 0.995])
        drawn = axes.pcolorfast(
            x[[0, -1]], z[[0, -1]], image.values, cmap=colours, vmin=low, vmax=high
        )
        figure.colorbar(drawn, shrink=0.75, label=image.units.strip("1"))
        if 0 < inside.mean() < 1:
            axes.contour(x, z, inside, [0.5], colors="red", linewidths=0.6)
        axes.set(title=title, aspect="equal", ylim=z[[-1, 0]], xlabel=x.units.strip("1"))
    return figure


def outline_figures(outlines: "Outlines") -> dict[str, str]:
    """By caption, as base-64 PNG: the Dice scores, three lesions, and the frequencies' parts."""
    source, first = outlines.source, outlines.trials[0]
    dice, judges = outlines.values[0]["dice"], source.judges(first.outliner)
    if not len(ranked := np.argsort(dice)[: np.isfinite(dice).sum()]):
        return {}
    figures = {"Each lesion's Dice": png(_dice_figure(outlines))}
    shown = {ranked[-1]: "Best", ranked[len(ranked) // 2]: "Median", ranked[0]: "Worst"}
    salient = set(np.sort(ranked)[: _MOST_SALIENT * bool(first.outliner.models)])
    counts, cases = [], {}
    for at, case in enumerate(itertools.islice(source.cases(), max({*shown, *salient}) + 1)):
        if at not in shown and at not in salient:
            continue
        judge, pair, image = judges(case).outliner, first.pair(case), None
        assert pair
        if judge.models:
            image, own = judge.saliency(pair, case.reference)
            counts += [own] * (at in salient)
        if at in shown:
            mask = judge.mask(pair)
            which = " ".join(map(str, next(iter(case.labels.items()))))
            caption = f"{shown[at]}: {which}, Dice {dice[at]:.3f}. The reference is white."
            cases[caption] = base64.b64encode(as_png(overlay(case, mask, image))).decode()
    if len({len(own) for own in counts}) == 1 and len(counts[0]):
        simulated = source.store and not source.store.imported and source.store.coordinates
        names = simulated["frequency"] if simulated else 1 + np.arange(len(counts[0]))
        caption = f"Salient pixels in each harmonic image, over the first {len(counts)} lesions"
        caption += ", as import resampled them to ten" * bool(source.store and not simulated)
        cases[caption] = png(_importance_figure(np.array(counts), names, bool(simulated)))
    return figures | cases


def _dice_figure(outlines: "Outlines") -> Figure:
    figure = Figure((9, 0.8 + 0.5 * len(outlines.trials)), layout="constrained")
    axes = figure.subplots()
    for row, values in enumerate(outlines.values):
        spread = np.linspace(-0.25, 0.25, len(values["dice"]))
        axes.scatter(values["dice"], row + spread, 6, alpha=0.6)
    names = [f"{trial.name}, {trial.images}" for trial in outlines.trials]
    axes.set(xlim=(-0.02, 1.02), xlabel="Dice", ylim=(len(names) - 0.5, -0.5))
    axes.set_yticks(range(len(names)), names, parse_math=False)
    return figure


def _importance_figure(counts: np.ndarray, names: np.ndarray, in_hertz: bool) -> Figure:
    figure = Figure((9, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.bar([f"{name:g}" for name in names], counts.mean(axis=0), yerr=counts.std(axis=0))
    axes.set(xlabel="frequency, Hz" if in_hertz else "image", ylabel="pixels, mean ± std")
    return figure
