"""Networks that turn wave movies into stiffness maps, and how to fit and score them."""

from typing import TYPE_CHECKING

from shearsim.lazy import on_first_use

if TYPE_CHECKING:
    from shearsim.train.comparison import compare
    from shearsim.train.data import WaveDataset
    from shearsim.train.evaluation import evaluate
    from shearsim.train.exporting import export_onnx
    from shearsim.train.prediction import predict
    from shearsim.train.run import load_model
    from shearsim.train.stages import fit

__all__ = ["WaveDataset", "compare", "evaluate", "export_onnx", "fit", "load_model", "predict"]

_HOMES = {
    "WaveDataset": "data",
    "compare": "comparison",
    "evaluate": "evaluation",
    "export_onnx": "exporting",
    "fit": "stages",
    "load_model": "run",
    "predict": "prediction",
}
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
