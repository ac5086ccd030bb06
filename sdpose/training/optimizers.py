"""Muon for convolution weights, AdamW for all other parameters."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MAX_MUON_PARAMETER_COUNT = 200_000  # on a CPU, orthogonalizing a larger weight costs more than it gains
PRETRAINED_LR_MULTIPLIER = 0.3


class Muon(torch.optim.Optimizer):
    """Orthogonalized momentum, computed in `dtype`. `lr` is relative to each weight's initial norm.

    `torch.optim.Muon` does not accept convolution weights.
    """

    def __init__(self, groups: list[dict], dtype: torch.dtype) -> None:
        super().__init__(groups, {})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        for group in self.param_groups:
            for weight in (parameter for parameter in group["params"] if parameter.grad is not None):
                state = self.state[weight]
                if not state:
                    state.update(momentum=torch.zeros_like(weight), size=weight.norm())
                direction = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 0.1), 0.9).permute(0, 2, 3, 1)
                update = (
                    _orthogonalize(direction.flatten(1).to(self.dtype)).reshape(direction.shape).permute(0, 3, 1, 2)
                )
                scale = state["size"] / min(len(weight), weight[0].numel()) ** 0.5
                weight.mul_(1 - group["lr"] ** 2).addcmul_(update, scale, value=-group["lr"])


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Approximate the nearest semi-orthogonal matrix by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


def make_optimizers(
    net: nn.Module, learning_rate: float, pretrained: Iterable[nn.Parameter], dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """Return Muon and AdamW for the trainable parameters of `net`.

    `learning_rate` is AdamW's; Muon's is 10 times that. The `pretrained` parameters use a lower rate, which preserves
    features learned from real images.
    """
    pretrained_parameters = set(pretrained)
    muon_groups: dict[float, list[Tensor]] = {1.0: [], PRETRAINED_LR_MULTIPLIER: []}
    adamw_groups: dict[float, list[Tensor]] = {1.0: [], PRETRAINED_LR_MULTIPLIER: []}
    for parameter in (parameter for parameter in net.parameters() if parameter.requires_grad):
        uses_muon = parameter.ndim == 4 and len(parameter) >= 16 and parameter.numel() <= MAX_MUON_PARAMETER_COUNT
        (muon_groups if uses_muon else adamw_groups)[
            PRETRAINED_LR_MULTIPLIER if parameter in pretrained_parameters else 1.0
        ].append(parameter)
    return [
        Muon(
            [
                {"params": params, "lr": 10 * learning_rate * lr_multiplier}
                for lr_multiplier, params in muon_groups.items()
            ],
            dtype,
        ),
        torch.optim.AdamW(
            [{"params": params, "lr": learning_rate * lr_multiplier} for lr_multiplier, params in adamw_groups.items()],
            fused=True,
        ),
    ]
