"""The pose network's coordinate maps for one crop, and the pose hypotheses that RANSAC-PnP finds in them."""

from dataclasses import dataclass

import numpy as np

from sdpose.data.network_spec import OUTPUT_GRID_SLICE
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pnp import find_inliers, solve_pnp
from sdpose.geometry.pose import Pose
from sdpose.geometry.symmetries import compute_symmetric_angle_deg
from sdpose.inference.config import InferenceConfig

FUSED_BRANCH = -1  # the index of the network's final prediction
MAX_POINT_COUNT = 300
MAX_ALTERNATIVE_POINT_COUNT = 64  # an alternative hypothesis need only be accurate enough to refine
RETAINED_CELL_FRACTION = 0.85  # of the visible cells, by ascending predicted deviation
MIN_RETAINED_CELL_COUNT = 40
MIN_INLIER_RATIO_DENOMINATOR = 30  # so that a few points cannot reach a high ratio
INLIER_THRESHOLD_CROP_FRACTION = 1 / 32


@dataclass(frozen=True, eq=False)
class CoordinateMaps:
    """The pose network's output for one crop of side `S`, with `V` semantic views and `N` branches."""

    crop_camera: CropCamera
    views: np.ndarray  # (V, 3, S, S) in [0, 1]
    view_weights: np.ndarray  # (V,) from CANet
    points_obj: np.ndarray  # (N, S/4, S/4, 3) in mm
    deviation: np.ndarray  # (N, S/4, S/4) as a fraction of the object's extent
    visible_mask: np.ndarray  # (N, S/4, S/4) probabilities
    amodal_mask: np.ndarray  # (N, S/4, S/4) probabilities

    @property
    def inlier_threshold_px(self) -> float:
        """The maximum reprojection error of an inlier, in crop pixels."""
        return INLIER_THRESHOLD_CROP_FRACTION * self.crop_camera.camera.width

    @property
    def log_deviation(self) -> float:
        """The logarithm of the fused branch's mean predicted deviation over the visible cells."""
        weights = self.visible_mask[FUSED_BRANCH]
        return float(np.log((weights * self.deviation[FUSED_BRANCH]).sum() / (weights.sum() + 1e-6) + 1e-3))

    def select_correspondences(self, branch: int, max_point_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return object points `(P, 3)` in mm and crop pixels `(P, 2)` of `branch`'s most certain visible cells."""
        cells = np.flatnonzero(self.visible_mask[branch] > 0.5)
        retained_count = max(MIN_RETAINED_CELL_COUNT, int(RETAINED_CELL_FRACTION * len(cells)))
        cells = cells[np.argsort(self.deviation[branch].ravel()[cells])][:retained_count]
        cells = cells[:: len(cells) // max_point_count + 1]
        grid = np.arange(self.crop_camera.camera.width, dtype=float)[OUTPUT_GRID_SLICE]
        rows, columns = np.divmod(cells, len(grid))
        return self.points_obj[branch].reshape(-1, 3)[cells], np.column_stack([grid[columns], grid[rows]])

    def solve_pose(self, obj: RigidObject, branch: int, max_point_count: int = MAX_POINT_COUNT) -> Pose | None:
        """Return `branch`'s `cam_from_obj`, or None if PnP fails or `obj` would extend behind the camera."""
        points_obj, uv = self.select_correspondences(branch, max_point_count)
        crop_from_obj = solve_pnp(points_obj, uv, self.crop_camera.camera, self.inlier_threshold_px)
        if crop_from_obj is None:
            return None
        cam_from_obj = self.crop_camera.crop_from_cam.inverse() @ crop_from_obj
        return cam_from_obj if cam_from_obj.apply(obj.corners)[:, 2].min() > 0 else None

    def compute_inlier_ratio(self, cam_from_obj: Pose, branch: int = FUSED_BRANCH) -> float:
        """Return the fraction of `branch`'s correspondences that are inliers of `cam_from_obj`."""
        points_obj, uv = self.select_correspondences(branch, MAX_POINT_COUNT)
        crop_from_obj = self.crop_camera.crop_from_cam @ cam_from_obj
        inliers = find_inliers(crop_from_obj, points_obj, uv, self.crop_camera.camera, self.inlier_threshold_px)
        return float(inliers.sum() / max(len(uv), MIN_INLIER_RATIO_DENOMINATOR))


def generate_hypotheses(maps: CoordinateMaps, obj: RigidObject, config: InferenceConfig) -> list[Pose]:
    """Return the fused branch's pose, then the distinct poses of other branches.

    Only the refiner can select among hypotheses, so an `obj` that is not refined gets at most one.
    """
    if np.exp(maps.log_deviation) > config.max_coordinate_deviation:
        return []
    max_count = config.max_hypothesis_count if config.should_refine(obj) else 1
    poses: list[Pose] = []
    for branch in (FUSED_BRANCH, *range(len(maps.visible_mask) - 1)):
        if any(maps.compute_inlier_ratio(pose, branch) > config.duplicate_inlier_ratio for pose in poses):
            continue
        is_fused = branch == FUSED_BRANCH
        pose = maps.solve_pose(obj, branch, MAX_POINT_COUNT if is_fused else MAX_ALTERNATIVE_POINT_COUNT)
        if pose is None:
            continue
        if all(compute_symmetric_angle_deg(obj, pose.R, other.R) > config.min_separation_deg for other in poses):
            poses.append(pose)
        if len(poses) >= max_count or (is_fused and maps.compute_inlier_ratio(pose) > config.early_exit_inlier_ratio):
            break
    return poses
