"""Muon (Jordan et al., 2024) for the hidden layers' matrices, and AdamW for other parameters.

`torch.optim.Muon` would be a second optimizer, whereas the Trainer takes one. It also computes in
bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


class Muon(torch.optim.AdamW):
    """The first parameter group is updated by Muon, and the others by AdamW."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        hidden_matrices: list[nn.Parameter],
        learning_rate: float,
        weight_decay: float,
    ) -> None:
        muon_parameters = set(hidden_matrices)
        adamw_parameters = [weight for weight in parameters if weight not in muon_parameters]
        other_matrices = [weight for weight in adamw_parameters if weight.ndim != 1]
        vectors = [weight for weight in adamw_parameters if weight.ndim == 1]
        # `fused` is set per group. As a constructor argument it would make `GradScaler` delegate
        # unscaling and overflow checks to AdamW's kernel, which the Muon update does not run.
        groups = [
            {"params": hidden_matrices, "weight_decay": weight_decay, "fused": True},
            {"params": other_matrices, "weight_decay": weight_decay, "fused": True},
            {"params": vectors, "weight_decay": 0, "fused": True},
        ]
        super().__init__(groups, learning_rate, betas=(0.9, 0.99))

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group, directions_by_shape = self.param_groups[0], defaultdict(list)
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            nesterov_direction = weight.grad.lerp(momentum, _MOMENTUM)
            directions_by_shape[weight.shape].append((weight, nesterov_direction))
            weight.grad = None  # AdamW skips a parameter without a gradient.
        for shape, pairs in directions_by_shape.items():
            # Matches the RMS of an AdamW update, so that both can share one learning rate.
            step_size = group["lr"] * 0.2 * max(shape) ** 0.5
            updates = _orthogonalize_matrices(torch.stack([direction for _, direction in pairs]))
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=step_size)
        return super().step(closure)


def _orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of [batch, rows, columns] near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize_matrices(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    estimate: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = estimate @ estimate.mT
        estimate = estimate.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), estimate, beta=a)
    return estimate
