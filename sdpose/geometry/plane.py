"""Planes in the camera frame, and fitting them to points."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sdpose.errors import InputError
from sdpose.geometry.rotations import align_vectors


@dataclass(frozen=True, eq=False)
class Plane:
    """The camera-frame points `x` with `normal · x + offset = 0`, in mm; `std_mm` is the uncertainty of `offset`.

    Construction scales `normal` `(3,)` to unit length and points it at the camera's side, so that `offset` is the
    camera's height above the plane.
    """

    normal: np.ndarray
    offset: float
    std_mm: float = 0.0

    def __post_init__(self) -> None:
        try:
            normal, offset = np.asarray_chkfinite(self.normal, float).reshape(3), float(self.offset)
        except (TypeError, ValueError):
            raise InputError("a plane needs a normal of 3 finite numbers and one offset; check both") from None
        if not normal.any() or not 0 < abs(offset) < np.inf:
            raise InputError(f"the plane has normal {normal.tolist()} and offset {offset}; give finite, nonzero values")
        scale = np.sign(offset) / np.linalg.norm(normal)
        object.__setattr__(self, "normal", scale * normal)
        object.__setattr__(self, "offset", float(scale * offset))

    @classmethod
    def from_points(cls, points_cam: np.ndarray) -> Plane:
        """Fit a plane to `points_cam` `(N, 3)` in mm, by total least squares."""
        centroid = points_cam.mean(0)
        variances, axes = np.linalg.eigh(np.cov(points_cam.T))
        if not variances[1] > 1e-9 * variances[2]:
            raise InputError("the points of the plane are collinear; give at least 3 that span it")
        return cls(axes[:, 0], -axes[:, 0] @ centroid)

    @cached_property
    def tangents(self) -> np.ndarray:
        """Two orthonormal directions `(2, 3)` in the plane."""
        return align_vectors(self.normal, np.array([0.0, 0, -1]))[:2]

    def compute_heights(self, points_cam: np.ndarray) -> np.ndarray:
        """Return the signed distances in mm of `points_cam` `(..., 3)`; positive is on the camera's side."""
        return points_cam @ self.normal + self.offset

    def project_points(self, points_cam: np.ndarray) -> np.ndarray:
        """Return the points of the plane that are nearest to `points_cam` `(..., 3)`."""
        return points_cam - self.compute_heights(points_cam)[..., None] * self.normal
