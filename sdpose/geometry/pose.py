"""Rigid transforms."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from sdpose.geometry.rotations import matrix_to_rotvec

MM_PER_M = 1000


@dataclass(frozen=True, eq=False)
class Pose:
    """The transform `x -> R x + t`, with `R` `(3, 3)` and `t` `(3,)` in mm. `a_from_b @ b_from_c` is `a_from_c`."""

    R: np.ndarray = field(default_factory=lambda: np.eye(3))
    t: np.ndarray = field(default_factory=lambda: np.zeros(3))

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Pose:
        """Make a pose from a homogeneous `matrix` `(4, 4)`."""
        return cls(matrix[:3, :3], matrix[:3, 3])

    def as_matrix(self) -> np.ndarray:
        """Return the homogeneous matrix `(4, 4)`."""
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.R, self.t
        return matrix

    def as_position_quaternion(self) -> dict[str, list[float]]:
        """Return `position_m` in meters and the unit `quaternion_xyzw` with w ≥ 0, as ROS orders them."""
        rotvec = matrix_to_rotvec(self.R)
        half_angle = np.linalg.norm(rotvec) / 2
        quaternion = np.append(rotvec * np.sinc(half_angle / np.pi) / 2, np.cos(half_angle))
        return {"position_m": (self.t / MM_PER_M).round(7).tolist(), "quaternion_xyzw": quaternion.round(8).tolist()}

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Transform `points` `(..., 3)`."""
        return points @ self.R.T + self.t

    def inverse(self) -> Pose:
        """Return the inverse transform: `b_from_a` for `a_from_b`."""
        return Pose(self.R.T, -self.R.T @ self.t)

    def __matmul__(self, other: Pose) -> Pose:
        return Pose(self.R @ other.R, self.apply(other.t))
