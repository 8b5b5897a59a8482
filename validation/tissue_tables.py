"""Make the tables of docs/validation.md on viscosity, 3D spreading and sequences again.

    python -m validation.tissue_tables [REFERENCE_FOLDER]

The folder holds duke/res_sim_2016.mat. Without it, that table is left as it is.
"""

import sys
from pathlib import Path

import numpy as np

import shearsim
from validation import peers, tissues
from validation.cases import error
from validation.page import table
from validation.tissues import ABOUT_AXIS, ARMS, MEDIA, PLANE


def closed_forms() -> None:
    experiments = [
        experiment.replace(tracking={"quantity": quantity})
        for experiment in (PLANE, ABOUT_AXIS)
        for quantity in ("displacement", "velocity")
    ]
    rows = [[n, *(tissues.uniform_medium(m, e) for e in experiments)] for n, m in MEDIA.items()]
    header = ["plane, displacement", "velocity", "axisymmetric, displacement", "velocity"]
    table("media", ["error, %", *header], rows)
    viscous = {"inclusion_kpa": 10, "inclusion_maxwell": ARMS, "background_pa_s": 0.5}
    rows = [
        ["a sphere of 80 kPa in 20 kPa", tissues.sphere(inclusion_kpa=80, background_kpa=20)],
        ["a Maxwell sphere in Kelvin-Voigt tissue", tissues.sphere(background_kpa=25, **viscous)],
        ["a comb of two beams", tissues.sequence((0, 14), (0,))],
        ["three foci in turn", tissues.sequence((0,), (-6, 0, 6))],
        ["an attenuated push", tissues.attenuated()],
        ["peak velocity past a flat face, from 20 into 80 kPa", tissues.transmitted(80)],
        ["and into 8 kPa", tissues.transmitted(8)],
    ]
    table("forms", ["case", "error, %"], rows)


def duke(folder: Path) -> None:
    peers.duke()  # The first solve loads the libraries.
    (movie, seconds), theirs = peers.duke(), peers.ls_dyna(folder)
    frames = [f"{0.5 * n:g} ms" for n in range(1, len(movie) + 1)]
    row = ["error, %", *map(error, movie, theirs), seconds]
    table("duke", ["frame", *frames, "our seconds, on one core"], [row])


def qiba() -> None:
    sources = peers.ours, peers.exact
    errors = np.abs([[peers.qiba_speed_errors(case, s) for s in sources] for case in range(4)])
    rows = [[g, *both.mean(axis=1).tolist()] for g, both in zip((1, 2, 5, 10), errors, strict=True)]
    rows.append(["**mean**", *errors.mean(axis=(0, 2)).tolist()])
    table("qiba speeds", ["G, kPa", "error, %", "on the closed form"], rows)
    rows = []
    for case in 4, 5, 6:
        phantom = shearsim.draw("qiba", case).phantom
        (arm,), relaxed = phantom.background_maxwell, phantom.background_kpa / 2.99
        found = [peers.qiba_dispersion(case, source) for source in sources]
        worst = [100 * np.abs(measured / theory - 1).max(axis=1) for measured, theory in found]
        name = f"{relaxed + arm.shear_kpa:g}, {relaxed:g}, {arm.rate_per_s:g}"
        rows.append([name, *np.transpose(worst).ravel().tolist()])
    header = ["phase speed, worst %", "closed form", "attenuation, worst %", "closed form"]
    table("qiba dispersion", ["G0, G∞ (kPa), β (1/s)", *header], rows)


if __name__ == "__main__":
    closed_forms()
    qiba()
    if sys.argv[1:]:
        duke(Path(sys.argv[1]))
