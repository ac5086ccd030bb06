"""Synthetic training samples: framing, occluders, truncation and a camera, applied on the training device."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.geometry.crop_camera import BOX_CROP_SCALE, DIAMETER_CROP_SCALE
from sdpose.synthesis.augmentation import simulate_camera
from sdpose.synthesis.tensors import sample_bernoulli, sample_log_uniform, sample_uniform, to_device
from sdpose.training.data.assets import Assets, Paint
from sdpose.training.data.batches import CropBatch, DetectionSample
from sdpose.training.data.bop_source import MIN_MASK_AREA_PX
from sdpose.training.data.foregrounds import ForegroundProvider, SceneCanvas
from sdpose.training.data.layers import (
    alpha_composite,
    make_pixel_centers,
    make_roll_rotations,
    make_similarity_grid,
    place_occluders,
    warp_maps,
)
from sdpose.training.data.view_cache import DEPTH_LEVELS_PER_DIAMETER, ViewBatch


class OccluderDistribution(NamedTuple):
    """The arguments of `place_occluders` for one layer in front of a crop's object."""

    distance: tuple[float, float]
    probability: float
    min_aspect_ratio: float


OCCLUDERS = (
    OccluderDistribution((0.45, 1.35), 0.5, 1),
    OccluderDistribution((0.45, 1.35), 0.25, 1),
    OccluderDistribution((0, 0.7), 0.3, 0.3),  # a thin one across the object
)
MIN_CROP_VISIBLE_FRACTION = 0.22
PILE_PROBABILITY = 0.12  # that a sample shows only copies of one object
BOX_ERROR_STD = 0.1  # in half crop sides, and as a logarithm of scale
BOX_ERROR_SCALE = (0.4, 1.2)
TRUNCATION_PROBABILITY = 0.02  # per side
TRUNCATED_FRACTION = (-0.15, 0.55)

LAYER_SIZE_PX = 96
OBJECT_SIZE_PX = (38, 135)  # of a window's typical object
RELATIVE_OBJECT_SIZE = (0.6, 1.6)  # the limits on an object's diameter over the median one
OBJECT_SIZE_JITTER = (0.7, 1.3)
SPARSE_WINDOW_PROBABILITY = 0.35  # of a window with at most 3 layers, which may be empty
PILE_VIEW_COUNT = 6
OVERLAP_PROBABILITY = 0.4  # that a layer is placed near the previous one
MIN_WINDOW_VISIBLE_FRACTION = 0.15


class CompositeSource:
    """Composites `foregrounds` with layers from `assets`.

    Crops are framed by the object's box or, if `centered`, by its center and diameter.
    """

    def __init__(self, assets: Assets, foregrounds: ForegroundProvider, centered: bool = False) -> None:
        self.assets, self.foregrounds, self.centered = assets, foregrounds, centered
        self.view_cache, self.device = assets.view_cache, assets.device
        self.objects = self.view_cache.objects
        self.available_labels = foregrounds.available_labels
        self.centers = to_device([obj.center for obj in self.objects], self.device)
        self.diameters = to_device([obj.diameter for obj in self.objects], self.device)

    def sample_crops(
        self, labels: np.ndarray, size: int, rng: np.random.Generator, recolor: np.ndarray | None = None
    ) -> CropBatch:
        """Sample a crop of `size` pixels for each object index in `labels`, in a random color where `recolor`."""
        views = self.foregrounds.sample_views(labels, rng)
        roll = _sample_roll(views.roll)
        low, high, image_corners = sample_truncation(*(views.outline @ roll[:, :2, :2].mT).aminmax(dim=1))
        scale, translation = self._sample_framing(views, low, high)
        grid = make_similarity_grid(roll, scale, translation, size)
        R = roll @ views.R

        paint = self.assets.sample_paint(np.zeros(len(labels), bool) if recolor is None else recolor)
        neighbors = self.assets.sample_neighbors(labels, paint, rng.random(len(labels)) < PILE_PROBABILITY, size, rng)
        foreground = self.foregrounds.compose_foreground(views, grid, R, neighbors, paint, rng)
        radiance, clean, amodal_mask, visible_mask = foreground
        min_visible_area = MIN_CROP_VISIBLE_FRACTION * amodal_mask.sum((1, 2, 3), keepdim=True)
        for distance, probability, min_aspect_ratio in OCCLUDERS:
            probability *= self.foregrounds.occluder_probability_scale
            occluder = place_occluders(neighbors, distance, probability, min_aspect_ratio)
            remaining_mask = visible_mask * (1 - occluder[:, 3:])
            is_accepted = remaining_mask.sum((1, 2, 3), keepdim=True) > min_visible_area
            radiance = alpha_composite(occluder * is_accepted, radiance)
            visible_mask = torch.where(is_accepted, remaining_mask, visible_mask)
        image_mask = _make_box_mask(image_corners * scale[:, None, None] + translation[:, None], size)

        levels = warp_maps(views.maps[:, -1:].float(), grid, "nearest")
        mm_per_level = (self.diameters[views.object_index] / DEPTH_LEVELS_PER_DIAMETER).view(-1, 1, 1, 1)
        return CropBatch(
            image=simulate_camera(radiance, size / 48) * image_mask,
            clean=clean,
            amodal_mask=amodal_mask,
            visible_mask=visible_mask * image_mask,
            depth=(views.distance.view(-1, 1, 1, 1) + (levels - 128) * mm_per_level) * (levels > 0),
            label=views.object_index,
            R=R,
            t=F.pad(views.distance[:, None], (2, 0)) - (R @ self.centers[views.object_index, :, None])[..., 0],
            focal=views.focal * scale * size / 2,
            principal_point=(translation + 1) * size / 2 - 0.5,
        )

    def sample_windows(self, count: int, size: int, rng: np.random.Generator) -> list[DetectionSample]:
        """Sample `count` windows of `size` pixels, in which targets and distractors occlude each other."""
        target_count, max_layer_count = self.view_cache.target_count, self.foregrounds.max_layer_count
        views, layers, indices = self._sample_layer_pool(count, max_layer_count, rng)
        relative_sizes = self.diameters[views.object_index] / self.diameters[:target_count].median()

        canvas = self.foregrounds.sample_canvas(count, size, rng)
        base_scale = sample_log_uniform(canvas.radiance, OBJECT_SIZE_PX[0] / size, OBJECT_SIZE_PX[1] / size).flatten()
        is_sparse = rng.random(count) < SPARSE_WINDOW_PROBABILITY
        dense_counts = rng.integers(max_layer_count // 2, max_layer_count + 1, count)
        # In descending order, so that each layer is drawn only into a prefix of the batch.
        layer_counts = -np.sort(-np.where(is_sparse, rng.integers(4, size=count), dense_counts))
        translation = torch.zeros(count, 2, device=self.device)
        for depth_order in range(max(layer_counts[0], 1)):
            window_count = max(int((layer_counts > depth_order).sum()), 1)
            index = indices[depth_order, :window_count]
            scale = base_scale[:window_count] * relative_sizes[index].clamp(*RELATIVE_OBJECT_SIZE)
            scale = scale * sample_log_uniform(scale, *OBJECT_SIZE_JITTER).flatten()
            roll = _sample_roll(views.roll[index])
            translation = _sample_next_position(translation[:window_count], scale)
            layer = warp_maps(layers[index], make_similarity_grid(roll, scale, translation, size))
            outline = scale[:, None, None] * views.outline[index] @ roll[:, :2, :2].mT + translation[:, None]
            boxes = (torch.cat(outline.aminmax(dim=1), 1) + 1) * size / 2
            canvas.add_layer(layer, boxes, views.object_index[index])
        targets_by_window = _extract_targets(canvas, target_count)
        images = simulate_camera(canvas.radiance, 1.2)
        return [DetectionSample(*fields) for fields in zip(images, *targets_by_window, strict=True)]

    def _sample_layer_pool(
        self, window_count: int, layer_count: int, rng: np.random.Generator
    ) -> tuple[ViewBatch, Tensor, Tensor]:
        """Relight a pool of views that all windows share; also return their indices `(layer_count, window_count)`."""
        is_pile = rng.random(window_count) < PILE_PROBABILITY
        pile_count, shared_count = int(is_pile.sum()), 4 * window_count
        # The pool holds targets, then distractors, then the views of each pile.
        targets = rng.integers(self.view_cache.target_count, size=3 * window_count)
        distractors = self.assets.sample_distractor_indices(window_count, rng)
        pool = np.concatenate([targets, distractors, targets[:pile_count].repeat(PILE_VIEW_COUNT)])
        views = self.view_cache.sample_views(pool, rng, self.device)
        color, is_forced = self.assets.sample_paint(np.zeros(len(pool), bool))
        color[shared_count:] = color[:pile_count].repeat_interleave(PILE_VIEW_COUNT, 0)
        is_distractor = pool >= self.view_cache.target_count
        layers = self.assets.make_layers(views, Paint(color, is_forced), is_distractor, LAYER_SIZE_PX, rng)

        indices = rng.integers(shared_count, size=(layer_count, window_count))
        pile_starts = shared_count + PILE_VIEW_COUNT * np.arange(pile_count)
        indices[:, is_pile] = pile_starts + rng.integers(PILE_VIEW_COUNT, size=(layer_count, pile_count))
        return views, layers, to_device(indices, self.device, np.int64)

    def _sample_framing(self, views: ViewBatch, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The scale `(B,)` and translation `(B, 2)` that frame the boxes `low` to `high`, with a detector's error."""
        if self.centered:
            diameters = self.diameters[views.object_index]
            radius = DIAMETER_CROP_SCALE / BOX_CROP_SCALE / 2 * diameters * views.focal / views.distance
            low, high = -radius[:, None].expand_as(low), radius[:, None].expand_as(high)
        error = torch.randn(len(low), 3, device=self.device).clamp(-2.2, 2.2)
        error = BOX_ERROR_STD * (error * sample_uniform(low, *BOX_ERROR_SCALE)[:, 0, 0])
        scale = 2 / BOX_CROP_SCALE / (high - low).amax(1) * torch.exp(error[:, 2])
        return scale, error[:, :2] - scale[:, None] * (low + high) / 2


def sample_truncation(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Clip a few of the boxes `low` to `high` `(B, 2)` at a random image edge; also return the corners `(B, 2, 2)`."""
    inset = sample_uniform(low, *TRUNCATED_FRACTION, 4).view(-1, 2, 2)
    inset = inset - 99 * (torch.rand(len(low), 2, 2, device=low.device) > TRUNCATION_PROBABILITY)
    inset[:, 1] -= 99 * (inset[:, 0] > -1)  # never on opposite sides
    corners = torch.stack([torch.lerp(low, high, inset[:, 0]), torch.lerp(high, low, inset[:, 1])], 1)
    return low.maximum(corners[:, 0]), high.minimum(corners[:, 1]), corners


def _sample_roll(max_roll: Tensor) -> Tensor:
    return make_roll_rotations((2 * torch.rand_like(max_roll) - 1) * max_roll)


def _sample_next_position(previous: Tensor, scale: Tensor) -> Tensor:
    nearby = (previous + 0.9 * scale[:, None] * torch.randn_like(previous)).clamp(-0.9, 0.9)
    uniform = sample_uniform(scale, -0.85, 0.85, 2).flatten(1)
    return torch.where(sample_bernoulli(scale, OVERLAP_PROBABILITY).flatten(1), nearby, uniform)


def _make_box_mask(corners: Tensor, size: int) -> Tensor:
    """The masks `(B, 1, size, size)` of the boxes with `corners` `(B, 2, 2)`."""
    centers = make_pixel_centers(size, corners.device)
    columns, rows = ((centers > corners[:, 0, :, None]) & (centers < corners[:, 1, :, None])).unbind(1)
    return (columns[:, None] & rows[:, :, None])[:, None]


def _extract_targets(canvas: SceneCanvas, target_count: int) -> list[tuple[Tensor, ...]]:
    """The boxes, visible masks and labels of the sufficiently visible targets, each split by window."""
    amodal_masks, labels = torch.stack(canvas.masks, 1), torch.stack(canvas.labels, 1)
    visible_masks, occluded = amodal_masks.clone(), torch.zeros_like(canvas.masks[0])
    for index in reversed(range(len(canvas.masks))):
        visible_masks[:, index] &= ~occluded
        occluded |= amodal_masks[:, index]
    amodal_areas, visible_areas = (masks.view(torch.uint8).sum((2, 3)) for masks in (amodal_masks, visible_masks))
    is_visible = (visible_areas > MIN_WINDOW_VISIBLE_FRACTION * amodal_areas) & (visible_areas > MIN_MASK_AREA_PX)
    is_kept = (labels < target_count) & is_visible
    indices, counts = is_kept.nonzero(as_tuple=True), is_kept.sum(1).tolist()
    boxes = torch.stack(canvas.boxes, 1).clamp(0, occluded.shape[-1])
    return [values[indices].split(counts) for values in (boxes, visible_masks, labels)]
