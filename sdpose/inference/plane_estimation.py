"""Estimates the plane that objects rest on, from a depth map or from the objects' poses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdpose.geometry.plane import Plane
from sdpose.geometry.stable_poses import compute_stable_poses
from sdpose.inference.contact import MAX_SQUARED_MAHALANOBIS, Contact, find_contact
from sdpose.inference.depth_refinement import DEPTH_BIAS
from sdpose.inference.types import Estimate, Observation

MAX_SAMPLE_COUNT = 5000  # pixels of the depth map
MAX_RANSAC_POINT_COUNT = 600
RANSAC_HYPOTHESIS_COUNT = 200
INLIER_TOLERANCE = 0.005  # as a fraction of the depth
MIN_INLIER_COUNT = 30
MIN_INLIER_FRACTION = 0.15
NEIGHBORHOOD_RADIUS_DIAMETERS = 2.0  # around an object; a wall or the floor may dominate the rest of the image
OBJECT_MARGIN_DIAMETERS = 0.03

MIN_RESTING_COUNT = 3
MIN_RESTING_FRACTION = 0.5  # in a pile, a few objects match some plane by chance
MAX_STABLE_POSE_COUNT = 8  # per object, that vote for the normal
NORMAL_VOTE_STD_RAD = np.radians(6)
NORMAL_CANDIDATE_COUNT = 4
REFIT_COUNT = 3


def fit_plane_to_depth(observation: Observation, estimates: Sequence[Estimate]) -> Plane | None:
    """Return the dominant plane of `observation.depth` under and around `estimates` by RANSAC, or None."""
    points = _select_scene_points(observation, estimates)
    if len(points) < MIN_INLIER_COUNT:
        return None
    rng = np.random.default_rng(0)
    a, b, c = rng.choice(points, (3, RANSAC_HYPOTHESIS_COUNT))
    normals = np.cross(b - a, c - a)
    normals *= (-np.sign((normals * a).sum(1)) / np.linalg.norm(normals, axis=1).clip(1e-9))[:, None]
    offsets = -(normals * a).sum(1)
    subset = rng.permutation(points)[:MAX_RANSAC_POINT_COUNT]
    scores = (np.abs(subset @ normals.T + offsets) < INLIER_TOLERANCE * subset[:, 2:]).sum(0) * (offsets > 0)
    if estimates:
        scores = scores * np.mean([normals @ estimate.center + offsets > 0 for estimate in estimates], 0)
    if not scores.any():
        return None
    plane = Plane(normals[scores.argmax()], offsets[scores.argmax()])
    for _ in range(REFIT_COUNT):
        inliers = points[np.abs(plane.compute_heights(points)) < INLIER_TOLERANCE * points[:, 2]]
        if len(inliers) < max(MIN_INLIER_COUNT, MIN_INLIER_FRACTION * len(points)):
            return None
        plane = Plane.from_points(inliers)
    return replace(plane, std_mm=DEPTH_BIAS.radial * plane.offset)


def fit_plane_to_objects(estimates: Sequence[Estimate]) -> Plane | None:
    """Return the plane on which most of `estimates` rest, if at least `MIN_RESTING_COUNT` do; else None."""
    estimates = [estimate for estimate in estimates if estimate.obj.mesh is not None]
    min_resting_count = max(MIN_RESTING_COUNT, MIN_RESTING_FRACTION * len(estimates))
    if len(estimates) < min_resting_count:
        return None
    best_plane, best_score = None, 0.0
    for plane in _propose_planes(estimates):
        for _ in range(REFIT_COUNT):
            contacts = [contact for estimate in estimates if (contact := find_contact(estimate, plane))]
            if len(contacts) < MIN_RESTING_COUNT - 1:
                break
            plane = _refit_plane(plane, contacts)
        score = sum(MAX_SQUARED_MAHALANOBIS - contact.squared_mahalanobis / 2 for contact in contacts)
        if len(contacts) >= min_resting_count and score > best_score:
            best_plane, best_score = plane, score
        if len(contacts) == len(estimates):
            break
    return best_plane


def _select_scene_points(observation: Observation, estimates: Sequence[Estimate]) -> np.ndarray:
    """Return a sample `(N, 3)` of the measured points: if there are `estimates`, of those near but not on one."""
    assert observation.depth is not None
    stride = int(np.ceil((observation.depth.size / MAX_SAMPLE_COUNT) ** 0.5))
    pixels = stride * np.argwhere(observation.depth[::stride, ::stride])
    if not len(pixels):
        return np.empty((0, 3))
    points = observation.camera.unproject(pixels[:, ::-1].astype(float)) * observation.depth[*pixels.T, None]
    is_near, is_on_object = np.full(len(points), not estimates), np.zeros(len(points), bool)
    for estimate in estimates:
        obj, offsets_obj = estimate.obj, (points - estimate.center) @ estimate.cam_from_obj.R
        is_near |= np.linalg.norm(offsets_obj, axis=1) < NEIGHBORHOOD_RADIUS_DIAMETERS * obj.diameter
        is_on_object |= (np.abs(offsets_obj) < obj.extent / 2 + OBJECT_MARGIN_DIAMETERS * obj.diameter).all(1)
    return points[is_near & ~is_on_object]


def _propose_planes(estimates: Sequence[Estimate]) -> list[Plane]:
    """Let each object's stable poses vote for the normal; return the best planes, at the objects' median base."""
    up_axes, log_probabilities, vertices = [], [], []
    for estimate in estimates:
        mesh = estimate.obj.require_mesh()
        stable_poses = compute_stable_poses(mesh)
        up_axes.append(stable_poses.up_axes @ estimate.cam_from_obj.R.T)
        log_probabilities.append(np.log(stable_poses.probabilities / stable_poses.probabilities[0] + 1e-9))
        vertices.append(estimate.cam_from_obj.apply(mesh.support_points))
    candidates = np.vstack([axes[:MAX_STABLE_POSE_COUNT] for axes in up_axes])
    votes, directions = np.zeros(len(candidates)), np.zeros_like(candidates)
    for axes, log_probability in zip(up_axes, log_probabilities, strict=True):
        weights = np.exp((candidates @ axes.T - 1) / NORMAL_VOTE_STD_RAD**2 + 0.1 * log_probability)
        votes += weights.max(1)
        directions += weights.max(1)[:, None] * axes[weights.argmax(1)]
    planes: list[Plane] = []
    while votes.any() and len(planes) < NORMAL_CANDIDATE_COUNT:
        best = votes.argmax()
        normal = directions[best] / np.linalg.norm(directions[best])
        offset = -float(np.median([(points @ normal).min() for points in vertices]))
        if offset > 0:  # else the camera would be under the plane
            planes.append(Plane(normal, offset))
        votes[candidates @ candidates[best] > np.cos(2 * NORMAL_VOTE_STD_RAD)] = 0
    return planes


def _refit_plane(plane: Plane, contacts: Sequence[Contact]) -> Plane:
    """Fit `plane` to `contacts` by generalized least squares, which marginalizes the objects' poses."""
    centroid = np.mean([contact.points for contact in contacts], (0, 1))
    system = np.zeros((3, 4))
    for contact in contacts:
        rows = np.column_stack(
            [(contact.points - centroid) @ plane.tangents.T, np.ones(3), -plane.compute_heights(contact.points)]
        )
        system += rows[:, :3].T @ np.linalg.solve(contact.height_covariance, rows)
    covariance = np.linalg.inv(system[:, :3])
    increment = covariance @ system[:, 3]
    tilt = increment[:2] @ plane.tangents
    refitted = Plane(plane.normal + tilt, plane.offset + increment[2] - tilt @ centroid)
    return replace(refitted, std_mm=float(covariance[2, 2] ** 0.5))
