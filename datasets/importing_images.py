"""Making a store from users' own images of lesions, to train on."""

import functools
from pathlib import Path

import numpy as np

from shearsim.base import InputError, named
from shearsim.datasets.cases import Case, read_rows
from shearsim.datasets.importing import unspooled, vacant, write_imported
from shearsim.datasets.kinds import Arrays
from shearsim.datasets.labels import Labels
from shearsim.datasets.progress import progress_bar
from shearsim.datasets.ranges import PARAMETERS
from shearsim.datasets.recipe import Recipe, load_recipe
from shearsim.datasets.scans import Scan, code_of, splits_by_group
from shearsim.datasets.store import Folder, Location
from shearsim.files import staged
from shearsim.imaging.pairs import resized


def import_images(table: Path, location: Location, stretch: bool, progress: bool) -> None:
    """They are resized to the `harmonic` recipe's. Nothing appears unless all can be used."""
    rows, target = read_rows(table), vacant(location)
    kept = load_recipe("harmonic").model_dump(exclude={"phantom", "vary"})
    recipe = Recipe(**kept | {"split": {"by": "index"}})
    scans, groups, images, codes = [], [], [], []
    with staged(target) as folder, progress_bar(len(rows), progress, "lesions") as advance:
        for number, row in enumerate(rows):
            with named(after=row.where):
                if not row.files.mask or not (row.files.b_mode or row.files.hmi):
                    raise InputError("a lesion to train on needs a mask, and b_mode or hmi")
            (case,) = row.cases(stretch)
            fields = _fields(case)
            np.savez(folder.parent / str(number), **fields)  # type: ignore[arg-type]
            codes.append({name: code_of(one) for name, one in fields.items()})
            images.append(codes[-1]["hmi" if row.files.hmi else "b_mode"])
            groups.append(case.group)
            files = next(iter(row.files.paths.values()))
            scans.append(
                Scan(files, Labels(mask=row.files.mask), row.patient, row.split, row.where)
            )
            advance(1)
        columns = dict.fromkeys(PARAMETERS, np.full(len(rows), np.nan))
        columns |= {"split": splits_by_group(scans, groups, images), "group": np.array(groups)}
        take = functools.partial(unspooled, folder.parent)
        write_imported(Folder(str(folder)), recipe, columns, codes, take)


def _fields(case: Case) -> Arrays:
    b_mode, hmi = case.as_imported()
    assert case.reference is not None
    return {
        "b_mode": b_mode,
        "hmi": hmi,
        "mask": (resized(case.reference, b_mode.shape) > 0.5).astype(np.uint8),
        "window_mm": np.array(case.window_mm or (0, 0), np.float32),
    }
