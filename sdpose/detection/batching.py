"""Detection targets of several images that are stacked vertically into one."""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, Instances
from torch import Tensor

DetectionTarget = tuple[Tensor, Tensor, Tensor]  # an image's boxes, masks and labels


class StackedMasks:
    """Instance `masks` `(N, H, W)`, each of its own image, whose box `offsets` `(N, 4)` locate it in the stack.

    Masks of the whole stack would need memory quadratic in the number of images.
    """

    def __init__(self, masks: Tensor, offsets: Tensor) -> None:
        self.masks, self.offsets = masks, offsets

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, index: Tensor) -> "StackedMasks":
        return StackedMasks(self.masks[index], self.offsets[index])

    def crop_and_resize(self, boxes: Tensor, size: int) -> Tensor:
        """Return the masks `(N, size, size)` inside `boxes` `(N, 4)`, which are in pixels of the stack."""
        return BitMasks(self.masks).crop_and_resize(boxes - self.offsets, size)


def concatenate_targets(targets: Sequence[DetectionTarget]) -> Instances:
    """Return the `targets` of images of equal size as the instances of their vertical stack."""
    boxes, masks, labels = (torch.cat(parts) for parts in zip(*targets, strict=True))
    height, width = masks.shape[1:]
    image_indices = np.repeat(range(len(targets)), [len(target[0]) for target in targets])
    offsets = torch.from_numpy(np.outer(image_indices, [0, height, 0, height])).to(boxes, non_blocking=True)
    size = len(targets) * height, width
    return Instances(size, gt_boxes=Boxes(boxes + offsets), gt_masks=StackedMasks(masks, offsets), gt_classes=labels)
