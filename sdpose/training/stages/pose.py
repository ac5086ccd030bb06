"""The pose stage, with one semantic view per crop (five times cheaper), and the fusion stage, with all views."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdpose.data.network_spec import OUTPUT_GRID_SLICE, OUTPUT_STRIDE
from sdpose.geometry.objects import RigidObject
from sdpose.models.ccnet import decode_coordinates
from sdpose.models.posenet import PoseNet
from sdpose.training.data.batches import CropBatch, Source
from sdpose.training.device import autocast
from sdpose.training.stages.base import Stage, get_early_layers
from sdpose.training.stages.losses import compute_coordinate_loss, compute_mask_loss, find_nearest_symmetric_target

OCCLUDED_PIXEL_WEIGHT = 0.3  # supervising occluded pixels teaches the object's overall shape
MAX_SYMMETRY_COUNT = 48
RGB_SAMPLING_WEIGHT = 5  # relative to each other view


class PoseStage(Stage):
    """Trains `net` on crops of `objects` from `source`; with `all_views`, CANet and CENet as well."""

    net: PoseNet

    def __init__(self, net: PoseNet, source: Source, objects: list[RigidObject], all_views: bool) -> None:
        super().__init__()
        self.net = net
        self.source = source
        self.objects = objects
        self.all_views = all_views
        self.box_from_obj = nn.Buffer(torch.tensor(make_box_transforms(objects), dtype=torch.float32), persistent=False)
        self.freeze(filter(None, [net.translator, *get_early_layers(net.fnet.trunk)]))

    def get_pretrained_parameters(self) -> Iterable[nn.Parameter]:
        """Return FNet's parameters, and in the fusion stage CNet's."""
        return (*self.net.fnet.parameters(), *(self.net.cnet.parameters() if self.all_views else ()))

    def forward(self, batch_size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the coordinate and mask losses on `batch_size` crops, and the coordinate error in box units."""
        crops = self.source.sample_crops(rng.integers(len(self.objects), size=batch_size), self.net.config.size, rng)
        logits = self._run_all_views(crops) if self.all_views else self._run_single_view(crops)
        amodal_mask, visible_mask, depth = (
            maps[:, 0, OUTPUT_GRID_SLICE, OUTPUT_GRID_SLICE]
            for maps in (crops.amodal_mask, crops.visible_mask, crops.depth)
        )
        weights = (OCCLUDED_PIXEL_WEIGHT + (1 - OCCLUDED_PIXEL_WEIGHT) * visible_mask) * (depth > 0)
        weights = weights / weights.sum((1, 2), keepdim=True).clamp(min=20)
        with torch.no_grad():
            predicted = decode_coordinates(logits[:, -1])[0]
            points_obj = crops.compute_coordinates(OUTPUT_GRID_SLICE)
            target, error = find_nearest_symmetric_target(
                points_obj, self.box_from_obj[crops.label], predicted, weights
            )
        preview = F.interpolate((predicted[:8] + 0.5) * amodal_mask[:8, None], scale_factor=OUTPUT_STRIDE)
        self.preview_images = torch.cat([crops.image[:8], preview])
        # Equations 3, 5 and 6 sum equation 2 over the branches.
        return {
            "bins": compute_coordinate_loss(logits, target, weights),
            "masks": compute_mask_loss(logits, visible_mask, amodal_mask),
            "_error": error.mean(),
            "_median": error.median(),
        }

    def _run_single_view(self, crops: CropBatch) -> Tensor:
        """Split the batch among the semantic views, and return the logits `(B, 1, C, H, W)`."""
        names = self.net.config.views
        cumulative_weights = np.cumsum([RGB_SAMPLING_WEIGHT if name == "rgb" else 1 for name in names])
        boundaries = (cumulative_weights[:-1] * len(crops.image) // cumulative_weights[-1]).tolist()
        parts = zip(names, crops.image.tensor_split(boundaries), crops.label.tensor_split(boundaries), strict=True)
        views = torch.cat([self.net.compute_view(name, image, label) for name, image, label in parts if len(image)])
        with autocast(views.device):
            features = self.net.fnet(views.contiguous(memory_format=torch.channels_last))
            return self.net.cnet(features, crops.label)[:, None]

    def _run_all_views(self, crops: CropBatch) -> Tensor:
        views = self.net.decompose(crops.image, crops.label)
        with autocast(views.device):
            return self.net(views, crops.label)[0]


def make_box_transforms(objects: list[RigidObject]) -> np.ndarray:
    """Return, per object and symmetry, the transform `(O, S, 3, 4)` from mm to [-0.5, 0.5] of the bounding box."""
    count = min(max(len(obj.symmetries) for obj in objects), MAX_SYMMETRY_COUNT)
    transforms = []
    for obj in objects:
        box_from_obj = np.column_stack([np.eye(3), -obj.center]) / obj.extent[:, None]
        transforms.append(box_from_obj @ obj.symmetries[np.arange(count) * len(obj.symmetries) // count])
    return np.array(transforms)
