"""detectron2's Mask R-CNN on a timm backbone."""

import logging
import math
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib.resources import files
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from sdpose.io.files import wrap_read_errors
from sdpose.io.yaml_files import check_yaml_limits

with warnings.catch_warnings(action="ignore"):  # about pkg_resources
    from detectron2.config import CfgNode, get_cfg
    from detectron2.layers import ShapeSpec
    from detectron2.modeling import FPN, Backbone, GeneralizedRCNN, build_proposal_generator, build_roi_heads
    from detectron2.modeling.backbone.fpn import LastLevelMaxPool
    from detectron2.structures import ImageList
    from detectron2.utils.events import EventStorage

    from sdpose.detection.batching import DetectionTarget, concatenate_targets

warnings.filterwarnings("ignore", "torch.meshgrid")  # detectron2 calls it without `indexing`
logging.getLogger("iopath").setLevel(logging.CRITICAL)  # it logs a harmless traceback for each file that it opens


def load_config(name: str) -> CfgNode:
    """Load the config `name`: a file of `detectron_cfgs/` without its suffix, or the path of a YAML file."""
    path = Path(name) if name.endswith((".yaml", ".yml")) else files("sdpose.detectron_cfgs") / f"{name}.yaml"
    cfg = get_cfg()
    cfg.MODEL.TIMM = ""
    with wrap_read_errors(str(path), "a detectron2 configuration"):
        check_yaml_limits(path.read_text())
        cfg.merge_from_file(str(path), allow_unsafe=False)
    return cfg


class TimmBackbone(Backbone):
    """The timm model `name` as a detectron2 backbone. Level `resN` has stride 2^N, as in detectron2's ResNet."""

    def __init__(self, name: str, levels: Sequence[str], pretrained: bool) -> None:
        super().__init__()
        indices = [int(level[-1]) - 1 for level in levels]
        self.trunk: Any = timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=indices)
        self.levels = levels

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        """Return the features of the normalized `image` `(B, 3, H, W)` by level."""
        return dict(zip(self.levels, self.trunk(image), strict=True))

    def output_shape(self) -> dict[str, ShapeSpec]:
        """Return the channel count and stride of each level."""
        shapes = zip(self.levels, self.trunk.feature_info.channels(), self.trunk.feature_info.reduction(), strict=True)
        return {level: ShapeSpec(channels=channels, stride=stride) for level, channels, stride in shapes}


class Detector(nn.Module):
    """Mask R-CNN that predicts amodal boxes. The mask head is only an auxiliary loss in training."""

    def __init__(self, config: str, object_count: int, pretrained: bool = False) -> None:
        super().__init__()
        cfg = load_config(config)
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = object_count
        levels = cfg.MODEL.FPN.IN_FEATURES
        top_block = LastLevelMaxPool() if "p6" in cfg.MODEL.RPN.IN_FEATURES else None
        pyramid = FPN(
            TimmBackbone(cfg.MODEL.TIMM, levels, pretrained), levels, cfg.MODEL.FPN.OUT_CHANNELS, top_block=top_block
        )
        self.cfg = cfg
        self.longer_side: int = cfg.INPUT.MAX_SIZE_TEST
        self.rcnn = GeneralizedRCNN(
            backbone=pyramid,
            proposal_generator=build_proposal_generator(cfg, pyramid.output_shape()),
            roi_heads=build_roi_heads(cfg, pyramid.output_shape()),
            pixel_mean=cfg.MODEL.PIXEL_MEAN,
            pixel_std=cfg.MODEL.PIXEL_STD,
        )

    @property
    def backbone(self) -> nn.Module:
        """The timm model below the feature pyramid."""
        return self.rcnn.backbone.bottom_up.trunk

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Map `image` `(1, 3, H, W)` in [0, 1] to boxes `(N, 4)` in pixels and scores `(N, object_count)`.

        H and W are multiples of 32. Thresholds and the final NMS are left to the caller, so that the exported graph
        has no control flow.
        """
        images = self._normalize_images(image)
        features = self.rcnn.backbone(images.tensor)
        heads = self.rcnn.roi_heads
        proposals, _ = self.rcnn.proposal_generator(images, features)
        pooled = heads.box_pooler([features[level] for level in heads.box_in_features], [proposals[0].proposal_boxes])
        logits, deltas = heads.box_predictor(heads.box_head(pooled))
        scores = logits.softmax(1)[:, :-1]
        if deltas.shape[1] > 4:  # class-specific regression: use the top_block class
            deltas = deltas.gather(1, 4 * scores.argmax(1, keepdim=True) + torch.arange(4, device=deltas.device))
        return heads.box_predictor.box2box_transform.apply_deltas(deltas, proposals[0].proposal_boxes.tensor), scores

    def compute_losses(
        self, batch: Tensor, targets: Sequence[DetectionTarget], precision: AbstractContextManager
    ) -> dict[str, Tensor]:
        """Return the losses on `batch` `(B, 3, H, W)` in [0, 1], given each image's boxes, masks and labels.

        Only the backbone runs under the autocast context `precision`.
        """
        images = self._normalize_images(batch)
        with precision:
            features = self.rcnn.backbone(images.tensor.contiguous(memory_format=torch.channels_last))
        # detectron2's heads loop over images, so stacking `stack_size` images vertically is faster.
        height, width = images.image_sizes[0]
        stack_size = math.gcd(len(batch), 32) if height % 64 == 0 else 1
        self._scale_sample_counts(stack_size)
        features = {
            level: x.float().unflatten(0, (-1, stack_size)).transpose(1, 2).flatten(2, 3).contiguous()
            for level, x in features.items()
        }
        instances = [
            concatenate_targets(targets[start : start + stack_size]) for start in range(0, len(targets), stack_size)
        ]
        images = ImageList(images.tensor[::stack_size], [(stack_size * height, width)] * len(instances))
        with EventStorage():
            proposals, proposal_losses = self.rcnn.proposal_generator(images, features, instances)
            _, head_losses = self.rcnn.roi_heads(images, features, proposals, instances)
        return {name.removeprefix("loss_"): loss for name, loss in (proposal_losses | head_losses).items()}

    def _scale_sample_counts(self, stack_size: int) -> None:
        rpn, model = self.rcnn.proposal_generator, self.cfg.MODEL
        rpn.batch_size_per_image = stack_size * model.RPN.BATCH_SIZE_PER_IMAGE
        rpn.pre_nms_topk[True] = stack_size * model.RPN.PRE_NMS_TOPK_TRAIN
        rpn.post_nms_topk[True] = stack_size * model.RPN.POST_NMS_TOPK_TRAIN
        self.rcnn.roi_heads.batch_size_per_image = stack_size * model.ROI_HEADS.BATCH_SIZE_PER_IMAGE

    def _normalize_images(self, batch: Tensor) -> ImageList:
        sizes = [(batch.shape[2], batch.shape[3])] * len(batch)
        return ImageList((batch - self.rcnn.pixel_mean) / self.rcnn.pixel_std, sizes)
