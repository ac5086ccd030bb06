"""The refiner stage: flow from a render at a perturbed pose to an image of the same mesh."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.data.network_spec import (
    REFINER_ALIGNED,
    REFINER_CROP_SIZE,
    REFINER_FLOW,
    REFINER_VISIBLE,
)
from sdpose.models.refiner import RefinerNet
from sdpose.synthesis.augmentation import simulate_camera
from sdpose.synthesis.tensors import sample_bernoulli, to_device
from sdpose.training.config import RefinerStageConfig
from sdpose.training.data.batches import CropBatch, SplitSource
from sdpose.training.data.compositor import CompositeSource
from sdpose.training.data.perturbation import PerturbedPoseRenderer
from sdpose.training.device import autocast
from sdpose.training.stages.base import Stage
from sdpose.training.stages.losses import (
    compute_flow_nll,
    compute_masked_cross_entropy,
    compute_matching_loss,
    compute_pose_error,
    compute_weighted_mean,
    make_precision_factor,
)

ALIGNED_FLOW_PX = 2.5  # in the crop
COLORLESS_PROBABILITY = 0.25
OUTLIER_PROBABILITY = 0.12  # of a perturbation too large to refine
ABSENT_PROBABILITY = 0.08  # of an image that shows another object, or only background
REAL_MESH_SAMPLING_WEIGHT = 9  # relative to a generated shape
DEPTH_TOLERANCE_DIAMETERS = 0.06
POSE_ERROR_WEIGHTS = [0.5, 0.5, 2, 0.7, 0.7, 0.7]  # translation, scale, rotation


class RefinerStage(Stage):
    """Trains `net` on every mesh of `source`, with a fraction `config.split_share` of each batch from `split`."""

    def __init__(
        self,
        net: RefinerNet,
        source: CompositeSource,
        config: RefinerStageConfig,
        split: SplitSource | None = None,
    ) -> None:
        super().__init__()
        self.net = net
        self.source = source
        self.renderer = PerturbedPoseRenderer(source.objects)
        is_included = [obj.name not in config.hold_out for obj in source.objects]
        weights = source.view_cache.get_sampling_weights(REAL_MESH_SAMPLING_WEIGHT) * is_included
        self.label_probabilities = weights / weights.sum()
        self.split = split
        self.split_fraction = config.split_share
        self.split_labels = [label for label in (split.available_labels if split else ()) if weights[label]]

    def forward(self, batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the flow, matching, pose, visibility and alignment losses on `batch_size` pairs."""
        device = self.source.device
        is_colorless = rng.random(batch_size) < COLORLESS_PROBABILITY
        is_outlier = rng.random(batch_size) < OUTLIER_PROBABILITY
        crops = self._sample_crops(is_colorless, rng)
        is_absent = ~is_outlier & (rng.random(batch_size) < ABSENT_PROBABILITY)
        crops = self._remove_objects(crops, is_absent, rng)
        render, points, coverage, uv, target_uv, target_depth = self.renderer(crops, is_colorless, is_outlier, rng)
        with autocast(device):
            output, correlation = self.net(crops.image.contiguous(memory_format=torch.channels_last), render)
        self.preview_images = torch.cat([crops.image[:8], render[:8, :3]])

        visible = self._compute_visibility(crops, target_uv, target_depth)
        covered = coverage > 0
        supervised = covered & to_device(~is_outlier & ~is_absent, device, bool)[:, None, None]
        flow = target_uv - uv
        aligned = supervised & visible & (flow.norm(dim=1) < ALIGNED_FLOW_PX)

        error = output[:, REFINER_FLOW] - flow
        factor = make_precision_factor(output)
        flow_nll = compute_flow_nll(output, factor, error)
        cell_weights = output[:, REFINER_VISIBLE].detach().sigmoid() * covered
        pose_error = compute_pose_error(points, factor * cell_weights.sqrt()[..., None, None], error)
        return {
            "flow": compute_weighted_mean(flow_nll, supervised * (0.25 + 0.75 * visible)),
            "match": 0.3 * compute_weighted_mean(compute_matching_loss(correlation, flow), supervised & visible),
            "pose": compute_weighted_mean(
                (pose_error.abs() @ to_device(POSE_ERROR_WEIGHTS, device) + 0.5).log(), supervised.flatten(1).any(1)
            ),
            "visible": compute_masked_cross_entropy(output[:, REFINER_VISIBLE], visible, supervised),
            "aligned": compute_masked_cross_entropy(output[:, REFINER_ALIGNED], aligned, covered),
            "_scale": pose_error[:, 2].abs().median(),
        }

    def sample_inputs(self, batch_size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return `batch_size` images and renders as inference supplies them: in color, with no outliers."""
        crops = self.source.sample_crops(self._sample_labels(batch_size, rng), REFINER_CROP_SIZE, rng)
        all_false = np.zeros(batch_size, bool)
        render, *_ = self.renderer(crops, all_false, all_false, rng)
        return crops.image, render

    def _sample_labels(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self.label_probabilities), count, p=self.label_probabilities)

    def _sample_crops(self, is_colorless: np.ndarray, rng: np.random.Generator) -> CropBatch:
        batch_size = len(is_colorless)
        split_count = min(int(self.split_fraction * batch_size), batch_size - 1) if self.split_labels else 0
        labels = self._sample_labels(batch_size - split_count, rng)
        crops = self.source.sample_crops(labels, REFINER_CROP_SIZE, rng, is_colorless[split_count:])
        if self.split is None or split_count <= 0:
            return crops
        split_crops = self.split.sample_crops(rng.choice(self.split_labels, split_count), REFINER_CROP_SIZE, rng)
        return CropBatch.concatenate([split_crops, crops])

    def _remove_objects(self, crops: CropBatch, is_absent: np.ndarray, rng: np.random.Generator) -> CropBatch:
        """Replace the images where `is_absent` with a background or with another sample's image, in equal parts."""
        indices = to_device(np.flatnonzero(is_absent), self.source.device, np.int64)
        if not len(indices):
            return crops
        radiance = self.source.assets.sample_backgrounds(len(indices), REFINER_CROP_SIZE, rng)
        is_other_object = (crops.label[indices - 1] != crops.label[indices]).view(-1, 1, 1, 1)
        is_other_object = is_other_object & sample_bernoulli(radiance, 0.5)
        images = torch.where(is_other_object, crops.image[indices - 1], simulate_camera(radiance, 2))
        return replace(crops, image=crops.image.index_put((indices,), images))

    def _compute_visibility(self, crops: CropBatch, uv: Tensor, depth: Tensor) -> Tensor:
        """Return whether the points at `uv` `(B, 2, H, W)` and `depth` (mm) are inside `crops` and not occluded."""
        grid = ((uv + 0.5) * 2 / REFINER_CROP_SIZE - 1).permute(0, 2, 3, 1)
        masks = F.grid_sample(torch.cat([crops.visible_mask, crops.amodal_mask], 1), grid, align_corners=False)
        surface_depth = F.grid_sample(F.max_pool2d(crops.depth, 3, 1, 1), grid, "nearest", align_corners=False)[:, 0]
        tolerance = DEPTH_TOLERANCE_DIAMETERS * self.source.diameters[crops.label, None, None]
        not_occluded = masks[:, 0] >= 0.5 * masks[:, 1]
        not_self_occluded = (surface_depth == 0) | (depth < surface_depth + tolerance)
        return not_occluded & not_self_occluded & (grid.abs().amax(3) < 1)
