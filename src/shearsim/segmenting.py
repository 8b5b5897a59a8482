"""What `shearsim segment` writes: masks, overlays, and what is measured from them."""

import itertools
import re
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shearsim.base import InputError, named, suggestion
from shearsim.datasets.cases import Case, Files, Row
from shearsim.datasets.progress import progress_bar
from shearsim.datasets.store import Location
from shearsim.files import csv_text, occupied, staged
from shearsim.imaging.lesions import STEADY_FRAMES, displacement_ratio
from shearsim.imaging.metrics import outline_scores
from shearsim.imaging.pairs import MODALITIES
from shearsim.overlays import as_png, overlay
from shearsim.train.lesion_sources import Source
from shearsim.train.outliners import Outliner

MEASURES = "measures.csv"
_OURS = re.compile(r"((sample|row|frame)-\d+[.-])*(mask|overlay)\.png|sizes\.png|measures\.csv")

type Measures = dict[str, Any]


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
    if bool(location) == bool(files.paths.keys() - {"mask"}) or (location and files != Files()):
        raise InputError("give a store or a table; or else --b-mode, and --hmi or --strain")
    if without not in (None, *MODALITIES):
        raise InputError(f"without: {suggestion(str(without), MODALITIES)}")
    one = Source(None, [], [Row(files, {})], stretch)
    source = Source.open(location, split, stretch) if location else one
    _require_vacant(output, source)
    held = source.store.fields if source.store else {n for r in source.rows for n in r.files.paths}
    outliner = Outliner.open(model or ("hminet" if "hmi" in held else "mrf"), device)
    if unread := {*MODALITIES} & {*held} - {*outliner.modalities, without} & {"strain"}:
        raise InputError(f"hminet reads no {unread.pop()}; use --model mrf, or --without strain")
    if saliency and not outliner.models:
        raise InputError("saliency: only hminet has it")
    rows, notes, history, judges = [], dict[str, None](), _History(), source.judges(outliner)
    with staged(output) as folder, progress_bar(source.size, bool(location), "lesions") as advance:
        for case in source.cases():
            name = "-".join(f"{k}-{v}" for k, v in case.labels.items() if k in ("sample", "row"))
            name = "-".join(filter(None, [name, _frame(case)]))
            judge = judges.get(int(case.labels.get("sample", -1)), outliner)
            with named(after=f" ({name})" * bool(name)):
                pair = case.pair.without(*filter(None, [without]))
                if not pair.given:
                    raise InputError(f"without {without}, no image is left")
                mask, extra, shown = judge.mask(pair), {}, None
                if saliency:
                    if case.reference is None:
                        raise InputError("saliency: it needs a reference mask")
                    shown, counts = judge.models[0].saliency(pair, case.reference)
                    extra = {f"salient_pixels_{n}": count for n, count in enumerate(counts, 1)}
            rows.append(history.after(_measures(case, mask, notes), mask) | extra)
            pictures = {"mask": Image.fromarray(np.uint8(255) * mask)}
            for kind, picture in (pictures | {"overlay": overlay(case, mask, shown)}).items():
                (folder / f"{name}.{kind}.png".lstrip(".")).write_bytes(as_png(picture))
            advance(not case.labels.get("frame") or bool(location))
        blank = [{k: "" if v != v else v for k, v in row.items()} for row in rows]
        (folder / MEASURES).write_text(csv_text(blank), encoding="utf-8", newline="")
        if "frame" in rows[0]:
            _draw_sizes(rows, folder / "sizes.png")
    return "\n".join([_summary(outliner, rows), *notes, f"wrote {output}"])


def _frame(case: Case) -> str:
    """A table's frames have a row each, and their numbers may be times."""
    return f"frame-{frame}" if isinstance(frame := case.labels.get("frame"), int) else ""


def _require_vacant(output: Path, source: Source) -> None:
    """Only what an earlier call wrote is replaced."""
    if not occupied(output):
        return
    paths = (path for row in source.rows for some in row.files.paths.values() for path in some)
    if (
        not (output / MEASURES).is_file()
        or not all(_OURS.fullmatch(path.name) for path in output.iterdir())
        or any(output.resolve() in path.resolve().parents for path in paths)
    ):
        raise InputError(f"{output} holds other files. It is untouched; give a new folder")


def _measures(case: Case, mask: np.ndarray, notes: dict[str, None]) -> Measures:
    found: Measures = case.labels | {"area_px": int(mask.sum())}
    if pixel_mm := case.pixel_mm:
        area = mask.sum() * pixel_mm[0] * pixel_mm[1]
        found |= {"area_mm2": area, "diameter_mm": 2 * np.sqrt(area / np.pi)}
        found["pixel_mm2"] = pixel_mm[0] * pixel_mm[1]
    else:
        notes["Sizes in mm, and the displacement ratio, need the window's depth and width."] = None
    if case.pair.hmi is not None and not case.proportional:
        notes["A picture's grey levels give no displacement ratio; that needs an array."] = None
    elif case.pair.hmi is not None and pixel_mm:
        found["displacement_ratio"] = ratio = displacement_ratio(case.pair.hmi, mask, pixel_mm)
        if np.isnan(ratio) and mask.any():
            notes["A displacement ratio needs positive values, and 2 mm beside the lesion."] = None
    if case.reference is not None:
        found |= outline_scores(mask, case.reference, pixel_mm)
    return found


class _History:
    """What follows from a patient's earlier rows."""

    def __init__(self) -> None:
        self.first: dict[Any, float] = {}
        self.masks: dict[Any, deque[np.ndarray]] = defaultdict(lambda: deque(maxlen=STEADY_FRAMES))

    def after(self, row: Measures, mask: np.ndarray) -> Measures:
        if "visit" in row:
            ratio = row.get("displacement_ratio", np.nan)
            row["ratio_change_percent"] = 100 * (
                ratio / self.first.setdefault(row["group"], ratio) - 1
            )
        if "frame" in row:
            (recent := self.masks[_sequence(row)]).append(mask)
            if recent[0].shape != mask.shape:
                raise InputError(f"frame {row['frame']:g} is not of the earlier frames' size")
            row["steady_area_px"] = pixels = int(np.any(recent, axis=0).sum())
            if row.get("pixel_mm2"):
                row["steady_area_mm2"] = pixels * row["pixel_mm2"]
        row.pop("pixel_mm2", None)
        return row


def _sequence(row: Measures) -> tuple[Any, ...]:
    """Frames are the rows of one visit, or lie in the files of one row."""
    return row.get("group"), row.get("visit"), isinstance(row["frame"], int) and row.get("row")


def _draw_sizes(rows: list[Measures], path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in rows if "frame" in row]
    unit = "mm2" if all("area_mm2" in row for row in rows) else "px"
    figure = Figure((6, 3.5), layout="constrained")
    axes = figure.subplots()
    for _, some in itertools.groupby(sorted(rows, key=lambda r: str(_sequence(r))), _sequence):
        keys = "frame", f"area_{unit}", f"steady_area_{unit}"
        frames, each, steady = np.array([[row[key] for key in keys] for row in some]).T
        axes.plot(frames, each, ".", color=axes.plot(frames, steady)[0].get_color())
    title = f"Each frame, and the union of the last {STEADY_FRAMES}"
    axes.set(title=title, xlabel="frame", ylabel=f"area, {unit.replace('2', '²')}", ylim=0)
    figure.savefig(path, dpi=110)


def _summary(outliner: Outliner, rows: list[Measures]) -> str:
    if len(rows) == 1:
        shown = [
            f"{key} {value:.5g}" for key, value in rows[0].items() if key[:3] not in ("gro", "sal")
        ]
        return f"{outliner.name}: {', '.join(shown) if rows[0]['area_px'] else 'no lesion found'}"
    found = sum(row["area_px"] > 0 for row in rows)
    dice = [row["dice"] for row in rows if np.isfinite(row.get("dice", np.nan))]
    scored = f"; mean Dice {np.mean(dice):.3f} against {len(dice)} masks" if dice else ""
    return f"{outliner.name}: a lesion in {found} of {len(rows)}{scored}"
