"""The table of what is measured from each lesion's mask, and over a patient's visits and frames."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from shearsim.base import InputError
from shearsim.datasets.cases import Case
from shearsim.files import csv_text
from shearsim.imaging.lesions import STEADY_FRAMES, displacement_ratio
from shearsim.imaging.metrics import outline_scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Row = dict[str, Any]


class Measures:
    """Printing it gives a summary."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.notes: dict[str, None] = {}
        self._visits: dict[int, dict[float, list[Row]]] = defaultdict(lambda: defaultdict(list))
        self._sequences: dict[Any, list[Row]] = defaultdict(list)
        self._recent: dict[Any, deque[np.ndarray]] = defaultdict(
            lambda: deque(maxlen=STEADY_FRAMES)
        )

    def add(self, case: Case, mask: np.ndarray, seen: bool, salient: Iterable[float]) -> None:
        row = case.labels | _areas("area", mask, case)
        if "area_mm2" in row:
            row["diameter_mm"] = 2 * np.sqrt(row["area_mm2"] / np.pi)
        row |= self._ratio(case, mask)
        if "frame" in row:
            row |= self._steady(case, mask, row)
        if "visit" in row:
            self._visits[case.group][row["visit"]].append(row)
        if case.reference is not None:
            row |= outline_scores(mask, case.reference, case.pixel_mm)
            if seen:
                self.notes["Some scores are of lesions that the run was trained on."] = None
        if case.pair.hmi is not None and not self.rows:
            self.notes[
                "The HMI is read as {} images of {} × {} pixels.".format(*case.pair.hmi.shape)
            ] = None
        self.rows.append(row)
        row |= {f"salient_pixels_{number}": count for number, count in enumerate(salient, 1)}

    def _ratio(self, case: Case, mask: np.ndarray) -> Row:
        if not case.pixel_mm:
            self.notes[
                "Sizes in mm, and the displacement ratio, need the window's depth and width."
            ] = None
        elif case.pair.hmi is not None and case.no_ratio:
            self.notes[f"There is no displacement ratio, as {case.no_ratio}."] = None
        elif case.pair.hmi is not None:
            if np.isnan(ratio := displacement_ratio(case.pair.hmi, mask, case.pixel_mm)):
                self.notes[
                    "A displacement ratio needs a lesion, 2 mm beside it, and values over 0."
                ] = None
            return {"displacement_ratio": ratio}
        return {}

    def _steady(self, case: Case, mask: np.ndarray, row: Row) -> Row:
        """Frames lie in the files of one row, or are the rows of one visit."""
        in_file = case.frame_in_file is not None
        key = (row.get("row"),) if in_file else (case.patient, row.get("visit"))
        self._sequences[key].append(row)
        (recent := self._recent[key]).append(mask)
        if recent[0].shape != mask.shape:
            raise InputError(f"frame {row['frame']:g} is not of the earlier frames' size")
        return _areas("steady_area", np.any(recent, axis=0), case)

    def csv(self) -> str:
        """A visit's ratio is the median over its frames."""
        for visits in self._visits.values():
            each = ([row.get("displacement_ratio", np.nan) for row in v] for v in visits.values())
            finite = ([ratio for ratio in some if np.isfinite(ratio)] for some in each)
            ratios = [np.median(some) if some else np.nan for some in finite]
            for ratio, rows in zip(ratios, visits.values(), strict=True):
                for row in rows:
                    row["ratio_change_percent"] = 100 * (ratio / ratios[0] - 1)
        return csv_text([{k: "" if v != v else v for k, v in row.items()} for row in self.rows])

    def sizes_figure(self) -> "Figure | None":
        if not self._sequences:
            return None
        from matplotlib.figure import Figure

        unit = "mm2" if all("area_mm2" in row for row in self.rows) else "px"
        figure, keys = (
            Figure((6, 3.5), layout="constrained"),
            ("frame", f"area_{unit}", f"steady_area_{unit}"),
        )
        axes = figure.subplots()
        for rows in self._sequences.values():
            frames, each, steady = np.array([[row[key] for key in keys] for row in rows]).T
            axes.plot(frames, each, ".", color=axes.plot(frames, steady)[0].get_color())
        title = f"Each frame, and the union of the last {STEADY_FRAMES}"
        axes.set(title=title, xlabel="frame", ylabel=f"area, {unit.replace('2', '²')}", ylim=0)
        return figure

    def __str__(self) -> str:
        found, first = sum(row["area_px"] > 0 for row in self.rows), self.rows[0]
        what = "frames" if "frame" in first else "images"
        summary = f"a lesion in {found} of {len(self.rows)} {what}"
        if len(self.rows) == 1:
            shown = "area_px", "area_mm2", "diameter_mm", "displacement_ratio", "dice"
            texts = (
                f"{key} {first[key]:.5g}" for key in shown if np.isfinite(first.get(key, np.nan))
            )
            summary = ", ".join(texts) if found else "no lesion found"
        return "\n".join([summary, *self.notes])


def _areas(name: str, mask: np.ndarray, case: Case) -> Row:
    pixels, size = int(mask.sum()), case.pixel_mm
    return {f"{name}_px": pixels} | ({f"{name}_mm2": pixels * size[0] * size[1]} if size else {})
