"""Finishing a complete store: its training statistics and its card."""

import dataclasses
import json
import re
from typing import Any

import numpy as np

from shearsim.datasets.kinds import kind_of
from shearsim.datasets.metadata import metadata_files, write_metadata
from shearsim.datasets.recipe import Recipe
from shearsim.datasets.shards import read_record
from shearsim.datasets.splits import SPLITS
from shearsim.datasets.store import LOCK, Folder, Store
from shearsim.files import PARTIAL, locked


def finish(folder: Folder) -> bool:
    """If all the samples are in: clear away what killed writers left, and describe the store."""
    # With the whole lock, no writer is at work, and the count cannot change.
    with locked(folder.path / LOCK):
        store = Store.open(folder.root)
        statistics = training_statistics(store)
        if statistics is None:
            return False
        for leftover in folder.path.rglob(f"*{PARTIAL}"):
            leftover.unlink(missing_ok=True)
        attrs = store.attrs | {"statistics": statistics, "card": _card(store, statistics)}
        write_metadata(folder, metadata_files(dataclasses.replace(store, attrs=attrs)))
        return True


def training_statistics(store: Store) -> dict[str, dict[str, float]] | None:
    """Of each array over the training split, from the records; None if a sample is not in."""
    moments: dict[str, list[list[float]]] = {name: [] for name in store.fields}
    labelled = store.labelled
    for shard in reversed(store.shards):
        done = read_record(store, shard).done
        for index in store.samples(shard):
            if index not in done:
                return None
            if store.columns["split"][index] == SPLITS.index("train"):
                for name, rows in moments.items():
                    if labelled[index] or name not in ("modulus", "mask"):
                        rows.append(done[index]["moments"][name])
    return {name: _pooled(*np.array(rows).T) for name, rows in moments.items() if rows}


def _pooled(
    means: np.ndarray, squares: np.ndarray, least: np.ndarray, greatest: np.ndarray
) -> dict[str, float]:
    return {
        "mean": float(means.mean()),
        "std": float(np.sqrt(max(squares.mean() - means.mean() ** 2, 0))),
        "min": float(least.min()),
        "max": float(greatest.max()),
    }


def split_counts(store: Store) -> str:
    counts = np.bincount(store.columns["split"], minlength=len(SPLITS))
    return ", ".join(f"{count} {name}" for count, name in zip(counts, SPLITS, strict=True))


def markdown_table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = (
        [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row] for row in lines
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _nature(recipe: Recipe) -> tuple[str, str]:
    """A title and a paragraph."""
    title, own = kind_of(recipe).describe(recipe)
    law = "viscoelastic" if recipe.viscous else "elastic"
    space = "axisymmetric" if recipe.domain.axisymmetric else "two-dimensional (plane strain)"
    return title, (
        f"The tissue is linear, {law} and {space}, solved by finite elements to a relative L2 "
        f"error of {100 * recipe.solver.accuracy:g} %. {own}"
    )


def _card(store: Store, statistics: dict[str, dict[str, float]]) -> str:
    recipe, source = store.recipe, store.attrs["phantoms"]["source"]
    title, nature = _nature(recipe)
    if store.images_alone:
        title, held_out = "Imported images of lesions", "No two splits share a `group`."
        nature = "The images are a user's own, resized. The recipe gives only their size."
    elif store.imported:
        title, held_out = "Imported shear waves", "No two splits share a `group`."
        nature = (
            f"The movies are a user's own, resampled to the recipe's grid; {store.labelled.sum()} "
            "have labels. The parameters are those of the circle nearest to each mask."
        )
    elif source == "table with splits":
        held_out = "The table named the splits."
    elif recipe.split.by == "index":
        held_out = "The splits go by index, and hold no values out."
    else:
        name = recipe.split.variable(bool(store.columns["diameter_mm"].any()))
        held_out = f"No two splits share a bin of `{name}` ({recipe.split.bin_width:g} wide)."
    arrays = [
        [f"`{name}`", " × ".join(map(str, (store.count, *shape))), *store.spec(name).attrs.values()]
        for name, shape in store.fields.items()
    ]
    known = {name: store.columns[name] for name in recipe.parameters}
    known = {name: values[np.isfinite(values)] for name, values in known.items()}
    ranges = [[f"`{n}`", values.min(), values.max()] for n, values in known.items() if len(values)]
    training = [[f"`{name}`", *values.values()] for name, values in statistics.items()]
    versions = ", ".join(f"{name} {number}" for name, number in store.attrs["versions"].items())
    # The content of a file is in the recipe attribute, and would swamp the card.
    settings = re.sub(r'"\w{200,}"', '"…"', json.dumps(store.attrs["recipe"], indent=1))
    return f"""# {title}

{store.count} samples: {split_counts(store)}. {held_out}

{nature}

## Arrays

{markdown_table(["array", "shape", "units", "holds"], arrays)}

## Phantoms ({source})

{markdown_table(["parameter", "least", "greatest"], ranges)}

## The training split

{markdown_table(["array", "mean", "std", "min", "max"], training)}

## Made from

Seed {store.seed}; {versions}.

```json
{settings}
```
"""
