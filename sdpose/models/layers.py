"""Building blocks that several networks share."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn


def make_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    """Return convolution, batch normalization and ReLU, padded so that the output size is the input size / `stride`."""
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - stride + 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


class Residual(nn.Module):
    """A convolution block of `width` channels with a skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = make_conv_block(width, width)

    def forward(self, x: Tensor) -> Tensor:
        """Return a tensor of the shape of `x` `(B, width, H, W)`."""
        return x + self.body(x)


class Decoder(nn.Module):
    """Merges a feature pyramid with `widths` channels from the top down."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(make_conv_block(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.merge = nn.ModuleList(make_conv_block(width, width) for width in widths[:-1])

    def forward(self, pyramid: Sequence[Tensor]) -> Tensor:
        """Merge `pyramid` (finest first, halving in size) into a tensor of the shape of its first level."""
        x = pyramid[-1]
        for level in reversed(range(len(self.merge))):
            x = self.merge[level](F.interpolate(self.narrow[level](x), scale_factor=2.0) + pyramid[level])
        return x


class UNet(nn.Module):
    """A U-Net with one level for each of `widths`."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(make_conv_block(a, b, stride=2), Residual(b)) for a, b in pairwise(widths)
        )
        self.up = Decoder(widths)

    def forward(self, x: Tensor, condition: Tensor | None = None) -> Tensor:
        """Return a tensor of the shape of `x`. `condition` `(B, widths[-1])` is added at the bottleneck."""
        pyramid = [x]
        for level in self.down:
            pyramid.append(level(pyramid[-1]))
        if condition is not None:
            pyramid[-1] = pyramid[-1] + condition[:, :, None, None].to(x.dtype)
        return self.up(pyramid)
