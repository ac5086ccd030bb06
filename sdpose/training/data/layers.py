"""Warping and blending image layers.

Image coordinates span ±1, as in `grid_sample`. A layer `(B, 4, S, S)` is premultiplied radiance and opacity.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.synthesis.tensors import (
    apply_gaussian_blur,
    sample_bernoulli,
    sample_log_uniform,
    sample_strength,
    sample_uniform,
    to_device,
)

OCCLUDER_ROLL_RAD = (-1.5, 1.5)
OCCLUDER_SCALE = (0.5, 1.6)
COPY_SCALE = 0.8  # that of a crop's own object
DROP_SHADOW_SIGMA_CELLS = (0.4, 2.2)
DROP_SHADOW_STRENGTH = (-0.1, 0.9)


class Neighbors(NamedTuple):
    """One layer per crop. Where `is_copy` `(B,)`, it shows that crop's own object, as in a pile."""

    layers: Tensor
    is_copy: Tensor


def make_roll_rotations(angle: Tensor) -> Tensor:
    """Return the rotations `(B, 3, 3)` by `angle` `(B,)` radians about the optical axis."""
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    return torch.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], 1).view(-1, 3, 3)


def make_pixel_centers(size: int, device: torch.device) -> Tensor:
    """Return the image coordinates `(size,)` of the pixel centers along one axis."""
    return (torch.arange(size, device=device) + 0.5) * 2 / size - 1


def make_similarity_grid(rotation: Tensor, scale: Tensor, translation: Tensor, size: int) -> Tensor:
    """Return the grid `(B, size, size, 2)` that moves each image point `p` to `scale * rotation @ p + translation`."""
    inverse = rotation[:, :2, :2].mT / scale[:, None, None]
    centers = make_pixel_centers(size, scale.device)
    columns, rows = ((centers - translation[:, axis, None])[..., None] * inverse[:, None, :, axis] for axis in (0, 1))
    return columns[:, None] + rows[:, :, None]


def warp_maps(maps: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros") -> Tensor:
    """Sample `maps` `(B, C, H, W)` at `grid`."""
    return F.grid_sample(maps, grid, mode, padding_mode, align_corners=False)


def alpha_composite(layer: Tensor, radiance: Tensor) -> Tensor:
    """Blend `layer` over `radiance` `(B, 3, S, S)`."""
    return torch.addcmul(layer[:, :3], radiance, 1 - layer[:, 3:4])


def place_occluders(
    neighbors: Neighbors, distance: tuple[float, float], probability: float, min_aspect_ratio: float = 1.0
) -> Tensor:
    """Roll and scale `neighbors`, and place each with `probability` in the range `distance` from the center.

    Layers are shuffled across the batch, except that a copy stays with its crop and keeps its size and shape.
    """
    layers, is_copy = neighbors
    bearing = sample_uniform(layers, 0, 2 * np.pi).flatten()
    roll = sample_uniform(layers, *OCCLUDER_ROLL_RAD).flatten()
    # An absent layer is moved far outside the image.
    radius = sample_uniform(layers, *distance).flatten(1) + 100 * ~sample_bernoulli(layers, probability).flatten(1)
    radius = radius + 0.4 * is_copy[:, None]  # a copy at the center would make the crop's label ambiguous
    scale = torch.where(is_copy, COPY_SCALE, sample_log_uniform(layers, *OCCLUDER_SCALE).flatten())
    translation = radius * make_roll_rotations(bearing)[:, :2, 0]
    indices = torch.arange(len(layers), device=layers.device)
    indices = torch.where(is_copy, indices, torch.randint_like(indices, len(layers)))
    grid = make_similarity_grid(make_roll_rotations(roll), scale, translation, layers.shape[-1])
    grid[..., 0] /= torch.where(is_copy[:, None, None], 1, sample_uniform(layers, min_aspect_ratio, 1)[..., 0])
    return warp_maps(layers[indices], grid)


def sample_drop_shadow(coverage: Tensor) -> Tensor:
    """Return the light `(B, 1, S, S)` that remains behind `coverage`: its blurred silhouette, offset mostly down."""
    silhouette = F.avg_pool2d(coverage, 4)
    count, size, device = len(silhouette), silhouette.shape[-1], silhouette.device
    translation = (torch.randn(count, 2, device=device) * 1.3 + to_device([0, 1.2], device)) * 2 / size
    scale = torch.ones(count, device=device)
    blurred = apply_gaussian_blur(silhouette, sample_uniform(silhouette, *DROP_SHADOW_SIGMA_CELLS))
    shadow = warp_maps(blurred, make_similarity_grid(make_roll_rotations(0 * scale), scale, translation, size))
    light = 1 - sample_strength(silhouette, *DROP_SHADOW_STRENGTH) * shadow
    return F.interpolate(light, coverage.shape[-2:], mode="bilinear")
