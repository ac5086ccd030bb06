"""The batch types that training stages consume, and the interface of their sources."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sdpose.geometry.camera import Camera
from sdpose.geometry.pose import Pose


@dataclass(frozen=True)
class CropBatch:
    """Square crops of one object each. Images and masks are `(B, C, S, S)` in [0, 1]."""

    image: Tensor
    clean: Tensor  # the object alone on black, under a headlight
    amodal_mask: Tensor
    visible_mask: Tensor
    depth: Tensor  # mm; 0 outside the object
    label: Tensor  # (B,): the index among the model's objects
    R: Tensor  # (B, 3, 3): cam_from_obj
    t: Tensor  # (B, 3)
    focal: Tensor  # (B,), in pixels
    principal_point: Tensor  # (B, 2), in pixels

    @classmethod
    def concatenate(cls, batches: list["CropBatch"], order: Tensor | slice = slice(None)) -> "CropBatch":
        """Concatenate `batches`, and index the result with `order`."""
        return cls(**{name: torch.cat([getattr(batch, name) for batch in batches])[order] for name in vars(batches[0])})

    def compute_coordinates(self, grid: slice) -> Tensor:
        """Return the object coordinates `(B, 3, h, w)`, in mm, of the pixels in the rows and columns `grid`."""
        indices = torch.arange(self.depth.shape[-1], device=self.depth.device)[grid]
        uv = torch.stack(torch.meshgrid(indices, indices, indexing="xy"))
        depth = self.depth[:, :, grid, grid]
        xy = (uv - self.principal_point[:, :, None, None]) / self.focal[:, None, None, None] * depth
        return torch.einsum("bji,bjhw->bihw", self.R, torch.cat([xy, depth], 1) - self.t[:, :, None, None])

    def make_cameras(self) -> list[Camera]:
        """Return each crop's camera."""
        size = self.image.shape[-1]
        rows = torch.column_stack([self.focal, self.principal_point]).tolist()
        return [Camera(focal, focal, cx, cy, size, size) for focal, cx, cy in rows]

    def make_poses(self) -> list[Pose]:
        """Return each crop's `cam_from_obj`."""
        return [Pose(*pose) for pose in zip(self.R.double().cpu().numpy(), self.t.double().cpu().numpy(), strict=True)]


@dataclass(frozen=True)
class DetectionSample:
    """A square window of a scene, with the labels of its N objects."""

    image: Tensor  # (3, S, S) in [0, 1]
    boxes: Tensor  # (N, 4): amodal x0, y0, x1, y1, from the corner of the first pixel
    masks: Tensor  # (N, S, S): visible pixels
    labels: Tensor  # (N,)


class Source(Protocol):
    """An endless supply of random training samples."""

    def sample_crops(self, labels: np.ndarray, size: int, rng: np.random.Generator) -> CropBatch:
        """Sample one crop of `size` pixels for each object index in `labels`."""

    def sample_windows(self, count: int, size: int, rng: np.random.Generator) -> list[DetectionSample]:
        """Sample `count` scene windows of `size` pixels."""


class SplitSource(Source, Protocol):
    """A source that may lack some objects, and substitutes others for them."""

    available_labels: list[int]
