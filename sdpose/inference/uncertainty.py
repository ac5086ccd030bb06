"""Pose covariances `(6, 6)` in the camera frame: the position of the object's center in mm, then rotation in rad."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.rotations import matrix_to_rotvec

# Standard deviations of the errors that all pixels share, so that no residual reveals them.
LATERAL_BIAS_PX = 1.05
RADIAL_BIAS = 0.006  # as a fraction of the distance
RADIAL_BIAS_DIAMETERS = 0.022  # independent of the above
ROTATION_BIAS_RAD = 0.022

FREE_ROTATION_VARIANCE = np.pi**2 / 3  # of an angle that is uniform over a full turn
MAX_CONTINUOUS_STEP_RAD = np.radians(2)  # smaller symmetries are samples of a continuous one
# Keeps the covariance finite along a direction that no residual constrains.
_MIN_INFORMATION = np.diag([1e-6] * 3 + [1 / FREE_ROTATION_VARIANCE] * 3)


@dataclass(frozen=True)
class PoseErrorModel:
    """Standard deviations across the viewing ray and along it, as fractions of the distance, and about each axis."""

    lateral: float
    radial: float
    rotation_rad: float

    def compute_covariance(self, center: np.ndarray) -> np.ndarray:
        """Return the covariance `(6, 6)` for an object at `center` `(3,)`, in mm in the camera frame."""
        covariance = np.diag([self.lateral**2 * (center @ center)] * 3 + [self.rotation_rad**2] * 3)
        covariance[:3, :3] += (self.radial**2 - self.lateral**2) * center[:, None] * center
        return covariance


COARSE_POSE_ERROR = PoseErrorModel(lateral=0.0025, radial=0.02, rotation_rad=0.055)


def compute_flow_covariance(information: np.ndarray, cam_from_crop: np.ndarray) -> np.ndarray:
    """Invert `information` `(6, 6)`, and rotate it to the camera frame by `cam_from_crop` `(3, 3)`."""
    rotation = np.zeros((6, 6))
    rotation[:3, :3] = rotation[3:, 3:] = cam_from_crop
    return rotation @ np.linalg.inv(information + _MIN_INFORMATION) @ rotation.T


def compute_image_bias_covariance(center: np.ndarray, diameter: float, camera: Camera) -> np.ndarray:
    """Return the covariance of calibration and mesh errors, for an object of `diameter` at `center` `(3,)` in mm."""
    lateral = LATERAL_BIAS_PX / (camera.fx * camera.fy) ** 0.5
    radial = (RADIAL_BIAS**2 + (RADIAL_BIAS_DIAMETERS * diameter) ** 2 / (center @ center)) ** 0.5
    return PoseErrorModel(lateral, radial, ROTATION_BIAS_RAD).compute_covariance(center)


@lru_cache(256)
def find_continuous_axes(obj: RigidObject) -> np.ndarray:
    """Return an orthonormal basis `(N, 3)` of the continuous symmetry axes of `obj`, in its frame. N is 0, 1 or 3."""
    rotvecs = np.array([matrix_to_rotvec(rotation) for rotation in obj.symmetries[:, :3, :3]])
    steps = rotvecs[np.linalg.norm(rotvecs, axis=1) < MAX_CONTINUOUS_STEP_RAD]
    _, singular_values, axes = np.linalg.svd(steps)
    rank = np.count_nonzero(singular_values > 1e-3)
    return axes[:rank] if rank < 2 else np.eye(3)


def release_rotation_axes(covariance: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return `covariance`, with rotations about the orthonormal `axes` `(N, 3)` uniform and independent of the rest."""
    free = np.zeros((6, 6))
    free[3:, 3:] = axes.T @ axes
    constrained = np.eye(6) - free
    released = constrained @ covariance @ constrained + FREE_ROTATION_VARIANCE * free
    return (released + released.T) / 2
