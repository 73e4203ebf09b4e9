"""Muon (Jordan et al., 2024): momentum, orthogonalised. Torch's own takes no convolutions."""

import math
from collections.abc import Iterable
from typing import Any

import torch

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the authors' quintic, which lifts small singular values fastest
NEWTON_SCHULZ_STEPS = 4
ADAMW_STEP_RMS = 0.2  # Liu et al., 2025: at this size, AdamW's learning rates carry over


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], precision: torch.dtype) -> None:
        super().__init__(groups, {})
        self._precision = precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                update = _orthogonal(weight.grad.lerp(momentum, MOMENTUM).flatten(1).to(self._precision))
                size = group["lr"] * ADAMW_STEP_RMS * math.sqrt(max(update.shape))
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(weight.shape), alpha=size)


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (torch.linalg.norm(matrix) + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
