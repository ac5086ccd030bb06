"""The compositor's foreground providers: relit views, and cached crops of a BOP split."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.render.reference import shade_headlight
from sdpose.synthesis.augmentation import jitter_albedo
from sdpose.synthesis.tensors import (
    sample_smooth_noise,
    sample_uniform,
    to_device,
    transform_channels,
)
from sdpose.training.data.assets import Assets, Paint
from sdpose.training.data.bop_cache import MAX_TILE_OBJECT_COUNT, TILE_SIZE_PX, cache_split
from sdpose.training.data.bop_source import BopSource, resample_missing_labels
from sdpose.training.data.layers import Neighbors, alpha_composite, place_occluders, sample_drop_shadow, warp_maps
from sdpose.training.data.view_cache import ViewBatch

NEIGHBOR_DISTANCE = (0.5, 1.3)  # of the distractors behind a crop's object
NEIGHBOR_PROBABILITY = 0.6
WINDOW_SIDE_TILES = (0.6, 1)
MIN_LAYER_CONTRAST = 0.07  # the mean change of the pixel values that a labeled layer covers
LOG_EXPOSURE = (-0.2, 0.9)
LOG_EXPOSURE_VARIATION = (0, 0.35)


class Foreground(NamedTuple):
    """A batch of crops before occluders are added. Each field is `(B, C, S, S)`."""

    radiance: Tensor
    clean: Tensor
    amodal_mask: Tensor
    visible_mask: Tensor


@dataclass
class SceneCanvas:
    """A batch of windows under construction. Each list has one batched tensor per layer, back to front."""

    radiance: Tensor
    masks: list[Tensor] = field(default_factory=list)
    boxes: list[Tensor] = field(default_factory=list)
    labels: list[Tensor] = field(default_factory=list)

    def add_layer(self, layer: Tensor, boxes: Tensor, labels: Tensor) -> None:
        """Draw `layer` `(N, 4, S, S)`, with its `boxes` `(N, 4)` and `labels` `(N,)`, into the first N windows."""
        count, padding = len(layer), len(self.radiance) - len(layer)
        behind = self.radiance[:count]
        composite = alpha_composite(layer, behind * sample_drop_shadow(layer[:, 3:]))
        # A label on an invisible object would teach the detector to fire on any dark area.
        change = (composite[..., ::4, ::4].sqrt() - behind[..., ::4, ::4].sqrt()).abs().amax(1)
        opacity = layer[:, 3, ::4, ::4]
        is_visible = (change * opacity).sum((1, 2)) > MIN_LAYER_CONTRAST * opacity.sum((1, 2))
        self.radiance[:count] = composite
        self.masks.append(F.pad((layer[:, 3] > 0.5) & is_visible[:, None, None], (0, 0, 0, 0, 0, padding)))
        self.boxes.append(F.pad(boxes, (0, 0, 0, padding)))
        self.labels.append(F.pad(labels, (0, padding)))


class ForegroundProvider(Protocol):
    """Supplies the labeled content to which the compositor adds occluders and a camera."""

    available_labels: list[int]
    occluder_probability_scale: float
    max_layer_count: int  # added to a canvas

    def sample_views(self, labels: np.ndarray, rng: np.random.Generator) -> ViewBatch:
        """Sample one view of each object index in `labels`."""

    def compose_foreground(
        self,
        views: ViewBatch,
        grid: Tensor,
        R: Tensor,
        neighbors: Neighbors,
        paint: Paint,
        rng: np.random.Generator,
    ) -> Foreground:
        """Warp `views` by `grid` to the rotations `R`, and give them lighting and a background."""

    def sample_canvas(self, count: int, size: int, rng: np.random.Generator) -> SceneCanvas:
        """Sample the initial content of `count` windows of `size` pixels."""


class RelitViews:
    """A `ForegroundProvider` that shades pre-rendered views over random backgrounds."""

    occluder_probability_scale = 1.0
    max_layer_count = 10

    def __init__(self, assets: Assets) -> None:
        self.assets = assets
        self.available_labels = list(range(assets.view_cache.target_count))

    def sample_views(self, labels: np.ndarray, rng: np.random.Generator) -> ViewBatch:
        """Sample one pre-rendered view of each object index in `labels`."""
        return self.assets.view_cache.sample_views(labels, rng, self.assets.device)

    def compose_foreground(
        self,
        views: ViewBatch,
        grid: Tensor,
        R: Tensor,
        neighbors: Neighbors,
        paint: Paint,
        rng: np.random.Generator,
    ) -> Foreground:
        """Blend each relit view, with a drop shadow, over a background and up to two `neighbors`."""
        layer, albedo, normal = self.assets.relight_views(views, grid, R, paint)
        mask = layer[:, 4:]
        radiance = self.assets.sample_backgrounds(len(grid), grid.shape[1], rng)
        for _ in range(2):
            radiance = alpha_composite(place_occluders(neighbors, NEIGHBOR_DISTANCE, NEIGHBOR_PROBABILITY), radiance)
        clean = shade_headlight(albedo, transform_channels(R[:, 2:], F.normalize(normal))) * mask
        return Foreground(alpha_composite(layer, radiance * sample_drop_shadow(mask)), clean, mask, mask)

    def sample_canvas(self, count: int, size: int, rng: np.random.Generator) -> SceneCanvas:
        """Sample backgrounds without objects."""
        return SceneCanvas(self.assets.sample_backgrounds(count, size, rng))


class CachedBopCrops:
    """A `ForegroundProvider` that crops `split` once, into `directory`, so that a GPU does not wait for the CPU."""

    # The split's scenes already contain occlusion.
    occluder_probability_scale = 0.5
    max_layer_count = 3

    def __init__(self, split: BopSource, directory: Path, seed: int) -> None:
        self.available_labels = split.available_labels
        self.device = split.device
        self.instance_crops, self.tiles = cache_split(split, directory, seed)

    def sample_views(self, labels: np.ndarray, rng: np.random.Generator) -> ViewBatch:
        """Sample one instance crop of each object index in `labels`, or of another object if the split lacks it."""
        labels = resample_missing_labels(labels, self.available_labels, rng)
        file_indices = (labels[:, None] == self.available_labels).argmax(1)
        fields = self.instance_crops.sample_records(file_indices, rng, self.device)
        return ViewBatch(to_device(labels, self.device, np.int64), **fields)

    def compose_foreground(
        self,
        views: ViewBatch,
        grid: Tensor,
        R: Tensor,
        neighbors: Neighbors,
        paint: Paint,
        rng: np.random.Generator,
    ) -> Foreground:
        """Warp the instance crops, which have their own background, and jitter their lighting."""
        maps = views.maps[:, :8] / 255
        image = warp_maps(maps[:, :3], grid, padding_mode="reflection")
        clean, amodal_mask, visible_mask = warp_maps(maps[:, 3:], grid).split([3, 1, 1], 1)
        return Foreground(_jitter_lighting(image, visible_mask), clean, amodal_mask, visible_mask.minimum(amodal_mask))

    def sample_canvas(self, count: int, size: int, rng: np.random.Generator) -> SceneCanvas:
        """Sample windows of the cached tiles, with their objects' labels."""
        tiles = self.tiles.sample_records(rng.integers(len(self.tiles.paths), size=count), rng, self.device)
        side = sample_uniform(tiles["maps"], *WINDOW_SIDE_TILES)[:, 0]
        corner = (1 - side) * torch.rand(count, 1, 2, device=self.device)
        xy = 2 * (corner + side * (torch.arange(size, device=self.device)[:, None] + 0.5) / size) - 1
        grid = torch.stack(torch.broadcast_tensors(xy[:, None, :, 0], xy[:, :, None, 1]), 3)
        image = warp_maps(tiles["maps"][:, :3] / 255, grid, padding_mode="border")
        instance_ids = warp_maps(tiles["maps"][:, 3:].float(), grid, "nearest")
        masks = instance_ids == torch.arange(1, MAX_TILE_OBJECT_COUNT + 1, device=self.device)[:, None, None]
        boxes = (tiles["boxes"] / TILE_SIZE_PX - corner.repeat(1, 1, 2)) / side * size
        radiance = _jitter_lighting(image, (instance_ids > 0).float())
        return SceneCanvas(radiance, list(masks.unbind(1)), list(boxes.unbind(1)), list(tiles["labels"].unbind(1)))


def _jitter_lighting(image: Tensor, object_mask: Tensor) -> Tensor:
    """Convert `image` to unevenly exposed radiance, and jitter the colors inside `object_mask` independently."""
    image = torch.lerp(image, jitter_albedo(image), object_mask)
    log_exposure = sample_uniform(image, *LOG_EXPOSURE)
    log_exposure = log_exposure + sample_uniform(image, *LOG_EXPOSURE_VARIATION) * sample_smooth_noise(image, 4)
    return image.square() * log_exposure.exp()
