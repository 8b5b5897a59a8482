"""Pictures and films of a sample, and pictures of predicted maps."""

import io
import itertools
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from contourpy import contour_generator
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import gaussian_filter

from shearsim.base import InputError
from shearsim.datasets.reader import open_sample
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.shear_waves import Movies
from shearsim.datasets.splits import SPLITS
from shearsim.datasets.store import Location
from shearsim.files import write_atomically

_STILLS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_MOVIES = ("clean", "noisy")
_MOMENTS = 3
_MOST_PUSHES = 8
_MOST_MAPS = 8
_MOST_FILM_FRAMES = 150


def show(store: Location, output: Path, sample: int = 0) -> None:
    suffix = output.suffix.lower()
    if suffix not in (*_STILLS, ".gif"):
        raise InputError(f"output: {output.name} must end in {', '.join(_STILLS)} or .gif")
    data, recipe = open_sample(store, sample)
    file = io.BytesIO()
    if recipe.section:
        from shearsim.echo_pictures import echoes_figure, liver_figure
        from shearsim.lesion_pictures import lesion_figure

        if suffix == ".gif":
            raise InputError("output: only a store of shear waves is filmed; use .png")
        own = liver_figure if recipe.liver else echoes_figure
        figure = lesion_figure(data.load()) if "b_mode" in data else own(data.load(), recipe)
        figure.savefig(file, format=suffix[1:], dpi=100)
    elif suffix == ".gif":
        first, *rest = _film(_Drawing(data, recipe))
        first.save(
            file, "gif", save_all=True, append_images=rest, duration=80, loop=0, optimize=False
        )
    else:
        _sheet(_Drawing(data, recipe)).savefig(file, format=suffix[1:], dpi=100)
    write_atomically(output, file.getbuffer())


def draw_maps(maps: xr.Dataset, output: Path) -> None:
    """The first few of `predict`'s maps, each with its mask's outline or the reason it has none."""
    maps = maps.isel(sample=slice(_MOST_MAPS)).load()
    count, x, z = maps.sizes["sample"], maps.map_lateral.values, maps.axial.values
    extent = *_edges(x, np.ptp(x) / max(len(x) - 1, 1) or 1), *_edges(z, z[1] - z[0])[::-1]
    across = min(count, 4)
    figure = Figure((3.6 * across + 0.4, 3.6 * -(-count // across) + 0.3), layout="constrained")
    figure.suptitle(f"Young's modulus by {maps.attrs['method']}")
    for number in range(count):
        one = maps.isel(sample=number)
        axes: Any = figure.add_subplot(-(-count // across), across, number + 1)
        top = (
            np.quantile(one.modulus, 0.999 if one["mask"].max() == 1 else 0.98) if one.valid else 1
        )
        image = axes.imshow(
            one.modulus, extent=extent, vmin=0, vmax=1.1 * top, interpolation="nearest"
        )
        axes.set(xlabel="x, mm", ylabel="depth, mm", title=f"sample {one['sample'].item()}")
        if not one.valid:
            text = "No map:\n" + textwrap.fill(one.reason.item(), 28)
            axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center")
            continue
        figure.colorbar(image, ax=axes, label="kPa", shrink=0.8)
        if 0 < (inside := one["mask"].values == 1).mean() < 1:
            axes.contour(x, z, inside, [0.5], colors="red", linewidths=0.8)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    write_atomically(output, file.getbuffer())


def outlines(data: xr.Dataset) -> list[Any]:
    """Of a sample's regions, as (point, 2) lines of x and z. They are smoothed over a pixel."""
    regions = data.get("region", data["mask"] == 1).values
    shares = (gaussian_filter(1.0 * (regions == n), (1.5, 0.5)) for n in np.unique(regions)[1:])
    return [
        line
        for share in (shares if min(regions.shape) > 1 else ())
        for line in contour_generator(data.map_lateral, data.axial, share).lines(0.5)
    ]


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _edges(centres: Any, step: float) -> tuple[float, float]:
    return float(centres[0]) - step / 2, float(centres[-1]) + step / 2


class _Drawing:
    """The panels that the picture and the film share."""

    def __init__(self, data: xr.Dataset, recipe: Recipe) -> None:
        data = data.isel(push=_spread(data.sizes["push"], _MOST_PUSHES)).load()
        data = data.rename(dict(zip(Movies.of(recipe), _MOVIES, strict=False)))
        self.data, self.recipe = data, recipe
        self.depths = _edges(data.axial, recipe.tracking.axial_step_mm)[::-1]
        peak = float(np.abs(data.clean).max())
        self.colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -peak, "vmax": peak}
        self.outlines = outlines(data)

    @property
    def title(self) -> str:
        data = self.data
        phantom = f"{data.background_kpa.item():.1f} kPa"
        if data.background_kpa.isnull():
            phantom = "no labels"
        elif "region" in data:
            phantom = f"{data.modulus.min().item():.1f} to {data.modulus.max().item():.1f} kPa"
        elif data.diameter_mm:
            inclusion = (
                f"{data.diameter_mm.item():.1f} mm inclusion of {data.inclusion_kpa.item():.1f}"
            )
            phantom = f"{inclusion} kPa in {phantom}"
        where = f"Sample {data['sample'].item()} ({SPLITS[data.split.item()]})"
        noise = "imported" if "group" in data else f"noise at {self.recipe.noise.snr_db:g} dB"
        return f"{where}: {phantom}; {'tracked in speckle' if self.recipe.noise.tracked else noise}"

    def modulus(self, axes: Any) -> None:
        across = _edges(self.data.map_lateral, self.recipe.labels.lateral_step_mm)
        image = axes.imshow(
            self.data.modulus, extent=(*across, *self.depths), vmin=0, aspect="auto"
        )
        axes.set(title="Young's modulus", xlabel="x, mm", ylabel="depth, mm")
        axes.figure.colorbar(image, ax=axes, label="kPa", location="bottom")

    def lines(self, push: int) -> tuple[float, float]:
        return _edges(self.data.tracked_x_mm[push], self.recipe.tracking.lateral_step_mm)

    def frame(self, axes: Any, name: str, push: int, time: int) -> Any:
        data, extent = self.data, (*self.lines(push), *self.depths)
        image = axes.imshow(
            data[name].values[push, time], extent=extent, aspect="auto", **self.colours
        )
        axes.add_collection(
            LineCollection(self.outlines, colors="k", linewidths=0.5), autolim=False
        )
        axes.tick_params(labelsize=8)
        return image


def _sheet(drawing: _Drawing) -> Figure:
    """A row for each push: clean beside noisy at three times, then space against time."""
    data, recipe = drawing.data, drawing.recipe
    pushes, time_ms = data.sizes["push"], data.time.values
    figure = Figure((13.5, max(1.0 + 1.85 * pushes, 4.5)), layout="constrained")
    figure.suptitle(drawing.title)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(1, 3.1))[0]
    label, key = left.subplots(2, height_ratios=(40, 1))
    drawing.modulus(label)
    label.set(aspect="equal")
    widths = [1] * 2 * _MOMENTS + [3]
    grid = right.subplots(pushes, len(widths), width_ratios=widths, squeeze=False)
    # When the front has come a fifth, a half and four fifths of the way across the background.
    reached = np.quantile(np.abs(data.lateral), np.linspace(0.15, 0.85, _MOMENTS))
    speed = recipe.material.shear_speed_m_s(data.background_kpa.fillna(20).item())
    times = np.searchsorted(time_ms, reached / speed + recipe.push.duration_ms).clip(
        1, len(time_ms) - 1
    )
    depth_mm = data.z_mm.item() if data.diameter_mm > 0 else recipe.push.z_mm
    depth = int(np.abs(data.axial.values - depth_mm).argmin())
    for push, (*panels, history) in enumerate(grid):
        for axes, (time, name) in zip(panels, itertools.product(times, _MOVIES), strict=True):
            image = drawing.frame(axes, name, push, time)
            axes.tick_params(left=axes is panels[0], labelleft=axes is panels[0])
            axes.set_title(f"{time_ms[time]:.2f} ms\n{name}" * (push == 0), size=10)
        panels[0].set_ylabel(f"push {data.push[push].item()}\ndepth, mm")
        extent = (*_edges(time_ms, time_ms[1] - time_ms[0]), *drawing.lines(push))
        traces = data.clean.values[push, :, depth].T
        history.imshow(traces, extent=extent, origin="lower", aspect="auto", **drawing.colours)
        history.set_ylabel("x, mm")
        history.tick_params(labelsize=8)
    grid[0, -1].set_title(f"at a depth of {data.axial[depth].item():.1f} mm\nclean", size=10)
    for axes in grid[-1]:
        axes.set_xlabel("time, ms" if axes is grid[-1, -1] else "x, mm")
    left.colorbar(
        image,
        cax=key,
        label=f"axial {recipe.tracking.quantity}, {data.clean.units}",
        orientation="horizontal",
    )
    return figure


def _film(drawing: _Drawing) -> list[Image.Image]:
    """The modulus, and each push's clean movie above its noisy one."""
    data, pushes = drawing.data, drawing.data.sizes["push"]
    figure = Figure((max(4.6 + 1.15 * pushes, 8), 5.4), dpi=90, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    figure.suptitle(drawing.title, size=10)
    places = figure.add_gridspec(len(_MOVIES), 1 + pushes, width_ratios=[2.8] + [1] * pushes)
    label = figure.add_subplot(places[:, 0])
    drawing.modulus(label)
    label.set(aspect="equal")
    panels = {}
    for (row, name), push in itertools.product(enumerate(_MOVIES), range(pushes)):
        axes = figure.add_subplot(places[row, 1 + push])
        panels[name, push] = drawing.frame(axes, name, push, 0)
        axes.set_title(f"push {data.push[push].item()}, {name}", size=9)
        axes.tick_params(labelleft=push == 0)
    figure.colorbar(
        panels[name, push], ax=[image.axes for image in panels.values()], label=data.clean.units
    )
    clock = figure.text(0.02, 0.9, "", animated=True)
    canvas.draw()
    # Only the waves and the clock are drawn again for each frame.
    backdrop, frames = canvas.copy_from_bbox(figure.bbox), []
    for time in _spread(data.sizes["time"], _MOST_FILM_FRAMES):
        canvas.restore_region(backdrop)
        clock.set_text(f"{data.time[time].item():.2f} ms")
        figure.draw_artist(clock)
        for (name, push), image in panels.items():
            image.set_data(data[name].values[push, time])
            for artist in image, *image.axes.collections, *image.axes.spines.values():
                image.axes.draw_artist(artist)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    # A GIF has 256 colours. One frame's own would leave the colour scales in bands.
    scales = {drawing.colours["cmap"]: 160, "viridis": 72, "gray": 24}
    colours = [colormaps[name](np.linspace(0, 1, n), bytes=True) for name, n in scales.items()]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.concatenate(colours)[:, :3].tobytes())
    return [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
