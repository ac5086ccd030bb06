"""Depth residuals for the pose optimizer, and the agreement of a depth map with a pose."""

from dataclasses import dataclass

import numpy as np

from sdpose.errors import InputError
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.pose_optimization import PointToPlaneResiduals, PriorResiduals, solve_pose_update
from sdpose.inference.types import Observation
from sdpose.inference.uncertainty import COARSE_POSE_ERROR, PoseErrorModel

# Lengths without a unit are fractions of the object's distance.
DEPTH_BIAS = PoseErrorModel(lateral=0.003, radial=0.003, rotation_rad=0.03)  # calibration and registration
READING_STD = 0.003
INLIER_TOLERANCE = 0.004
INLIER_TOLERANCE_DIAMETERS = 0.02  # added to the above
MAX_OFFSET = 0.15  # a larger correction would contradict the object's apparent size
MIN_COSINE = 0.35  # between a normal and the ray; bounds the tolerance on slanted surfaces

MIN_CELL_COVERAGE = 0.5  # contour cells mostly sample flying pixels and the background
MIN_READING_COUNT = 8
MIN_READING_FRACTION = 0.15  # of the visible cells; with less, the depth map is ignored
OCCLUDER_WEIGHT = 0.3  # a reading in front of the surface may be an occluder; one behind it cannot
FULL_AGREEMENT_FRACTION = 0.85

MIN_BOUNDS_READING_FRACTION = 0.8  # with less, the readings may all be of the background around a dark part
FULL_BOUNDS_AGREEMENT_FRACTION = 0.2  # an object fills only part of its bounding box, and may be occluded
_BOUNDS_GRID = (np.indices((5, 5, 5)).reshape(3, -1).T - 2) / 6

MAX_UNIT_RATIO = 3
MIN_UNIT_CHECK_FRACTION = 0.75  # of the render that is aligned, and of the readings that fit after rescaling


@dataclass(frozen=True, eq=False)
class RenderedSurface:
    """`N` cells of an object's render, in the camera frame and in mm."""

    points: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3) of at most unit length
    coverage: np.ndarray  # (N,)
    visible_probability: np.ndarray  # (N,) judged from the color image
    center: np.ndarray  # (3,) of the object
    diameter: float


@dataclass(frozen=True, eq=False)
class DepthFit:
    """The camera-frame `update` of a pose, its `covariance` `(6, 6)`, and the depth map's `agreement` in [0, 1]."""

    update: Pose
    covariance: np.ndarray
    agreement: float
    visible_probability: np.ndarray  # (N,) for each cell, corrected where it has a reading


def fit_depth(
    surface: RenderedSurface, covariance: np.ndarray, observation: Observation, aligned_fraction: float
) -> DepthFit:
    """Fit `surface` to `observation.depth` and to the color image's pose, which it has, with `covariance` `(6, 6)`.

    With too few readings, the update is the identity and the agreement is 1. Raises `InputError` if the color image
    confirms the pose by `aligned_fraction`, and the readings show the same surface in another unit.
    """
    readings = _sample_depth(observation, surface.points)
    is_interior = surface.coverage > MIN_CELL_COVERAGE
    indices = np.flatnonzero(is_interior & (readings > 0))
    visible_probability = surface.visible_probability.copy()
    weights = visible_probability[indices]
    min_weight = max(MIN_READING_COUNT, MIN_READING_FRACTION * (visible_probability @ is_interior))
    if weights.sum() < min_weight:
        return DepthFit(Pose(), covariance, 1.0, visible_probability)

    points, normals = surface.points[indices], surface.normals[indices]
    ratios = readings[indices] / points[:, 2]
    distance = float(np.linalg.norm(surface.center))
    tolerance = INLIER_TOLERANCE + INLIER_TOLERANCE_DIAMETERS * surface.diameter / distance
    if aligned_fraction > MIN_UNIT_CHECK_FRACTION:
        _check_unit(ratios, tolerance)
    errors = ratios - 1 - _find_dominant_offset(ratios - 1, weights, tolerance)
    cosines = np.abs(normals @ surface.center / distance).clip(MIN_COSINE)
    errors *= cosines / tolerance
    is_inlier, is_occluded = np.abs(errors) < 1, errors < -2
    inlier_weight = weights @ is_inlier
    contradiction_weight = np.count_nonzero(errors > 1) + OCCLUDER_WEIGHT * (weights @ (errors < -1))
    agreement = min(inlier_weight / (inlier_weight + contradiction_weight + 1e-9) / FULL_AGREEMENT_FRACTION, 1)
    visible_probability[indices[is_inlier]], visible_probability[indices[is_occluded]] = 1, 0
    if inlier_weight < max(MIN_READING_COUNT, MIN_READING_FRACTION * weights.sum()):
        return DepthFit(Pose(), covariance, float(agreement) ** 2, visible_probability)

    residuals = PointToPlaneResiduals(
        points,
        points * ratios[:, None],
        normals,
        READING_STD * distance * cosines,
        weights * is_inlier,
        DEPTH_BIAS.compute_covariance(surface.center),
    )
    update, information = solve_pose_update([PriorResiduals(np.linalg.inv(covariance)), residuals], surface.center)
    return DepthFit(update, np.linalg.inv(information), float(agreement) ** 2, visible_probability)


def compute_bounds_agreement(observation: Observation, obj: RigidObject, cam_from_obj: Pose) -> float:
    """Return the agreement in [0, 1] of `observation.depth` with an unrefined pose; 1 without enough readings.

    It needs no mesh: part of the readings over the object's bounding box must lie within its range of depths.
    """
    if observation.depth is None:
        return 1.0
    points = cam_from_obj.apply(obj.center + _BOUNDS_GRID * obj.extent)
    readings = _sample_depth(observation, points)
    readings = readings[readings > 0]
    if len(readings) < MIN_BOUNDS_READING_FRACTION * len(points):
        return 1.0
    center_depth = points[:, 2].mean()
    tolerance_mm = obj.diameter / 2 + 3 * COARSE_POSE_ERROR.radial * center_depth
    return min(float(np.mean(np.abs(readings - center_depth) < tolerance_mm)) / FULL_BOUNDS_AGREEMENT_FRACTION, 1)


def _sample_depth(observation: Observation, points_cam: np.ndarray) -> np.ndarray:
    """Return the readings `(N,)` at the nearest pixels, since interpolation would mix surfaces; 0 outside the image."""
    assert observation.depth is not None
    height, width = observation.depth.shape
    u, v = observation.camera.project(points_cam).round().astype(int).T
    is_inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
    return observation.depth[v * is_inside, u * is_inside] * is_inside


def _find_dominant_offset(offsets: np.ndarray, weights: np.ndarray, tolerance: float) -> float:
    """Return the mode of `offsets` `(N,)` within `MAX_OFFSET`, preferring a small one; 0 if there is none."""
    order = offsets.argsort()
    offsets = offsets[order]
    cumulative_weights = np.append(0, weights[order].cumsum())
    starts, ends = offsets.searchsorted(offsets - tolerance / 2), offsets.searchsorted(offsets + tolerance / 2)
    support = (cumulative_weights[ends] - cumulative_weights[starts]) * (1 - np.abs(offsets) / MAX_OFFSET)
    best = support.argmax()
    return float(offsets[(starts[best] + ends[best]) // 2]) if support[best] > 0 else 0.0


def _check_unit(ratios: np.ndarray, tolerance: float) -> None:
    """Raise `InputError` if the `ratios` `(N,)` of measured to rendered depth agree on a factor far from 1."""
    factor = np.sort(ratios)[len(ratios) // 2]
    if 1 / MAX_UNIT_RATIO < factor < MAX_UNIT_RATIO:
        return
    if np.mean(np.abs(ratios / factor - 1) < tolerance) > MIN_UNIT_CHECK_FRACTION:
        raise InputError(
            f"the depth is {factor:.2g} times the distance that the object's size implies; "
            "give depth and mesh in mm, or correct --depth-scale or --units"
        )
