"""The filters behind SD-Pose's semantic views. Each maps `rgb` `(B, 3, S, S)` in [0, 1] to that shape and range."""

import kornia
import torch.nn.functional as F
from torch import Tensor


def compute_gray_view(rgb: Tensor) -> Tensor:
    """Return the luminance of `rgb`."""
    return kornia.color.rgb_to_grayscale(rgb).expand_as(rgb)


def compute_sketch_view(rgb: Tensor) -> Tensor:
    """Return the pencil filter of `rgb`: luminance relative to its 5×5 maximum, squared."""
    luminance = kornia.color.rgb_to_grayscale(rgb) + 0.03
    local_maximum = F.max_pool2d(F.max_pool2d(luminance, (5, 1), 1, (2, 0)), (1, 5), 1, (0, 2))
    return (luminance / local_maximum).square().expand_as(rgb)


def compute_edge_view(rgb: Tensor) -> Tensor:
    """Return the Canny edge magnitude of `rgb`, with no threshold, which would depend on exposure."""
    magnitude, _ = kornia.filters.canny(rgb, kernel_size=3, sigma=(0.8, 0.8), hysteresis=False)
    return (magnitude / (magnitude + 0.25)).expand_as(rgb)


VIEW_FILTERS = {
    "rgb": lambda rgb: rgb,
    "gray": compute_gray_view,
    "sketch": compute_sketch_view,
    "edge": compute_edge_view,
}
