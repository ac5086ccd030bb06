"""The confidence score, and the suppression of duplicate estimates."""

import math
from collections.abc import Sequence

import numpy as np

from sdpose.geometry.boxes import compute_iou
from sdpose.geometry.camera import Camera
from sdpose.geometry.crop_camera import CropCamera
from sdpose.inference.config import InferenceConfig
from sdpose.inference.depth_refinement import compute_bounds_agreement
from sdpose.inference.refinement import RefinementState
from sdpose.inference.types import CoarseEstimate, Detection, Estimate, Observation
from sdpose.render.rasterizer import render_depth
from sdpose.render.reference import decimate_for_crop

MAX_DETECTION_SCORE = 0.95  # a given box has the score 1, and may still be wrong
LOGIT_SMOOTHING = 0.02  # bounds the evidence of a fraction of 0 or 1
MIN_DUPLICATE_BOX_IOU = 0.15  # saves rendering the silhouettes of distant estimates
OTHER_OBJECT_DUPLICATE_SILHOUETTE_IOU = 0.7
SILHOUETTE_SIZE_PX = 48


def score_estimate(
    coarse: CoarseEstimate, state: RefinementState, observation: Observation, config: InferenceConfig
) -> Estimate:
    """Build the estimate for `state`'s pose, scored by the coarse method alone unless it is refined."""
    if not config.should_refine(state.obj):
        score = coarse.compute_confidence() * compute_bounds_agreement(observation, state.obj, state.cam_from_obj)
        return Estimate(state.obj, state.cam_from_obj, score, coarse.detection.box, False, coarse)
    score = coarse.compute_refined_confidence(state.cam_from_obj, state.quality, state.aligned_fraction)
    return make_refined_estimate(state, score, observation.camera, coarse)


def compute_logit(fraction: float) -> float:
    """Return the smoothed log odds of `fraction`, which is clipped to [0, 1]."""
    fraction = min(max(fraction, 0), 1)
    return math.log((fraction + LOGIT_SMOOTHING) / (1 - fraction + LOGIT_SMOOTHING))


def compute_detection_logit(detection: Detection) -> float:
    """Return the evidence of the score of `detection` for a refined pose."""
    return compute_logit(min(detection.score, MAX_DETECTION_SCORE))


def apply_logistic_model(weights: Sequence[float], features: Sequence[float]) -> float:
    """Return the probability for `features` under `weights`, whose last value is the bias."""
    return 0.5 + 0.5 * math.tanh(math.sumprod(weights, [*features, 1]) / 2)


def make_refined_estimate(
    state: RefinementState, score: float, camera: Camera, coarse: CoarseEstimate | None = None
) -> Estimate:
    """Return the refined `state` as an estimate with `score`, and with its box in the image of `camera`."""
    box = state.project_box(camera)
    return Estimate(
        state.obj, state.cam_from_obj, float(score), box, True, coarse, state.covariance, state.visible_fraction
    )


def suppress_duplicates(estimates: Sequence[Estimate], config: InferenceConfig) -> list[Estimate]:
    """Sort `estimates` by descending score, and drop those that explain the same pixels as a retained one."""
    retained: list[Estimate] = []
    for estimate in sorted(estimates, key=lambda estimate: -estimate.score):
        if not any(_is_duplicate(estimate, other, config) for other in retained):
            retained.append(estimate)
    return retained


def _is_duplicate(estimate: Estimate, retained: Estimate, config: InferenceConfig) -> bool:
    """Compare silhouettes where both are refined, because the boxes of copies in a pile can coincide."""
    box_iou, is_same_object = compute_iou(estimate.box, retained.box), estimate.obj is retained.obj
    if not is_same_object and box_iou >= config.other_object_duplicate_iou:
        return True
    if not (estimate.refined and retained.refined):
        return is_same_object and bool(box_iou >= config.same_object_duplicate_iou)
    if box_iou < MIN_DUPLICATE_BOX_IOU:
        return False
    mask, retained_mask = _render_silhouettes([estimate, retained])
    if is_same_object:
        return bool((mask & retained_mask).sum() >= config.max_silhouette_overlap * mask.sum())
    return bool((mask & retained_mask).sum() >= OTHER_OBJECT_DUPLICATE_SILHOUETTE_IOU * (mask | retained_mask).sum())


def _render_silhouettes(estimates: Sequence[Estimate]) -> list[np.ndarray]:
    """Return the masks of `estimates` in one small crop that contains them all."""
    meshes_and_poses = [(estimate.obj.require_mesh(), estimate.cam_from_obj) for estimate in estimates]
    points_cam = np.concatenate([pose.apply(mesh.support_points) for mesh, pose in meshes_and_poses])
    crop_camera = CropCamera.from_points(points_cam, SILHOUETTE_SIZE_PX, padding=1)
    return [
        render_depth(decimate_for_crop(mesh), crop_camera.crop_from_cam @ pose, crop_camera.camera) > 0
        for mesh, pose in meshes_and_poses
    ]
