"""Pose estimation from 2D-3D correspondences."""

import numpy as np
import poselib

from sdpose.geometry.camera import Camera
from sdpose.geometry.pose import Pose

MIN_INLIER_COUNT = 8
MIN_INLIER_RATIO = 0.15  # RANSAC finds a plausible pose even in noise, but with few inliers


def solve_pnp(points_obj: np.ndarray, uv: np.ndarray, camera: Camera, threshold: float = 3.0) -> Pose | None:
    """Estimate `cam_from_obj` by RANSAC PnP from `points_obj` `(N, 3)` in mm and their pixels `uv` `(N, 2)`.

    `camera` must have no distortion. `threshold` is the inlier reprojection error in pixels. Returns None if the points
    are degenerate or too few are inliers.
    """
    if len(uv) < MIN_INLIER_COUNT or not np.isfinite(points_obj).all():
        return None
    # Collinear or coincident points don't determine a pose.
    if min(np.linalg.svd(x - x.mean(0), compute_uv=False)[1] for x in (points_obj, uv)) < 1e-6:
        return None
    pinhole = {"model": "PINHOLE", "params": [camera.fx, camera.fy, camera.cx, camera.cy], "width": 0, "height": 0}
    ransac_options = {"max_reproj_error": threshold, "min_iterations": 40, "max_iterations": 400, "seed": 0}
    solution, _ = poselib.estimate_absolute_pose(uv, points_obj, pinhole, ransac_options, {"max_iterations": 15})
    pose = Pose(solution.R, solution.t)
    is_inlier = find_inliers(pose, points_obj, uv, camera, threshold)
    return pose if is_inlier.sum() >= max(MIN_INLIER_COUNT, MIN_INLIER_RATIO * len(uv)) else None


def find_inliers(
    cam_from_obj: Pose, points_obj: np.ndarray, uv: np.ndarray, camera: Camera, threshold: float
) -> np.ndarray:
    """Return the mask `(N,)` of `points_obj` that have positive depth and project within `threshold` pixels of `uv`."""
    points_cam = cam_from_obj.apply(points_obj)
    with np.errstate(all="ignore"):
        return (points_cam[:, 2] > 0) & (np.linalg.norm(camera.project(points_cam) - uv, axis=1) < threshold)
