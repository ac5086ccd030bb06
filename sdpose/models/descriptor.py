"""The descriptor network F and the quaternion head Q of Papaioannidis et al."""

import torch.nn.functional as F
from torch import Tensor, nn

from sdpose.models.config import DESCRIPTOR_KERNEL_SIZES

HIDDEN_WIDTH = 256


class Descriptor(nn.Module):
    """Embeds images of `size` pixels with `channel_count` channels in `length` dimensions.

    `filters` lists the convolutions' widths. `[16, 7]` is Wohlhart and Lepetit's network plus batch normalization.
    """

    def __init__(self, channel_count: int, size: int, filters: list[int], length: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for width, kernel_size in zip(filters, DESCRIPTOR_KERNEL_SIZES, strict=False):
            layers += [
                nn.Conv2d(channel_count, width, kernel_size, bias=False),
                nn.BatchNorm2d(width),
                nn.MaxPool2d(2),
                nn.ReLU(),
            ]
            channel_count = width
            size = (size - kernel_size + 1) // 2
        self.convolutions = nn.Sequential(*layers)
        self.hidden = nn.Sequential(nn.Flatten(), nn.Linear(channel_count * size * size, HIDDEN_WIDTH), nn.ReLU())
        self.descriptor = nn.Linear(HIDDEN_WIDTH, length)
        self.quaternion = nn.Linear(length, 4)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Map `image` `(B, C, S, S)` in [0, 1] to descriptors `(B, length)` and unit quaternions `(B, 4)`."""
        descriptor = self.descriptor(self.hidden(self.convolutions(image))).float()
        return descriptor, F.normalize(self.quaternion(descriptor).float(), dim=1)
