"""CANet weights the features of the semantic views; CENet combines the branches' outputs."""

import torch
from torch import Tensor, nn

from sdpose.models.ccnet import decode_coordinates
from sdpose.models.layers import Residual, make_conv_block


class CANet(nn.Module):
    """Predicts the view weights of equation 4, which are equal at initialization."""

    def __init__(self, view_count: int, width: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(make_conv_block(view_count * width, 64, 1), make_conv_block(64, 64))
        self.hidden = nn.Sequential(nn.Linear(64, 64), nn.ReLU())
        self.scores = nn.Linear(64, view_count)
        nn.init.zeros_(self.scores.weight)
        nn.init.zeros_(self.scores.bias)

    def forward(self, features: Tensor) -> Tensor:
        """Map the deepest `features` `(B, V, width, h, w)` to weights `(B, V)` that sum to 1."""
        return self.scores(self.hidden(self.convolutions(features.flatten(1, 2)).mean((2, 3)))).softmax(1)


class CENet(nn.Module):
    """Combines the logits of `branch_count` branches with per-pixel weights."""

    def __init__(self, branch_count: int) -> None:
        super().__init__()
        self.body = nn.Sequential(make_conv_block(8 * branch_count, 32, 1), Residual(32), Residual(32))
        self.weights = nn.Conv2d(32, branch_count, 1)
        nn.init.zeros_(self.weights.weight)

    def forward(self, branch_logits: Tensor) -> Tensor:
        """Map `branch_logits` `(B, N, C, H, W)` to their weighted mean `(B, C, H, W)`."""
        logits = branch_logits.flatten(0, 1).detach()
        coordinates, std = decode_coordinates(logits)
        summary = torch.cat([4 * coordinates, std.log() + 3, logits[:, -2:].sigmoid()], 1)
        weights = self.weights(self.body(summary.unflatten(0, (-1, branch_logits.shape[1])).flatten(1, 2))).softmax(1)
        return (weights[:, :, None] * branch_logits).sum(1)
