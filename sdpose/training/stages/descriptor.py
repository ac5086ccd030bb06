"""The descriptor stage: equation 8 of Papaioannidis et al., with the triplet term of their Table I."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.data.network_spec import TEMPLATE_SIZE
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.rotations import make_roll_rotation, rotvec_to_matrix
from sdpose.models.descriptor import Descriptor
from sdpose.models.translator import Translator
from sdpose.render.reference import render_template
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.synthesis.tensors import apply_gaussian_blur, sample_log_uniform, sample_smooth_noise, sample_uniform
from sdpose.training.data.batches import Source
from sdpose.training.device import autocast
from sdpose.training.stages.base import Stage
from sdpose.training.stages.losses import (
    compute_descriptor_losses,
    compute_quaternion_angles,
    compute_quaternion_loss,
    compute_symmetric_quaternions,
    matrix_to_quaternion,
)

VIEWPOINT_GROUP_SIZE = 3  # similar viewpoints, so that a batch has close pairs
MAX_OBJECTS_PER_BATCH = 4  # few, so that a batch has hard triplets
MAX_ROTATION_STD_RAD = 0.12  # about each axis, within a group


@dataclass(frozen=True)
class QuerySource:
    """Supplies a `fraction` of each batch: crops of `source`, passed through `translator` if there is one."""

    fraction: float
    source: Source
    translator: Translator | None = None


class DescriptorStage(Stage):
    """Compares each query with every clean render of its batch.

    The queries that `query_sources` do not supply are corrupted renders of `objects` under `poses`.
    """

    def __init__(
        self,
        net: Descriptor,
        query_sources: list[QuerySource],
        objects: list[RigidObject],
        poses: PoseDistribution,
        channel_count: int,
    ) -> None:
        super().__init__()
        self.net = net
        self.query_sources = query_sources
        self.objects = objects
        self.channel_count = channel_count
        self.poses = replace(poses, toppled=0)

    def forward(self, batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the pair, triplet and quaternion losses on `batch_size` queries."""
        batch_labels = rng.permutation(len(self.objects))[:MAX_OBJECTS_PER_BATCH]
        counts = [int(batch_size * query_source.fraction) for query_source in self.query_sources]
        parts = [
            self._sample_crop_queries(query_source, rng.choice(batch_labels, count), rng)
            for query_source, count in zip(self.query_sources, counts, strict=True)
            if count
        ]
        if sum(counts) < batch_size:
            parts.append(self._sample_corrupted_queries(batch_labels, batch_size - sum(counts), rng))
        queries, query_R, clean, clean_R, label = (torch.cat(column) for column in zip(*parts, strict=True))
        self.preview_images = torch.cat([queries[:8, :3], clean[:8, :3]])
        with autocast(label.device):
            descriptors, predicted = self.net(torch.cat([queries, clean]).contiguous(memory_format=torch.channels_last))
        targets = compute_symmetric_quaternions(torch.cat([query_R, clean_R]), label.repeat(2), self.objects)
        angles = compute_quaternion_angles(targets[:batch_size], matrix_to_quaternion(clean_R))
        pair_loss, triplet_loss = compute_descriptor_losses(
            descriptors[:batch_size], descriptors[batch_size:], angles, label[:, None] == label
        )
        return {
            "pairs": pair_loss,
            "triplets": triplet_loss,
            "quaternion": 0.3 * compute_quaternion_loss(predicted, targets),
        }

    def _sample_corrupted_queries(
        self, batch_labels: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[Tensor, ...]:
        # Most views have zero roll, like the templates; the others are negatives for a query with the wrong roll.
        rolls = np.where(rng.random(count) < 0.65, 0, rng.uniform(-np.pi, np.pi, count))
        base_rotations = [
            make_roll_rotation(roll) @ self.poses.sample_view(rng)[0] for roll in rolls[::VIEWPOINT_GROUP_SIZE]
        ]
        labels = rng.choice(batch_labels, len(base_rotations))
        clean, R, label = self._render_templates(
            labels.repeat(VIEWPOINT_GROUP_SIZE)[:count], np.repeat(base_rotations, VIEWPOINT_GROUP_SIZE, 0)[:count], rng
        )
        roll_rotations = R.new_tensor(np.array([make_roll_rotation(roll) for roll in rng.normal(0, 0.08, count)]))
        return corrupt_renders(clean, roll_rotations), roll_rotations @ R, clean, R, label

    @torch.no_grad()
    def _sample_crop_queries(
        self, query_source: QuerySource, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[Tensor, ...]:
        crops = query_source.source.sample_crops(labels, TEMPLATE_SIZE, rng)
        image = (
            crops.image
            if query_source.translator is None
            else query_source.translator.to(crops.image.device).eval()(crops.image)
        )
        return image, crops.R, *self._render_templates(crops.label.cpu().numpy(), crops.R.cpu().numpy(), rng)

    def _render_templates(
        self, labels: np.ndarray, base_rotations: np.ndarray, rng: np.random.Generator
    ) -> tuple[Tensor, ...]:
        """Return clean renders of `labels` near `base_rotations` `(B, 3, 3)`, their rotations, and the labels."""
        device = next(self.parameters()).device
        R = np.array(
            [
                rotvec_to_matrix(rng.normal(0, MAX_ROTATION_STD_RAD * rng.uniform(0.3, 1), 3)) @ rotation
                for rotation in base_rotations
            ]
        )
        views = [
            render_template(self.objects[label], rotation, self.poses.sample_distance(rng))[..., : self.channel_count]
            for label, rotation in zip(labels, R, strict=True)
        ]
        clean = torch.from_numpy(np.stack(views)).to(device).permute(0, 3, 1, 2)
        return clean, clean.new_tensor(R), torch.from_numpy(labels).to(device)


def corrupt_renders(clean: Tensor, roll_rotations: Tensor) -> Tensor:
    """Roll `clean` `(B, C, S, S)` by `roll_rotations` `(B, 3, 3)`, and simulate a translator's artifacts.

    These are misalignment, warping, blur, uneven brightness and ghosting. Returns images in [0, 1].
    """
    misalignment = sample_uniform(clean, 0, 1).flatten(1).square() * torch.randn(len(clean), 3, device=clean.device)
    source_from_target = torch.cat(
        [roll_rotations[:, :2, :2].mT * torch.exp(0.16 * misalignment[:, :1, None]), 0.12 * misalignment[:, 1:, None]],
        2,
    )
    warp = sample_uniform(clean, 0, 0.03) * sample_smooth_noise(clean, 5, 2)
    grid = F.affine_grid(source_from_target, list(clean.shape), align_corners=False) + warp.permute(0, 2, 3, 1)
    image = apply_gaussian_blur(F.grid_sample(clean, grid, align_corners=False), sample_log_uniform(clean, 0.3, 1.8))
    local_gain = 1 + sample_uniform(clean, 0, 0.2) * sample_smooth_noise(clean, 8)
    ghosts = sample_uniform(clean, 0, 0.25) * (sample_smooth_noise(clean, 8) - 1).relu() * image.amax((2, 3), True)
    gain = sample_uniform(clean, 0.8, 1.1) * sample_uniform(clean, 0.93, 1.07, clean.shape[1])
    return (image * local_gain * gain + ghosts).clamp(0, 1)
