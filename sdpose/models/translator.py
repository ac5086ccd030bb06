"""The pose-oriented conditional GAN of Papaioannidis et al., which translates a crop to a clean render."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdpose.models.layers import UNet, make_conv_block


class Translator(nn.Module):
    """The generator G. If `object_count` is not 0, a label selects which of the objects in a crop to keep."""

    def __init__(self, object_count: int, channel_count: int = 3) -> None:
        super().__init__()
        self.channel_count = channel_count
        self.stem = nn.Sequential(make_conv_block(channel_count, 16, 4, 2), make_conv_block(16, 32, 4, 2))
        self.identity = nn.Embedding(object_count, 96) if object_count else None
        self.body = UNet([32, 48, 64, 96])
        self.head = nn.Sequential(make_conv_block(32, 32), nn.Conv2d(32, channel_count * 16, 1), nn.PixelShuffle(4))
        # Equal initial weights for a cell's 16 pixels prevent checkerboard artifacts.
        for parameter in self.head[1].parameters():
            parameter.data.copy_(parameter.data[::16].repeat_interleave(16, 0))

    def forward(self, image: Tensor, label: Tensor | None = None) -> Tensor:
        """Translate `image` `(B, C, S, S)` of objects `label` `(B,)`. Input and output are in [0, 1]."""
        identity = None if self.identity is None else self.identity(label)
        return torch.sigmoid(self.head(self.body(self.stem(4 * image - 2), identity)).float() - 2)


class Discriminator(nn.Module):
    """The discriminator D: four convolution blocks, a patch classifier and a quaternion head."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        blocks = [
            nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.LeakyReLU(0.2))
            for a, b in pairwise([2 * channel_count, 16, 32, 64, 96])
        ]
        self.body = nn.Sequential(*blocks)
        self.verdict = nn.Conv2d(96, 1, 1)
        self.quaternion = nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(96 * 9, 4))

    def forward(self, image: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        """Map `image` and `clean` `(B, C, S, S)` to real/fake logits `(B, 1, S/16, S/16)` and quaternions `(B, 4)`."""
        features = self.body(4 * torch.cat([image, clean], 1) - 2)
        return self.verdict(features).float(), F.normalize(self.quaternion(features).float(), dim=1)
