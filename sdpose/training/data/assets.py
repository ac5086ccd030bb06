"""The compositor's materials on the training device: relit views and background patches."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.synthesis.augmentation import (
    jitter_albedo,
    make_saturation_matrix,
    paint_albedo,
    perturb_surface,
    sample_colors,
    shade_surface,
)
from sdpose.synthesis.tensors import (
    sample_bernoulli,
    sample_log_uniform,
    sample_smooth_noise,
    sample_strength,
    sample_uniform,
    to_device,
    transform_channels,
)
from sdpose.training.data.layers import Neighbors, make_roll_rotations, make_similarity_grid, warp_maps
from sdpose.training.data.view_cache import ViewBatch, ViewCache

BACKGROUND_LOG_SCALE = (-0.7, 0.9)
BACKGROUND_SATURATION = (0.7, 2.2)
BACKGROUND_GAIN = (0.5, 1.15)
CHANNEL_SWAP_PROBABILITY = 0.4
COLLAGE_THRESHOLD = (0, 3)  # in standard deviations of smooth noise
PLAIN_BACKGROUND_PROBABILITY = 0.25
PLAIN_BACKGROUND_CONTRAST = (0.0003, 0.15)  # the weight that the image keeps
PLAIN_BACKGROUND_GAIN = (-0.5, 1.3)  # scales its color; 0 is black
DISTRACTOR_RECOLOR_PROBABILITY = 0.5
CUTOUT_PROBABILITY = 0.2
DISTRACTOR_MESH_WEIGHT = 4  # mesh files are few, so each is sampled more often than a generated shape
TARGET_AS_DISTRACTOR_PROBABILITY = 0.4


class Paint(NamedTuple):
    """A `color` `(B, 3, 1, 1)` for each view, which replaces a colored mesh's own only where `is_forced` `(B,)`."""

    color: Tensor
    is_forced: Tensor


class Assets:
    """Samples layers from `view_cache`, and patches from the RGB uint8 `backgrounds` `(N, S, S, 3)`."""

    def __init__(self, view_cache: ViewCache, backgrounds: np.ndarray, device: torch.device) -> None:
        self.view_cache = view_cache
        self.device = device
        self.backgrounds = torch.from_numpy(backgrounds).to(device).permute(0, 3, 1, 2)
        self.is_colorless = to_device([obj.require_mesh().colors is None for obj in view_cache.objects], device, bool)

    def sample_paint(self, is_forced: np.ndarray) -> Paint:
        """Sample one color for each entry of `is_forced`."""
        flags = to_device(is_forced, self.device, bool)
        return Paint(sample_colors(flags), flags)

    def relight_views(self, views: ViewBatch, grid: Tensor, R: Tensor, paint: Paint) -> tuple[Tensor, Tensor, Tensor]:
        """Warp `views` by `grid`, color them with `paint`, and shade them at the rotations `R`.

        Returns a layer with the geometric coverage as its fifth channel, and the unperturbed albedo and normals.
        """
        maps = warp_maps(views.maps[:, :7].float(), grid)
        coverage = maps[:, 6:] / 255
        straight = maps[:, :6] / maps[:, 6:].clamp(min=1)
        albedo, normal = straight[:, :3], 2 * straight[:, 3:] - 1
        is_painted = (self.is_colorless[views.object_index] | paint.is_forced).view(-1, 1, 1, 1)
        colored_albedo = torch.where(is_painted, paint_albedo(albedo, paint.color), jitter_albedo(albedo))
        radiance, fresnel = shade_surface(*perturb_surface(colored_albedo, normal, coverage), R)
        opacity = coverage * (1 - fresnel)
        return torch.cat([radiance * opacity, opacity, coverage], 1), albedo, normal

    def make_layers(
        self, views: ViewBatch, paint: Paint, is_distractor: np.ndarray, size: int, rng: np.random.Generator
    ) -> Tensor:
        """Relight whole `views`. Where `is_distractor`, some are recolored or filled with a background."""
        zero = torch.zeros_like(views.roll)
        identity = make_similarity_grid(make_roll_rotations(zero), zero + 1, 0 * views.outline[:, 0], size)
        is_recolored = is_distractor & (rng.random(len(zero)) < DISTRACTOR_RECOLOR_PROBABILITY)
        paint = Paint(paint.color, paint.is_forced | to_device(is_recolored, self.device, bool))
        layers = self.relight_views(views, identity, views.R, paint)[0][:, :4]
        is_cutout = is_distractor & (rng.random(len(zero)) < CUTOUT_PROBABILITY)
        cutouts = to_device(np.flatnonzero(is_cutout), self.device, np.int64)
        layers[cutouts, :3] = self.sample_backgrounds(len(cutouts), size, rng) * layers[cutouts, 3:]
        return layers

    def sample_neighbors(
        self, labels: np.ndarray, paint: Paint, is_copy: np.ndarray, size: int, rng: np.random.Generator
    ) -> Neighbors:
        """Sample a layer for each crop: another view of its label in its `paint` where `is_copy`, else any object."""
        count = len(labels)
        is_target = rng.random(count) < TARGET_AS_DISTRACTOR_PROBABILITY
        targets = rng.integers(self.view_cache.target_count, size=count)
        indices = np.where(is_copy, labels, np.where(is_target, targets, self.sample_distractor_indices(count, rng)))
        views = self.view_cache.sample_views(indices, rng, self.device)
        layers = self.make_layers(views, paint, ~is_copy, size, rng)
        return Neighbors(layers, to_device(is_copy, self.device, bool))

    def sample_distractor_indices(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample `count` indices of objects that are not targets."""
        first = self.view_cache.target_count
        weights = self.view_cache.get_sampling_weights(DISTRACTOR_MESH_WEIGHT)[first:]
        return first + rng.choice(len(weights), count, p=weights / weights.sum())

    def sample_backgrounds(self, count: int, size: int, rng: np.random.Generator) -> Tensor:
        """Sample background radiance `(count, 3, size, size)`."""
        image = self._sample_patches(count, size, rng)
        channels = np.tile(range(3), (count, 1))
        is_swapped = rng.random((count, 1)) < CHANNEL_SWAP_PROBABILITY
        swaps = to_device(np.eye(3)[np.where(is_swapped, rng.permuted(channels, axis=1), channels)], self.device)
        saturation = make_saturation_matrix(sample_log_uniform(image, *BACKGROUND_SATURATION))
        colors = saturation * sample_uniform(image, *BACKGROUND_GAIN)[:, 0] / 255
        radiance = transform_channels(colors @ swaps, image).clamp_(0, 1.1).square_()
        # Collages keep the networks from memorizing a small set of backgrounds.
        is_replaced = sample_smooth_noise(radiance, 4) > sample_uniform(radiance, *COLLAGE_THRESHOLD)
        radiance = torch.where(is_replaced, radiance.roll(count // 2, 0), radiance)
        # A table, a conveyor or a black cloth.
        plain = (sample_colors(radiance) * sample_strength(radiance, *PLAIN_BACKGROUND_GAIN)).square()
        contrast = sample_log_uniform(radiance, *PLAIN_BACKGROUND_CONTRAST)
        is_plain = sample_bernoulli(radiance, PLAIN_BACKGROUND_PROBABILITY)
        return torch.lerp(plain, radiance, torch.where(is_plain, contrast, 1))

    def _sample_patches(self, count: int, size: int, rng: np.random.Generator) -> Tensor:
        source_size = self.backgrounds.shape[-1]
        patches = [torch.zeros(0, 3, size, size, device=self.device)]
        for group in filter(len, np.array_split(range(count), 8)):  # a group shares one scale and one gather
            side = min(source_size, int(size * np.exp(rng.uniform(*BACKGROUND_LOG_SCALE))))
            limits = [len(self.backgrounds), source_size - side + 1, source_size - side + 1]
            index, y, x = to_device(rng.integers(limits, size=(len(group), 3)).T, self.device, np.int64)
            patch = self.backgrounds.unfold(2, side, 1).unfold(3, side, 1)[index, :, y, x].float()
            patch = F.interpolate(patch.mT if rng.random() < 0.5 else patch, size, mode="bilinear")
            patches.append(patch.rot90(int(rng.integers(4)), (2, 3)))
        return torch.cat(patches).contiguous()
