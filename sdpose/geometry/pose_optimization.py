"""The Gauss-Newton pose optimizer, and the residuals that it combines.

A pose increment is `(x, y, z, rx, ry, rz)`: a translation in mm, and a rotation vector in radians about a center point.
Covariance and information matrices `(6, 6)` have that order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Protocol

import numpy as np

from sdpose.geometry.camera import Camera
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import matrix_to_rotvec, rotvec_to_matrix
from sdpose.jit import jit

type Vector = tuple[float, float, float]

GAUSS_NEWTON_STEP_COUNT = 3
CAUCHY_SCALE_SQUARED = 9  # the squared whitened residual at which a point's weight halves
RELATIVE_DAMPING = 1e-4  # of the diagonal of the normal equations
_NO_UPDATE = Pose()
_IDENTITY = np.eye(6)
_DAMPING_FACTORS = 1 + RELATIVE_DAMPING * _IDENTITY


class Residuals(Protocol):
    """One source of evidence on the pose update."""

    def build_normal_equations(self, update: Pose, center: np.ndarray, robust: bool) -> np.ndarray:
        """Return `[JᵀJ | Jᵀr]` `(6, 7)` for an increment about `center` after `update`; `robust` adds a Cauchy loss."""


@dataclass(frozen=True, eq=False)
class ReprojectionResiduals:
    """The offsets from the projections of `points` `(N, 3)` by the pinhole `camera` to the pixels `targets` `(N, 2)`.

    `whitening` `(N, 2, 2)` applies to each offset, since a contour point is constrained only along its normal.
    `weights` `(N,)` scale the squared residuals.
    """

    points: np.ndarray
    targets: np.ndarray
    whitening: np.ndarray
    weights: np.ndarray
    camera: Camera

    def build_normal_equations(self, update: Pose, center: np.ndarray, robust: bool) -> np.ndarray:
        """See `Residuals`."""
        arrays = self.points, self.targets, self.whitening, self.weights, self.camera.K
        return _linearize_reprojection(*arrays, update.R, update.t, center, robust)


@dataclass(frozen=True, eq=False)
class PointToPlaneResiduals:
    """The distances from `points` `(N, 3)` to the planes through `targets` `(N, 3)` with unit `normals` `(N, 3)`.

    `stds_mm` `(N,)` are the independent errors of the distances, and `weights` `(N,)` scale the squared residuals.
    `shared_covariance` is that of a rigid displacement of all targets, such as a sensor's bias. It is marginalized out,
    and so bounds the information however many points there are.
    """

    points: np.ndarray
    targets: np.ndarray
    normals: np.ndarray
    stds_mm: np.ndarray
    weights: np.ndarray
    shared_covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))

    def build_normal_equations(self, update: Pose, center: np.ndarray, robust: bool) -> np.ndarray:
        """See `Residuals`."""
        arrays = self.points, self.targets, self.normals, self.stds_mm, self.weights
        system = _linearize_point_to_plane(*arrays, update.R, update.t, center, robust)
        return np.linalg.solve(_IDENTITY + system[:, :6] @ self.shared_covariance, system)


@dataclass(frozen=True, eq=False)
class PriorResiduals:
    """The update itself, weighted by `information`: the summary of the residuals that gave the initial pose."""

    information: np.ndarray

    def build_normal_equations(self, update: Pose, center: np.ndarray, robust: bool) -> np.ndarray:
        """See `Residuals`."""
        increment = np.append(center - (center - update.t) @ update.R, matrix_to_rotvec(update.R))
        return np.column_stack([self.information, -self.information @ increment])


def solve_pose_update(residuals: Sequence[Residuals], center: np.ndarray) -> tuple[Pose, np.ndarray]:
    """Return the transform that minimizes all `residuals`, and its information matrix about the point `center` `(3,)`.

    Every step after the first applies a Cauchy loss.
    """
    update = _NO_UPDATE
    for step in range(GAUSS_NEWTON_STEP_COUNT):
        system = reduce(np.add, [block.build_normal_equations(update, center, step > 0) for block in residuals])
        increment = _solve_damped(system[:, :6], system[:, 6])
        rotation = rotvec_to_matrix(increment[3:])
        update = Pose(rotation @ update.R, rotation @ (update.t - center) + center + increment[:3])
        center = center + increment[:3]
    return update, system[:, :6]


def estimate_pose_std_px(residuals: ReprojectionResiduals, query_points: np.ndarray) -> float:
    """Return the expected RMS reprojection error in pixels at `query_points` `(M, 3)`, after a fit to `residuals`.

    The error is large if the residuals' points are few, imprecise or clustered, as on a heavily occluded object.
    """
    center, count = residuals.points.mean(0), len(query_points)
    whitening = _IDENTITY[None, :2, :2].repeat(count, 0)
    queries = ReprojectionResiduals(query_points, np.zeros((count, 2)), whitening, np.ones(count), residuals.camera)
    information, leverage = (
        block.build_normal_equations(_NO_UPDATE, center, False)[:, :6] for block in (residuals, queries)
    )
    return float((_solve_damped(information, leverage).trace() / count) ** 0.5)


def _solve_damped(normal_matrix: np.ndarray, right_hand_side: np.ndarray) -> np.ndarray:
    """Solve the normal equations with Levenberg-Marquardt damping."""
    return np.linalg.solve(normal_matrix * _DAMPING_FACTORS + 1e-12 * _IDENTITY, right_hand_side)


@jit
def _linearize_reprojection(
    points: np.ndarray,
    targets: np.ndarray,
    whitening: np.ndarray,
    weights: np.ndarray,
    K: np.ndarray,
    R: np.ndarray,
    t: np.ndarray,
    center: np.ndarray,
    robust: bool,
) -> np.ndarray:
    """Return `[JᵀJ | Jᵀr]` `(6, 7)` for `points` transformed by `R` and `t`."""
    columns = np.empty((7, 2 * len(points)))
    for i in range(len(points)):
        x, y, z = _transform_point(R, t, points[i, 0], points[i, 1], points[i, 2])
        du, dv = targets[i, 0] - K[0, 0] * x / z - K[0, 2], targets[i, 1] - K[1, 1] * y / z - K[1, 2]
        whitened = whitening[i, 0, 0] * du + whitening[i, 0, 1] * dv, whitening[i, 1, 0] * du + whitening[i, 1, 1] * dv
        scale = np.sqrt(weights[i] / (1 + robust * (whitened[0] ** 2 + whitened[1] ** 2) / CAUCHY_SCALE_SQUARED))
        for k in range(2):
            gx, gy = scale * whitening[i, k, 0] * K[0, 0] / z, scale * whitening[i, k, 1] * K[1, 1] / z
            gradient, lever = (gx, gy, -(gx * x + gy * y) / z), (x - center[0], y - center[1], z - center[2])
            _store_residual(columns, 2 * i + k, gradient, lever, scale * whitened[k])
    return _multiply_columns(columns)


@jit
def _linearize_point_to_plane(
    points: np.ndarray,
    targets: np.ndarray,
    normals: np.ndarray,
    stds_mm: np.ndarray,
    weights: np.ndarray,
    R: np.ndarray,
    t: np.ndarray,
    center: np.ndarray,
    robust: bool,
) -> np.ndarray:
    """Return `[JᵀJ | Jᵀr]` `(6, 7)` for `points` transformed by `R` and `t`."""
    columns = np.empty((7, len(points)))
    for i in range(len(points)):
        x, y, z = _transform_point(R, t, points[i, 0], points[i, 1], points[i, 2])
        gx, gy, gz = normals[i, 0] / stds_mm[i], normals[i, 1] / stds_mm[i], normals[i, 2] / stds_mm[i]
        whitened = gx * (targets[i, 0] - x) + gy * (targets[i, 1] - y) + gz * (targets[i, 2] - z)
        scale = np.sqrt(weights[i] / (1 + robust * whitened**2 / CAUCHY_SCALE_SQUARED))
        gradient, lever = (scale * gx, scale * gy, scale * gz), (x - center[0], y - center[1], z - center[2])
        _store_residual(columns, i, gradient, lever, scale * whitened)
    return _multiply_columns(columns)


@jit
def _transform_point(R: np.ndarray, t: np.ndarray, x: float, y: float, z: float) -> Vector:
    return (
        R[0, 0] * x + R[0, 1] * y + R[0, 2] * z + t[0],
        R[1, 0] * x + R[1, 1] * y + R[1, 2] * z + t[1],
        R[2, 0] * x + R[2, 1] * y + R[2, 2] * z + t[2],
    )


@jit
def _store_residual(columns: np.ndarray, index: int, gradient: Vector, lever: Vector, residual: float) -> None:
    """Write row `index` of `[J | r]`, given the `gradient` with respect to a point at `lever` from the center."""
    (gx, gy, gz), (ax, ay, az) = gradient, lever
    columns[0, index], columns[1, index], columns[2, index], columns[6, index] = gx, gy, gz, residual
    columns[3, index], columns[4, index], columns[5, index] = ay * gz - az * gy, az * gx - ax * gz, ax * gy - ay * gx


@jit
def _multiply_columns(columns: np.ndarray) -> np.ndarray:
    """Return `[JᵀJ | Jᵀr]` `(6, 7)` from the `columns` `(7, N)` of `[J | r]`."""
    product = np.empty((7, 7))
    for a in range(7):
        for b in range(a, 7):
            total = 0.0
            for i in range(columns.shape[1]):
                total += columns[a, i] * columns[b, i]
            product[a, b] = product[b, a] = total
    return product[:6]
