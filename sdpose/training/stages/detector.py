"""The detector stage. It trains on small windows of scenes, which have more objects per pixel than full images."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from sdpose.detection.maskrcnn import Detector
from sdpose.training.config import DetectorStageConfig
from sdpose.training.data.batches import Source
from sdpose.training.device import autocast
from sdpose.training.stages.base import Stage, get_early_layers


class DetectorStage(Stage):
    """Trains Mask R-CNN on windows of `source`."""

    net: Detector

    def __init__(self, net: Detector, source: Source, config: DetectorStageConfig) -> None:
        super().__init__()
        self.net = net
        self.source = source
        self.window_size = config.window
        self.freeze(get_early_layers(net.backbone))

    def get_pretrained_parameters(self) -> Iterable[nn.Parameter]:
        """Return the backbone's parameters."""
        return self.net.backbone.parameters()

    def forward(self, batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return Mask R-CNN's five losses on `batch_size` windows."""
        windows = self.source.sample_windows(batch_size, self.window_size, rng)
        self.preview_images = torch.stack([window.image for window in windows])
        targets = [(window.boxes, window.masks, window.labels) for window in windows]
        return self.net.compute_losses(self.preview_images, targets, autocast(self.preview_images.device))
