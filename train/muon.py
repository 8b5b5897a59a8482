"""Jordan et al.'s Muon, for convolutions.

PyTorch's own takes only matrices, and works in bfloat16, which most CPUs emulate very slowly.
"""

from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
# The orthogonal step's length, as a multiple of the learning rate.
_STEP = 10 / 3


class Muon(torch.optim.Adam):
    """Orthogonalised momentum for the convolutions' kernels, and Adam for all else."""

    def __init__(self, network: nn.Module, decay: float = 0) -> None:
        super().__init__(network.parameters(), betas=(0.9, 0.99), fused=True)
        layers = (m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Conv3d))
        self.layers, self.decay = [layer for layer in layers if layer.out_channels > 1], decay

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for layer in self.layers:
                weight, gradient = layer.weight, layer.weight.grad
                assert gradient is not None
                # Adam's `load_state_dict` expects a step in every parameter's state.
                fresh = {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
                momentum = self.state.setdefault(weight, fresh)["momentum"]
                ahead = gradient.lerp(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
                update = orthogonalised(
                    ahead.reshape(layer.groups, len(weight) // layer.groups, -1)
                )
                length = _STEP * self.param_groups[0]["lr"]
                weight.mul_(1 - length * self.decay).sub_(update.view(weight.shape), alpha=length)
                weight.grad = None
        super().step()
        return loss


def orthogonalised(matrices: Tensor) -> Tensor:
    """(batch, rows, columns), with singular values brought near one by Newton-Schulz steps.

    Most kernels have far fewer rows than columns, so the steps work on the small Gram matrix.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT.contiguous()
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    gram, total = x @ x.mT, None
    for left in reversed(range(5)):
        step = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        step.diagonal(dim1=1, dim2=2).add_(3.4445)
        total = step if total is None else step @ total
        gram = step @ gram @ step if left else gram
    return total @ x
