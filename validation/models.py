"""The model card's tables on both shipped models: `python -m validation.models FOLDER`."""

import re
import sys
from pathlib import Path

import numpy as np

from shearsim.train import evaluate
from shearsim.train.scores import HEADLINES, SCORES
from tools.pages import write_table
from validation.model import BEYOND, COLUMNS, PAGE, Study, movies

SEED = 71
MODELS = "compact", "realistic"
STORES = {
    "`paper`": ("paper", {}),
    "`paper`, with distant walls": ("paper", {"domain": {"margin_mm": 300}}),
    "`realistic`": ("realistic", {}),
}
# Each is scored by the model of the recipe that it changes.
_SMALL = {"kpa": (40, 100), "diameter_mm": (3, 5)}
OTHERS = {
    "`paper`, with 0.5 Pa·s": (
        "paper",
        {"phantom": {"background_pa_s": 0.5, "inclusion_pa_s": 0.5}},
    ),
    "`paper`, with irregular lesions": (
        "paper",
        {"phantom": {"aspect": (0.6, 1), "roughness": 0.15, "spicules": 6, "diameter_mm": (5, 12)}},
    ),
    "`paper`, with 10 % variation": (
        "paper",
        {"phantom": {"background_variation": 0.1, "inclusion_variation": 0.1}},
    ),
    "`realistic`, with a second lesion": (
        "realistic",
        {"phantom": {"diameter_mm": (4, 8), "inclusions": [_SMALL]}},
    ),
    "`realistic`, with a layer": (
        "realistic",
        {"phantom": {"layers": [{"bottom_mm": (11, 15), "kpa": (10, 50)}]}},
    ),
    "`realistic`, with 3 to 6 Pa·s": (
        "realistic",
        {"phantom": {"background_pa_s": (3, 6), "inclusion_pa_s": (3, 6)}},
    ),
}


def scores(store: Path, model: str, snr_db: float | str = 11) -> list[str]:
    """The means of all the maps, and the share that `predict` would withhold."""
    found = evaluate(model, store, snr_db=snr_db, progress=False)
    means = found.scores.means(found.final)
    withheld = 100 * np.mean(found.scores.phantoms["valid"] == 0)
    return [*(f"{means[key]:.{SCORES[key][1]}f}" for key in HEADLINES), f"{withheld:.0f}"]


def main(folder: Path) -> None:
    studies = {
        name: Study(folder, model, SEED, name)
        for name, model in zip(("paper", "realistic"), MODELS, strict=True)
    }

    def store(title: str, count: int) -> Path:
        recipe, changes = (STORES | OTHERS)[title]
        if not changes:
            return studies[recipe].usual()
        return studies[recipe].store(re.sub(r"\W+", " ", title).strip(), count, **changes)

    header = ["phantoms", "weights", *COLUMNS, "% withheld"]
    rows = [[name, m, *scores(store(name, 300), m)] for name in STORES for m in MODELS]
    cirs = Study(folder, "realistic", SEED, "cirs049").store("cirs049", 160)
    rows += [["`cirs049`", m, *scores(cirs, m)] for m in MODELS]
    write_table(PAGE, "both", header, rows)
    rows = []
    for name, (recipe, _) in OTHERS.items():
        model = "compact" if recipe == "paper" else "realistic"
        rows.append([name, model, *scores(store(name, 60), model)])
    write_table(PAGE, "unseen", header, rows)
    study, rows = studies["realistic"], []
    for level in None, 11, 3:
        plain = [study.model.estimate(one).mask.any() for one in movies(study.plain(), level)]
        found = scores(study.usual(), "realistic", level or "clean")
        rows.append([f"{level} dB" if level else "clean", *found, f"{100 * np.mean(plain):.1f}"])
    write_table(PAGE, "levels", ["noise", *COLUMNS, "% withheld", "% given a false lesion"], rows)
    flags = {n: study.invalid(movies(study.store(n, 50, **c))) for n, c in BEYOND.items()}
    rows = [
        [name, f"{100 * flag.mean():.0f}"] for name, flag in (flags | study.mishandled()).items()
    ]
    write_table(PAGE, "beyond", ["50 cases each", "% marked invalid"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
