"""The errors of one estimated pose against one ground-truth pose.

The point-based errors take a mesh's V vertices in the camera frame, in mm: `estimated_points` `(3, V)` under the
estimated pose, and `ground_truth_points` `(S, 3, V)` under S symmetric equivalents of the ground-truth pose. Each
returns its minimum over the S equivalents.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from sdpose.cpus import count_usable_cpus
from sdpose.data.bop_layout import DEFAULT_VSD_DELTA_MM
from sdpose.geometry.boxes import project_bounding_box
from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import compute_geodesic_angle_deg, project_to_so3
from sdpose.render.rasterizer import render_depth

BOP_THRESHOLDS = np.arange(1, 11) / 20  # the MSSD and VSD thresholds, and VSD's misalignment tolerances
MSPD_IMAGE_WIDTH_PX = 640
MAX_EXHAUSTIVE_SYMMETRY_COUNT = 8


@dataclass(frozen=True)
class PoseErrors:
    """The errors of one pose, each minimized over the object's symmetries. The defaults describe a missed target."""

    add: float = np.inf  # in diameters; ADD-S for a symmetric object
    proj2d: float = np.inf  # in pixels
    cm_degree: float = np.inf  # the larger of the translation error in cm and the rotation error in degrees
    degrees: float = np.inf  # the rotation error
    mssd: float = np.inf  # in diameters
    mspd: float = np.inf  # in pixels, at an image width of MSPD_IMAGE_WIDTH_PX
    depth_mm: float = np.nan  # the signed error of the object's center; positive is too far


@dataclass(frozen=True)
class PoseErrorCalculator:
    """Computes the pose errors of `obj`, which must have a mesh, and caches what they share between poses."""

    obj: RigidObject

    def compute_errors(self, estimate: Pose, ground_truth: Pose, camera: Camera) -> PoseErrors:
        """Return the errors of `estimate` against `ground_truth`. An invalid `estimate` counts as a miss."""
        if not is_rigid(estimate):
            return PoseErrors()
        obj = self.obj
        estimated_matrix = estimate.as_matrix()[:3]
        equivalent_matrices = ground_truth.as_matrix()[:3] @ obj.symmetries
        # Stored rotations may be slightly non-orthonormal, which is harmless for points but not for angles.
        rotation_errors_deg = compute_geodesic_angle_deg(
            project_to_so3(ground_truth.R) @ obj.symmetries[:, :3, :3], project_to_so3(estimate.R)
        )
        translation_errors_cm = np.linalg.norm(equivalent_matrices[:, :, 3] - estimate.t, axis=1) / 10
        center_offset = estimate.apply(obj.center) - ground_truth.apply(obj.center)

        candidate_matrices = self._select_symmetries(estimated_matrix, equivalent_matrices, camera)
        points = estimated_matrix @ self._vertices, candidate_matrices @ self._vertices
        # At a larger offset ADD-S fails as ADD does, and its nearest-neighbor search is slow.
        if obj.symmetric and np.linalg.norm(center_offset) < 2 * obj.diameter:
            add_mm = compute_add_s(estimate, ground_truth, self._vertex_tree)
        else:
            add_mm = compute_add(*points)
        return PoseErrors(
            add=add_mm / obj.diameter,
            proj2d=compute_projection_error(*points, camera),
            cm_degree=np.maximum(translation_errors_cm, rotation_errors_deg).min(),
            degrees=rotation_errors_deg.min(),
            mssd=compute_mssd(*points) / obj.diameter,
            mspd=compute_mspd(*points, camera),
            depth_mm=center_offset[2],
        )

    @cached_property
    def _vertices(self) -> np.ndarray:
        """Homogeneous vertices `(4, V)`."""
        vertices = self.obj.require_mesh().vertices
        return np.vstack([vertices.T, np.ones(len(vertices))])

    @cached_property
    def _vertex_tree(self) -> KDTree:
        return KDTree(self.obj.require_mesh().vertices, balanced_tree=False, compact_nodes=False, leafsize=32)

    def _select_symmetries(self, estimated_matrix: np.ndarray, matrices: np.ndarray, camera: Camera) -> np.ndarray:
        """Of many `matrices` `(S, 3, 4)`, keep the best three for each error on a subsample of about 64 vertices."""
        if len(matrices) <= MAX_EXHAUSTIVE_SYMMETRY_COUNT:
            return matrices
        subsample = self._vertices[:, :: self._vertices.shape[1] // 64 + 1]
        points = estimated_matrix @ subsample, matrices @ subsample
        distances = _compute_distances_mm(*points), _compute_distances_px(*points, camera)
        errors = [error for distance in distances for error in (distance.mean(1), distance.max(1))]
        return matrices[np.unique([error.argsort()[:3] for error in errors])]


def compute_add(estimated_points: np.ndarray, ground_truth_points: np.ndarray) -> float:
    """Return ADD: the mean distance between corresponding vertices, in mm."""
    return _compute_distances_mm(estimated_points, ground_truth_points).mean(1).min()


def compute_add_s(estimate: Pose, ground_truth: Pose, vertex_tree: KDTree) -> float:
    """Return ADD-S: the mean distance from each ground-truth vertex to the nearest estimated one, in mm.

    `vertex_tree` holds the mesh's vertices in the object frame.
    """
    points = (estimate.inverse() @ ground_truth).apply(vertex_tree.data)
    distances, _ = vertex_tree.query(points, workers=count_usable_cpus())
    return distances.mean()


def compute_projection_error(estimated_points: np.ndarray, ground_truth_points: np.ndarray, camera: Camera) -> float:
    """Return the 2D projection error: the mean distance between corresponding projected vertices, in pixels."""
    return _compute_distances_px(estimated_points, ground_truth_points, camera).mean(1).min()


def compute_mssd(estimated_points: np.ndarray, ground_truth_points: np.ndarray) -> float:
    """Return BOP's maximum symmetry-aware surface distance, in mm."""
    return _compute_distances_mm(estimated_points, ground_truth_points).max(1).min()


def compute_mspd(estimated_points: np.ndarray, ground_truth_points: np.ndarray, camera: Camera) -> float:
    """Return BOP's maximum symmetry-aware projection distance, in pixels at a width of `MSPD_IMAGE_WIDTH_PX`."""
    distances = _compute_distances_px(estimated_points, ground_truth_points, camera)
    return distances.max(1).min() * MSPD_IMAGE_WIDTH_PX / camera.width


def compute_vsd(
    obj: RigidObject,
    estimate: Pose,
    ground_truth: Pose,
    camera: Camera,
    depth_mm: np.ndarray,
    delta_mm: float = DEFAULT_VSD_DELTA_MM,
) -> np.ndarray:
    """Return BOP's visible surface discrepancy in [0, 1], for each tolerance in `BOP_THRESHOLDS`.

    `depth_mm` `(H, W)` is the frame's measured depth, with 0 where there is no reading. A surface at most
    `delta_mm` behind it counts as visible.
    """
    mesh, poses = obj.require_mesh(), (estimate, ground_truth)
    if not is_rigid(estimate) or estimate.apply(mesh.support_points)[:, 2].min() <= 0:
        return np.ones(len(BOP_THRESHOLDS))
    points_cam = np.vstack([pose.apply(mesh.vertices) for pose in poses])
    x0, y0, x1, y1 = project_bounding_box(points_cam, camera).astype(int)
    depth_window = depth_mm[y0 : y1 + 1, x0 : x1 + 1]
    window_camera = camera.crop(x0, y0, *depth_window.shape[::-1])

    # VSD compares distances from the camera center, not depths.
    ray_lengths = np.linalg.norm(window_camera.unproject(window_camera.make_pixel_grid()), axis=2)
    measured_distances = depth_window * ray_lengths
    estimated_distances, ground_truth_distances = (
        render_depth(mesh, pose, window_camera) * ray_lengths for pose in poses
    )
    estimated_mask, ground_truth_mask = (
        (distances > 0) & ((distances - measured_distances <= delta_mm) | (depth_window == 0))
        for distances in (estimated_distances, ground_truth_distances)
    )
    estimated_mask |= ground_truth_mask & (estimated_distances > 0)
    differences = np.abs(estimated_distances - ground_truth_distances)[estimated_mask & ground_truth_mask]
    aligned_counts = (differences[:, None] / obj.diameter < BOP_THRESHOLDS).sum(0)
    return 1 - aligned_counts / max((estimated_mask | ground_truth_mask).sum(), 1)


def is_rigid(pose: Pose) -> bool:
    """Return whether `pose` is finite and nearly orthonormal. Result files encode failures as zeros or NaNs."""
    return bool(np.isfinite(pose.t).all() and np.abs(pose.R @ pose.R.T - np.eye(3)).max() < 0.1)


def _compute_distances_mm(estimated_points: np.ndarray, ground_truth_points: np.ndarray) -> np.ndarray:
    """Return the distances `(S, V)` between corresponding points."""
    offsets = estimated_points - ground_truth_points
    with np.errstate(over="ignore"):
        return np.sqrt(np.einsum("siv,siv->sv", offsets, offsets))


def _compute_distances_px(estimated_points: np.ndarray, ground_truth_points: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the distances `(S, V)` between corresponding projections; 1e9 for a point at zero depth."""
    with np.errstate(all="ignore"):
        offsets = estimated_points[:2] / estimated_points[2] - ground_truth_points[:, :2] / ground_truth_points[:, 2:]
        du, dv = camera.fx * offsets[:, 0] + camera.skew * offsets[:, 1], camera.fy * offsets[:, 1]
        return np.fmin(np.sqrt(du * du + dv * dv), 1e9)
