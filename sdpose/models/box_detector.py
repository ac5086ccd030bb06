"""The inference path of `sdpose.detection`'s Mask R-CNN on torchvision's operators, so that it needs no detectron2."""

import itertools
import math
from importlib.resources import files
from typing import Any

import timm
import torch
import torch.nn.functional as F
import yaml
from torch import Tensor, nn
from torchvision import ops

BUILT_IN_CONFIGS = ("light", "r50_fpn")
# detectron2's defaults, which no file of detectron_cfgs/ changes.
PROPOSAL_NMS_IOU = 0.7
BOX_DELTA_WEIGHTS = (10.0, 5.0)  # of the center and of the log size
MAX_LOG_SCALE = math.log(1000 / 16)
CANONICAL_BOX_SIDE_PX, CANONICAL_LEVEL = 224, 4


class BoxDetector(nn.Module):
    """The network of `config`, one of `BUILT_IN_CONFIGS`. Its state dict keys are detectron2's."""

    def __init__(self, config: str, object_count: int) -> None:
        super().__init__()
        self.cfg = cfg = _read_config(config)
        self.levels = [int(name[-1]) for name in cfg["FPN"]["IN_FEATURES"]]
        width, head = cfg["FPN"]["OUT_CHANNELS"], cfg["ROI_BOX_HEAD"]
        trunk: Any = timm.create_model(cfg["TIMM"], features_only=True, out_indices=[n - 1 for n in self.levels])
        backbone = _group(bottom_up=_group(trunk=trunk))
        for level, input_width in zip(self.levels, trunk.feature_info.channels(), strict=True):
            backbone[f"fpn_lateral{level}"] = nn.Conv2d(input_width, width, 1)
            backbone[f"fpn_output{level}"] = nn.Conv2d(width, width, 3, padding=1)
        ratios = cfg["ANCHOR_GENERATOR"]["ASPECT_RATIOS"][0]
        anchor_sizes = [
            [(side / ratio**0.5, side * ratio**0.5) for side, ratio in itertools.product(sides, ratios)]
            for sides in cfg["ANCHOR_GENERATOR"]["SIZES"]
        ]
        anchor_count = len(anchor_sizes[0])
        rpn_head = _group(
            conv=nn.Conv2d(width, width, 3, padding=1),
            objectness_logits=nn.Conv2d(width, anchor_count, 1),
            anchor_deltas=nn.Conv2d(width, 4 * anchor_count, 1),
        )
        hidden_width, box_count = head["FC_DIM"], 1 if head["CLS_AGNOSTIC_BBOX_REG"] else object_count
        roi_heads = _group(
            box_head=_group(
                fc1=nn.Linear(width * head["POOLER_RESOLUTION"] ** 2, hidden_width),
                fc2=nn.Linear(hidden_width, hidden_width),
            ),
            box_predictor=_group(
                cls_score=nn.Linear(hidden_width, object_count + 1), bbox_pred=nn.Linear(hidden_width, 4 * box_count)
            ),
        )
        self.rcnn: Any = _group(backbone=backbone, proposal_generator=_group(rpn_head=rpn_head), roi_heads=roi_heads)
        self.anchor_sizes = nn.Buffer(torch.tensor(anchor_sizes), persistent=False)
        self.pixel_mean = nn.Buffer(torch.tensor(cfg["PIXEL_MEAN"]).view(3, 1, 1), persistent=False)
        self.pixel_std = nn.Buffer(torch.tensor(cfg["PIXEL_STD"]).view(3, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Map `image` `(1, 3, H, W)` in [0, 1] to boxes `(N, 4)` in pixels and scores `(N, object_count)`."""
        pyramid = self._compute_pyramid(image)
        proposals = self._propose_boxes(pyramid, (image.shape[2], image.shape[3]))
        head, predictor = self.rcnn.roi_heads.box_head, self.rcnn.roi_heads.box_predictor
        hidden = head.fc2(head.fc1(self._pool_features(pyramid, proposals).flatten(1)).relu()).relu()
        scores = predictor.cls_score(hidden).float().softmax(1)[:, :-1]
        deltas = predictor.bbox_pred(hidden).float().unflatten(1, (-1, 4))
        classes = scores.argmax(1).clamp(max=deltas.shape[1] - 1)  # class-agnostic regression has one row
        offsets, log_scales = deltas.take_along_dim(classes[:, None, None], 1)[:, 0].chunk(2, 1)
        centers, sizes = ops.box_convert(proposals, "xyxy", "cxcywh").chunk(2, 1)
        return _apply_deltas(centers, sizes, offsets / BOX_DELTA_WEIGHTS[0], log_scales / BOX_DELTA_WEIGHTS[1]), scores

    def _compute_pyramid(self, image: Tensor) -> list[Tensor]:
        """Return the features of each of `levels`, finest first."""
        backbone = self.rcnn.backbone
        features = backbone.bottom_up.trunk((image - self.pixel_mean) / self.pixel_std)
        pyramid: list[Tensor] = []
        merged = None
        for level, x in zip(self.levels[::-1], features[::-1], strict=True):
            lateral = backbone[f"fpn_lateral{level}"](x)
            merged = lateral if merged is None else lateral + F.interpolate(merged, scale_factor=2.0)
            pyramid.insert(0, backbone[f"fpn_output{level}"](merged))
        return pyramid

    def _propose_boxes(self, pyramid: list[Tensor], image_shape: tuple[int, int]) -> Tensor:
        """Return the region proposals `(N, 4)`. An RPN level beyond `pyramid` subsamples its last one."""
        head, cfg = self.rcnn.proposal_generator.rpn_head, self.cfg["RPN"]
        candidates = []
        for index, (sizes, x) in enumerate(
            zip(self.anchor_sizes, [*pyramid, pyramid[-1][..., ::2, ::2]], strict=False)
        ):
            hidden = head.conv(x).relu()
            logits = head.objectness_logits(hidden)[0].float().permute(1, 2, 0).flatten()
            logits, anchors = logits.topk(min(cfg["PRE_NMS_TOPK_TEST"], len(logits)))
            deltas = head.anchor_deltas(hidden)[0].float().permute(1, 2, 0).reshape(-1, 4)[anchors]
            cells = anchors // len(sizes)
            centers = torch.stack([cells % x.shape[3], cells // x.shape[3]], 1) * 2 ** (self.levels[0] + index)
            boxes = _apply_deltas(centers, sizes[anchors % len(sizes)], *deltas.chunk(2, 1))
            candidates.append((ops.clip_boxes_to_image(boxes, image_shape), logits, torch.full_like(anchors, index)))
        boxes, logits, level_indices = map(torch.cat, zip(*candidates, strict=True))
        nonempty = ops.remove_small_boxes(boxes, 1e-6)
        retained = ops.batched_nms(boxes[nonempty], logits[nonempty], level_indices[nonempty], PROPOSAL_NMS_IOU)
        return boxes[nonempty[retained[: cfg["POST_NMS_TOPK_TEST"]]]]

    def _pool_features(self, pyramid: list[Tensor], boxes: Tensor) -> Tensor:
        """Return the features `(N, C, S, S)` of `boxes` `(N, 4)`, each from the level that suits its size."""
        size, sampling_ratio = (self.cfg["ROI_BOX_HEAD"][key] for key in ("POOLER_RESOLUTION", "POOLER_SAMPLING_RATIO"))
        box_levels = (CANONICAL_LEVEL + (ops.box_area(boxes).sqrt() / CANONICAL_BOX_SIDE_PX + 1e-8).log2()).floor()
        box_levels = box_levels.clamp(self.levels[0], self.levels[-1])
        pooled = boxes.new_zeros(len(boxes), pyramid[0].shape[1], size, size)
        for level, x in zip(self.levels, pyramid, strict=True):
            indices = (box_levels == level).nonzero()[:, 0]
            pooled[indices] = ops.roi_align(x.float(), [boxes[indices]], size, 2**-level, sampling_ratio, aligned=True)
        return pooled


def _apply_deltas(centers: Tensor, sizes: Tensor, offsets: Tensor, log_scales: Tensor) -> Tensor:
    """Return the boxes `(N, 4)` that R-CNN's `offsets` and `log_scales` `(N, 2)` make of `centers` and `sizes`."""
    boxes = torch.cat([centers + offsets * sizes, sizes * log_scales.clamp(max=MAX_LOG_SCALE).exp()], 1)
    return ops.box_convert(boxes, "cxcywh", "xyxy")


def _group(**modules: nn.Module) -> nn.ModuleDict:
    return nn.ModuleDict(modules)


def _read_config(name: str) -> dict[str, Any]:
    """Return the `MODEL` section of detectron_cfgs/`name`.yaml, merged over that of base.yaml."""
    directory = files("sdpose.detectron_cfgs")
    base, own = (yaml.safe_load((directory / f"{stem}.yaml").read_text())["MODEL"] for stem in ("base", name))
    return base | own | {key: base[key] | own[key] for key in base.keys() & own.keys()}
