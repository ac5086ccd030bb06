"""The interface between a training stage and the training loop."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor, nn


class Stage(nn.Module):
    """A network `net`, any auxiliary network, and their data source and losses."""

    net: nn.Module
    preview_images: Tensor | None = None  # `(N, 3, H, W)` from the latest step, for TensorBoard

    def forward(self, batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return scalar losses on a batch sampled with `rng`. Names that start with `_` are only logged."""
        raise NotImplementedError

    def get_pretrained_parameters(self) -> Iterable[nn.Parameter]:
        """Return the parameters that use a reduced learning rate."""
        return ()

    def freeze(self, modules: Iterable[nn.Module]) -> None:
        """Freeze the parameters and batch statistics of `modules`, and unfreeze all others."""
        self.train().requires_grad_(True)
        for module in modules:
            module.eval().requires_grad_(False)


def get_early_layers(backbone: nn.Module) -> list[nn.Module]:
    """Return the layers of the ResNet `backbone` whose real-image features synthetic data would degrade."""
    return [module for name, module in backbone.named_children() if name in ("conv1", "bn1", "layer1")]
