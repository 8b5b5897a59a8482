"""What `shearsim segment` writes: masks, overlays, and what is measured from them."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from shearsim.base import InputError, named, suggestion
from shearsim.datasets.cases import Case, Files, Row
from shearsim.datasets.progress import progress_bar
from shearsim.datasets.store import Location
from shearsim.files import occupied, staged
from shearsim.imaging.pairs import MODALITIES
from shearsim.lesion_measures import Measures
from shearsim.overlays import as_png, overlay
from shearsim.train.lesion_sources import Source
from shearsim.train.outliners import Outliner

MEASURES = "measures.csv"
_OURS = re.compile(r"((sample|row|frame)-\d+[.-])*(mask|overlay)\.png|sizes\.png|measures\.csv")


def segment(
    location: Location | None,
    files: Files,
    output: Path,
    *,
    model: str | None = None,
    without: str | None = None,
    split: str | None = None,
    stretch: bool = False,
    saliency: bool = False,
    device: str = "auto",
) -> str:
    """Of a store, a table or these files. Nothing appears unless all can be used."""
    if without not in (None, *MODALITIES):
        raise InputError(f"without: {suggestion(str(without), MODALITIES)}")
    source = _source(location, files, stretch)
    source = source if split is None else source.only(split)
    _require_vacant(target := output.resolve(), source)
    held = source.modalities() - {without}
    outliner = Outliner.open(model or ("hminet" if "hmi" in held else "mrf"), device)
    if "strain" in held - {*outliner.modalities}:
        raise InputError("hminet reads no strain; use --model mrf, or --without strain")
    if saliency and not outliner.models:
        raise InputError("saliency: only hminet has it")
    measures, judges = Measures(), source.judges(outliner)
    with staged(target) as folder, progress_bar(source.size, bool(location), "lesions") as advance:
        for case in source.cases():
            name, (judge, seen) = _name(case), judges(case)
            with named(after=f" ({name})" * bool(name)):
                if not (pair := case.pair.without(*filter(None, [without]))).given:
                    raise InputError(f"without {without}, no image is left")
                mask = judge.mask(pair)
                image, counts = (
                    judge.saliency(pair, case.reference) if saliency else (None, np.zeros(0))
                )
                measures.add(case, mask, seen, counts)
            pictures = Image.fromarray(np.uint8(255) * mask), overlay(case, mask, image)
            for kind, picture in zip(("mask", "overlay"), pictures, strict=True):
                (folder / f"{name}.{kind}.png".lstrip(".")).write_bytes(as_png(picture))
            advance(not case.frame_in_file)
        (folder / MEASURES).write_text(measures.csv(), encoding="utf-8", newline="")
        if figure := measures.sizes_figure():
            figure.savefig(folder / "sizes.png", dpi=110)
    return f"{outliner.name}: {measures}\nwrote {output}"


def _source(location: Location | None, files: Files, stretch: bool) -> Source:
    if location and (given := files.model_dump(exclude_defaults=True)):
        flag = next(iter(given)).replace("_", "-")
        raise InputError(f"--{flag} is for one lesion's files; a store or a table has its own")
    if location:
        return Source.open(location, stretch)
    if not files.paths.keys() - {"mask"}:
        raise InputError("give a store or a table; or else --b-mode, and --hmi or --strain")
    return Source("these files", None, [], [Row(files, {})], stretch)


def _name(case: Case) -> str:
    parts = [f"{key}-{case.labels[key]}" for key in ("sample", "row") if key in case.labels]
    return "-".join(parts + [f"frame-{case.frame_in_file}"] * (case.frame_in_file is not None))


def _require_vacant(output: Path, source: Source) -> None:
    """Only what an earlier call wrote is replaced."""
    if output == Path.cwd().resolve():
        raise InputError("output: give a folder of its own, and not the one that you are in")
    if not occupied(output):
        return
    paths = [path for row in source.rows for some in row.files.paths.values() for path in some]
    if (
        not (output / MEASURES).is_file()
        or not all(_OURS.fullmatch(path.name) for path in output.iterdir())
        or any(output in path.resolve().parents for path in (*paths, Path(source.name)))
    ):
        raise InputError(f"{output} holds other files. It is untouched; give a new folder")
