"""Make the tables and pictures of docs/simulated-lesions.md again, in about 1.5 core-hours.

    python -m validation.lesion_results FOLDER

The stores and the run are kept in the folder, so running it again resumes.
"""

import sys
from pathlib import Path

import numpy as np

import shearsim
from shearsim import pictures
from shearsim.datasets.sampling import draw
from shearsim.files import csv_text
from shearsim.train import evaluate, fit
from shearsim.train.outline_scores import score_outlines
from shearsim.train.outliners import Outliner
from shearsim.train.run import SHIPPED
from tools.pages import DOCS, write_table
from validation.steady import bias_rows

HMINET = SHIPPED / "hminet"
MIXED = "chirp", "plain"


def held_out(folder: Path, name: str, recipe: object, count: int, seed: int) -> Path:
    """A store of the first test samples that this seed draws."""
    recipe = shearsim.load_recipe(recipe)
    columns = draw(recipe, seed, 20 * count)
    chosen = np.flatnonzero(columns.pop("split") == 2)[:count]
    rows = [{key: values[at].item() for key, values in columns.items()} for at in chosen]
    (table := folder / f"{name}.csv").write_text(
        csv_text([row | {"split": "test"} for row in rows])
    )
    shearsim.generate(recipe, folder / f"{name}.zarr", phantoms=table, seed=seed)
    return folder / f"{name}.zarr"


def hminet(folder: Path) -> None:
    stores = [folder / f"{name}.zarr" for name in ("harmonic", *MIXED)]
    recipes = "harmonic", *(HMINET / f"recipes/{name}.toml" for name in MIXED)
    for seed, (recipe, store) in enumerate(zip(recipes, stores, strict=True)):
        shearsim.generate(recipe, store, seed=seed)
    fit(stores, folder / "b-mode", HMINET / "settings.toml", hminet={"input": "b_mode"})
    store = held_out(folder, "new", "harmonic", 200, 91)
    methods = {"hminet": "hminet", "b-mode": folder / "b-mode", "mrf": "mrf"}
    opened = {name: Outliner.open(method) for name, method in methods.items()}
    print(found := score_outlines(opened, store, "test", ablate=True, shown=True))
    header, *rows = found.table()
    first = found.trials[0].name, found.trials[0].images
    rows = [r for r in rows if r[0].startswith(("all", "faint")) or tuple(r[1:3]) == first]
    write_table("simulated-lesions.md", "hminet", header, rows)
    pictures.show(store, DOCS / "harmonic.png", 1)


def mrf(folder: Path) -> None:
    store = held_out(folder, "strain", "strain", 120, 98)
    print(found := evaluate("mrf", store))
    header, *rows = found.table()
    write_table("simulated-lesions.md", "mrf", header, rows)
    header = [
        "lesions",
        "error in B-mode's field, %",
        "in strain's, %",
        "Dice with them",
        "without",
    ]
    write_table("validation.md", "bias", header, bias_rows(store))
    pictures.show(store, DOCS / "strain.png", 1)


def beyond(folder: Path) -> None:
    def strain(**phantom: object) -> object:
        return shearsim.load_recipe("strain", phantom={"background_kpa": 20} | phantom)

    none = shearsim.load_recipe("strain", phantom={"diameter_mm": 0})
    weak = {"cases": [], "background_kpa": 18, "inclusion_kpa": [24, 32]}
    rows = []
    for what, method, store in (
        ("2 to 10 mm, under a chirp", "hminet", folder / "chirp.zarr"),
        (
            "1.3 to 1.8 times as stiff",
            "hminet",
            held_out(folder, "weak", shearsim.load_recipe("harmonic", phantom=weak), 30, 94),
        ),
        ("no lesion", "hminet", folder / "plain.zarr"),
        (
            "2 to 4 times as soft",
            "mrf",
            held_out(folder, "soft", strain(inclusion_kpa=[5, 10]), 30, 95),
        ),
        ("3 to 6 mm", "mrf", held_out(folder, "small", strain(diameter_mm=[3, 6]), 30, 96)),
        ("no lesion", "mrf", held_out(folder, "none", none, 30, 97)),
    ):
        values = evaluate(method, store).values[0]
        dice = "" if what == "no lesion" else f"{values['dice'].mean():.3f}"
        rows.append([method, what, len(values["dice"]), np.sum(values["area_px"] > 0), dice])
    header = ["method", "lesions", "phantoms", "given a lesion", "Dice"]
    write_table("simulated-lesions.md", "beyond", header, rows)


if __name__ == "__main__":
    for study in mrf, hminet, beyond:
        study(Path(sys.argv[1]))
