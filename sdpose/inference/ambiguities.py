"""Resolves the poses that are easily confused: flips of an object that keep its silhouette."""

from functools import lru_cache
from itertools import permutations, product

import numpy as np

from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.symmetries import compute_symmetric_angle_deg
from sdpose.inference.config import InferenceConfig
from sdpose.inference.edges import compute_edge_correlation
from sdpose.inference.refinement import RefinementState, Refiner
from sdpose.inference.types import Observation
from sdpose.render.rasterizer import render_depth
from sdpose.render.reference import decimate_for_crop

SILHOUETTE_SIZE_PX = 40
MIN_SILHOUETTE_IOU = 0.5
MAX_PASS_COUNT = 2  # a flip that wins has flips of its own
MIN_FLIP_ANGLE_DEG = 20
MIN_FLIP_ALIGNED_FRACTION = 0.2  # a pose with less has the wrong silhouette, so its flips have too
EDGE_CORRELATION_WEIGHT = 3
NORMAL_SAMPLE_COUNT = 400
NORMAL_KERNEL_EXPONENT = 32  # of the cosine: a kernel about 10° wide
CUBE_SYMMETRIES = np.array(
    [axes * signs for axes in map(np.array, permutations(np.eye(3))) for signs in product((1, -1), repeat=3)]
)
DEPTH_REFLECTION = np.diag([1.0, 1, -1])


def resolve_flips(
    refiner: Refiner, observation: Observation, state: RefinementState, config: InferenceConfig
) -> RefinementState:
    """Refine up to `max_flip_count` flips of the refined `state`, and return the one of all that fits best."""
    if not config.max_flip_count or state.aligned_fraction < MIN_FLIP_ALIGNED_FRACTION:
        return state
    remaining_count = config.max_iteration_count - config.selection_iteration_count
    for _ in range(MAX_PASS_COUNT):
        poses = propose_flips(state.obj, state.cam_from_obj, config.max_flip_count)
        flips = [RefinementState(state.obj, pose) for pose in poses]
        flips = refiner.refine(observation, flips, config.selection_iteration_count, config)
        flips = [flip for flip in flips if flip.aligned_fraction > MIN_FLIP_ALIGNED_FRACTION]
        candidates = [state, *refiner.refine(observation, flips, remaining_count, config)]
        best = max(candidates, key=lambda candidate: _compute_fit(observation, candidate))
        if compute_symmetric_angle_deg(state.obj, best.cam_from_obj.R, state.cam_from_obj.R) < MIN_FLIP_ANGLE_DEG:
            return best
        state = best
    return state


def _compute_fit(observation: Observation, state: RefinementState) -> float:
    """The refiner accepts a flip that differs in a small feature, so the edges have the largest weight."""
    edge_correlation = compute_edge_correlation(observation, state)
    return state.quality + state.aligned_fraction + EDGE_CORRELATION_WEIGHT * edge_correlation


def propose_flips(obj: RigidObject, cam_from_obj: Pose, max_count: int) -> list[Pose]:
    """Return up to `max_count` other poses of `obj` with about the silhouette of `cam_from_obj`, most similar first.

    The candidates are the symmetries of a cube along the mesh's dominant normals, about its centroid. The cube's
    reflections are combined with one along the viewing ray, which gives the mirrored tilt of a flat object.
    """
    mesh = obj.require_mesh()
    crop_camera = CropCamera.from_points(cam_from_obj.apply(mesh.support_points), SILHOUETTE_SIZE_PX)
    camera, crop_from_obj = crop_camera.camera, crop_camera.crop_from_cam @ cam_from_obj
    centroid, axes = _find_dominant_frame(mesh)
    rotations = crop_from_obj.R @ axes.T @ CUBE_SYMMETRIES @ axes
    rotations = np.where(np.linalg.det(rotations)[:, None, None] < 0, DEPTH_REFLECTION @ rotations, rotations)
    candidates = [Pose(R, crop_from_obj.apply(centroid) - R @ centroid) for R in rotations]

    reference, *masks = (render_depth(decimate_for_crop(mesh), p, camera) > 0 for p in (crop_from_obj, *candidates))
    ious = np.array([(mask & reference).sum() / max((mask | reference).sum(), 1) for mask in masks])
    poses = [crop_from_obj]
    for index in np.argsort(-ious, kind="stable")[: np.count_nonzero(ious > MIN_SILHOUETTE_IOU)]:
        angles = (compute_symmetric_angle_deg(obj, rotations[index], pose.R) for pose in poses)
        if len(poses) <= max_count and all(angle > MIN_FLIP_ANGLE_DEG for angle in angles):
            poses.append(candidates[index])
    return [crop_camera.crop_from_cam.inverse() @ pose for pose in poses[1:]]


@lru_cache(256)
def _find_dominant_frame(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Return the area centroid `(3,)` of `mesh`, and orthonormal rows `(3, 3)` along its most frequent normals.

    Unlike principal axes, these are defined for a square part and are not tilted by a small protrusion.
    """
    triangles = mesh.vertices[mesh.faces]
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    samples = np.random.default_rng(0).choice(len(areas), NORMAL_SAMPLE_COUNT, p=areas / areas.sum())
    normals = normals[samples] / areas[samples, None]
    densities = (np.abs(normals @ normals.T) ** NORMAL_KERNEL_EXPONENT).sum(1)
    first = normals[densities.argmax()]
    second = normals[(densities * (1 - (normals @ first) ** 2) ** NORMAL_KERNEL_EXPONENT).argmax()]
    return areas @ triangles.mean(1) / areas.sum(), np.linalg.qr(np.column_stack([first, second]), "complete")[0].T
