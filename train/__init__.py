"""Networks that turn wave movies into stiffness maps, and how to fit and score them."""

from typing import TYPE_CHECKING

from shearsim.lazy import on_first_use

if TYPE_CHECKING:
    from shearsim.train.data import WaveDataset
    from shearsim.train.evaluation import evaluate
    from shearsim.train.run import load_model
    from shearsim.train.stages import fit

__all__ = ["WaveDataset", "evaluate", "fit", "load_model"]

__getattr__ = on_first_use(
    __name__,
    {"WaveDataset": "data", "evaluate": "evaluation", "fit": "stages", "load_model": "run"},
)


def __dir__() -> list[str]:
    return __all__
