"""Per-sample random tensors and batched image operations. `like` supplies the batch size and the device."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def to_device(values: object, device: torch.device, dtype: type = np.float32) -> Tensor:
    """Copy array-like `values` to `device` without synchronizing with a GPU."""
    return torch.from_numpy(np.array(values, dtype)).to(device, non_blocking=True)


def sample_uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """Sample `(B, channels, 1, 1)` values uniformly from [`low`, `high`)."""
    return torch.empty(len(like), channels, 1, 1, device=like.device).uniform_(low, high)


def sample_log_uniform(like: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """Sample `(B, channels, 1, 1)` values from [`low`, `high`) with a uniform logarithm."""
    return sample_uniform(like, math.log(low), math.log(high), channels).exp()


def sample_strength(like: Tensor, low: float, high: float) -> Tensor:
    """Sample an effect's strength `(B, 1, 1, 1)` up to `high`. The part of the range below 0 disables the effect."""
    return sample_uniform(like, low, high).clamp(min=0)


def sample_bernoulli(like: Tensor, probability: float) -> Tensor:
    """Sample booleans `(B, 1, 1, 1)` that are true with `probability`."""
    return sample_uniform(like, 0, 1) < probability


def sample_smooth_noise(like: Tensor, cell_count: int, channels: int = 1) -> Tensor:
    """Sample Gaussian noise on a grid of `cell_count` cells per side, upsampled to `(B, channels, H, W)`."""
    identity = torch.eye(cell_count, device=like.device)[None]
    vertical, horizontal = (F.interpolate(identity, size, mode="linear")[0] for size in like.shape[-2:])
    return vertical.T @ (torch.randn(len(like), channels, cell_count, cell_count, device=like.device) @ horizontal)


def transform_channels(matrix: Tensor, image: Tensor) -> Tensor:
    """Apply `matrix` `(B, K, C)` to each pixel of `image` `(B, C, H, W)`."""
    return (matrix @ image.flatten(2)).unflatten(2, image.shape[2:])


def apply_gaussian_blur(image: Tensor, sigma: Tensor) -> Tensor:
    """Blur `image` `(B, C, H, W)` with a per-sample `sigma` `(B, 1, 1, 1)` in pixels."""

    def make_blur_matrix(size: int) -> Tensor:
        indices = torch.arange(size, device=image.device)
        weights = torch.exp((-0.5 * ((indices[:, None] - indices) / sigma).square()).clamp_(min=-30))
        return weights / weights.sum(-1, keepdim=True)

    # Two matrix products are several times faster than a grouped convolution.
    matrices = {size: make_blur_matrix(size) for size in set(image.shape[2:])}
    return matrices[image.shape[2]] @ image @ matrices[image.shape[3]].mT
