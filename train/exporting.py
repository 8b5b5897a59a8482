"""A compact model as ONNX, for programs that have no PyTorch."""

import json
import logging
import os
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from shearsim.base import InputError
from shearsim.files import write_atomically
from shearsim.train.models import CompactModel
from shearsim.train.run import Run
from shearsim.train.validity import outside

OPSET = 18


class _Checked(nn.Module):
    """With the checks that belong to the network: the ranges, and its familiarity."""

    def __init__(self, model: CompactModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, displacement: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        modulus, mask, strangeness = self.model(displacement)
        valid = strangeness <= 1
        limits = self.model.grid, self.model.settings.valid
        for _, beyond in outside(modulus, mask.float(), *limits).values():
            valid = valid & ~beyond
        kept = valid[:, None, None]
        return torch.where(kept, modulus, torch.nan), mask & kept, valid


def export_onnx(run: str | os.PathLike[str] | None, output: str | os.PathLike[str]) -> None:
    """The graph takes `displacement` (batch, push, time, axial, lateral) on the model's grid.

    It gives `modulus` in kPa, `mask` and `valid`. That has the checks of range and familiarity,
    and not those of `imaging.wave_checks`.
    """
    opened = Run.open(run)
    if not isinstance(model := opened.load(), CompactModel):
        raise InputError(f"{run} is {opened.settings.model}; only compact models export to ONNX")
    if not model.familiarity.whitening.any():
        raise InputError(f"{run} is not finished; run train again to resume it")
    # It reports on optional libraries, and on its own inner workings.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _Checked(model).eval(),
            (torch.ones(2, *opened.grid.shape),),
            input_names=[opened.grid.quantity],
            output_names=["modulus", "mask", "valid"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program
    program.model.metadata_props["grid"] = json.dumps(opened.grid.model_dump())
    # The nodes' notes hold the paths of this machine's source files.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    write_atomically(Path(output), program.model_proto.SerializeToString())
