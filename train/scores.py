"""Scores per phantom, and their means."""

import csv
import io
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

# For each score: its label, and the decimals that it is shown with.
SCORES = {
    "mae_inclusion_kpa": ("MAE, inclusion, kPa", 2),
    "mae_background_kpa": ("MAE, background, kPa", 2),
    "mae_kpa": ("MAE, kPa", 2),
    "psnr_db": ("PSNR, dB", 2),
    "psnr_inclusion_db": ("PSNR, inclusion, dB", 2),
    "psnr_background_db": ("PSNR, background, dB", 2),
    "psnr_usual_db": ("PSNR, usual, dB", 2),
    "cnr_db": ("CNR, dB", 2),
    "ssim": ("SSIM", 3),
    "ssim_usual": ("SSIM, usual", 3),
    "iou": ("IoU", 3),
    "f1": ("F1", 3),
    "hausdorff_px": ("Hausdorff, pixels", 2),
    "hausdorff_mm": ("Hausdorff, mm", 2),
    "assd_px": ("ASSD, pixels", 3),
    "assd_usual_mm": ("ASSD, usual, mm", 3),
}
METHODS = {"time_of_flight": "time of flight", "first_stage": "first stage", "denoised": "denoised"}
_BY_GROUP = ("mae_inclusion_kpa", "mae_background_kpa", "psnr_db", "iou")
# Contrast is the stiffer of the two moduli over the softer.
_GROUP_EDGES = {"contrast": (1, 1.25, 2, 4, math.inf), "diameter_mm": (0, 5, 8, math.inf)}

type Table = list[list[str]]


@dataclass(frozen=True)
class Scores:
    phantoms: dict[str, np.ndarray]
    """`sample`, the parameters, `contrast`, `in_training_bins` and `lesion_found`."""
    values: dict[str, dict[str, np.ndarray]]
    """For each method and each of its scores, a value a phantom."""

    def means(self, method: str, among: Any = slice(None)) -> dict[str, float | None]:
        """Of the finite values; None if there is none."""
        chosen = {name: values[among] for name, values in self.values[method].items()}
        finite = {name: values[np.isfinite(values)] for name, values in chosen.items()}
        return {name: float(kept.mean()) if len(kept) else None for name, kept in finite.items()}

    def left_out(self, method: str) -> dict[str, int]:
        """For each score, how many phantoms are not in its mean, being infinite or undefined."""
        counts = {name: int(np.sum(~np.isfinite(v))) for name, v in self.values[method].items()}
        return {name: count for name, count in counts.items() if count}

    def groups(self) -> dict[str, np.ndarray]:
        """The phantoms in each range of contrast and of diameter. Empty groups are left out."""
        has = self.phantoms["diameter_mm"] > 0
        found = {"no inclusion": ~has}
        for name, edges in _GROUP_EDGES.items():
            for low, high in itertools.pairwise(edges):
                span = f"{low:g} to {high:g}" if high < math.inf else f"from {low:g}"
                label = f"contrast {span}" if name == "contrast" else f"diameter {span} mm"
                found[label] = has & (low <= self.phantoms[name]) & (self.phantoms[name] < high)
        return {label: among for label, among in found.items() if among.any()}

    def table(self, others: dict[str, dict[str, float]]) -> Table:
        """A row a score, and a column for each method and each of the `others`."""
        means = {METHODS[method]: self.means(method) for method in self.values} | others
        rows = [[SCORES[name][0], *(_shown(m, name) for m in means.values())] for name in SCORES]
        return [["", *means], *rows]

    def group_table(self, method: str) -> Table:
        rows = [[METHODS[method], "phantoms", *(SCORES[name][0] for name in _BY_GROUP)]]
        for label, among in self.groups().items():
            means = self.means(method, among)
            rows.append([label, str(among.sum()), *(_shown(means, name) for name in _BY_GROUP)])
        return rows

    def csv(self) -> str:
        """A row for each phantom and method."""
        text = io.StringIO()
        writer = csv.DictWriter(text, ["method", *self.phantoms, *SCORES])
        writer.writeheader()
        for method, scores in self.values.items():
            columns = {name: values.tolist() for name, values in (self.phantoms | scores).items()}
            for row in zip(*columns.values(), strict=True):
                writer.writerow({"method": method, **dict(zip(columns, row, strict=True))})
        return text.getvalue()


def _shown(means: Any, name: str) -> str:
    return "" if means.get(name) is None else f"{means[name]:.{SCORES[name][1]}f}"
