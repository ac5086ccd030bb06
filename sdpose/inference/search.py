"""Coarse poses from a mesh and a box, with no training: many initial rotations, ranked by the refiner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np

from sdpose.data.network_spec import REFINER_CROP_SIZE
from sdpose.errors import InputError
from sdpose.geometry.boxes import clip_box, compute_iou, fit_translations, project_bounding_box, unproject_box
from sdpose.geometry.camera import Camera
from sdpose.geometry.crop_camera import BOX_CROP_SCALE, CropCamera
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import make_rotation_grid
from sdpose.geometry.symmetries import compute_symmetric_angle_deg
from sdpose.inference.confidence import apply_logistic_model, compute_logit
from sdpose.inference.config import InferenceConfig
from sdpose.inference.edges import compute_edge_correlation
from sdpose.inference.refinement import RefinementState, Refiner
from sdpose.inference.types import PLAUSIBLE_DEPTH_MM, CoarseEstimate, Detection, Diagnostics, Observation, Panel

UP_AXES = ("x", "y", "z")
GRID_SIZE = 2048  # candidate rotations
ASPECT_RESIDUAL_SCALE = 0.15  # the residual of `fit_translations` that halves a rotation's weight
TILT_SCALE_DEG = 50  # the tilt of the up axis that halves a rotation's weight
MIN_ROTATION_WEIGHT = 0.35  # boxes of occluded objects have the wrong aspect ratio, and upright objects topple
SHARED_CROP_ENLARGEMENT = 2  # relative to the refiner's crop, at the same resolution
MIN_IN_IMAGE_FRACTION = 0.1  # of the area of a box
GROUP_SIZE = 32  # initial poses; each group fills the gaps between the earlier ones
SURVIVOR_COUNTS = (12, 6, 4, 3)  # of a group, after each refinement iteration
EARLY_EXIT_SCORE = 0.9
EMPTY_BOX_ALIGNED_FRACTION = 0.1  # in a box that holds the object, some wrong rotation exceeds it too
DUPLICATE_ANGLE_DEG = 15
SCORE_WEIGHTS = (3.3, 12.5, 3.5, -8.5, -7.4)


@dataclass(frozen=True, eq=False)
class SearchEstimate(CoarseEstimate):
    """The best pose of a search in `observation`, the searched `crop`, and the pose's `score`."""

    observation: Observation
    crop: np.ndarray = field(repr=False)
    score: float = 0.0

    def compute_confidence(self) -> float:
        """Return the score of the best pose, which the search has already refined."""
        return self.score

    def compute_refined_confidence(self, cam_from_obj: Pose, quality: float, aligned_fraction: float) -> float:
        """Return the score of the refined `cam_from_obj`, from `quality`, the edges and the box.

        The best of so many hypotheses fits almost any image somewhat, so `quality` alone is not enough. The weight of
        `aligned_fraction` is negative: the more of the object is in view, the more of its edges must be there.
        """
        edge_correlation = compute_edge_correlation(self.observation, RefinementState(self.detection.obj, cam_from_obj))
        features = [compute_logit(quality), edge_correlation, self.score_pose(cam_from_obj), aligned_fraction]
        return apply_logistic_model(SCORE_WEIGHTS, features)

    def score_pose(self, cam_from_obj: Pose) -> float:
        """Return the IoU of the detection's box with that of the mesh at `cam_from_obj`, within the image."""
        points_cam = cam_from_obj.apply(self.detection.obj.require_mesh().support_points)
        camera = self.observation.camera
        return float(compute_iou(project_bounding_box(points_cam, camera), clip_box(self.detection.box, camera)))

    def compute_contours(self, cam_from_obj: Pose) -> list[np.ndarray]:
        """Return no contours: a searched object has a mesh, which is drawn instead."""
        return []

    def build_diagnostics(self) -> Diagnostics:
        """Return the crop that all hypotheses share."""
        return Diagnostics("search", [Panel("crop", self.crop / 255)], [])


@dataclass(frozen=True)
class RotationSearch:
    """The coarse estimator that needs only `refiner` and a mesh. `up` is the mesh axis that usually points up."""

    refiner: Refiner
    up: str | None = None

    def __post_init__(self) -> None:
        if self.up not in (None, *UP_AXES):
            raise InputError(f"up is {self.up!r}; choose x, y, z or None")

    def estimate_coarse_poses(
        self, observation: Observation, detections: Sequence[Detection], config: InferenceConfig
    ) -> list[SearchEstimate]:
        """Return the best pose for each of `detections`, in order."""
        return [self.search_box(observation, detection, config) for detection in detections]

    def search_box(
        self,
        observation: Observation,
        detection: Detection,
        config: InferenceConfig,
        rotations: np.ndarray | None = None,
    ) -> SearchEstimate:
        """Refine groups of initial poses for `detection` by successive halving, until one fits or none is left.

        `rotations` `(N, 3, 3)` are the `cam_from_obj` candidates; by default they cover all of SO(3).
        """
        if detection.obj.mesh is None:
            raise InputError(f"{detection.obj.name} has no mesh to search with; give one of the estimator's `objects`")
        if compute_iou(clip_box(detection.box, observation.camera), detection.box) < MIN_IN_IMAGE_FRACTION:
            return SearchEstimate(detection, [], observation, observation.image)
        if rotations is None:
            poses = select_initial_poses(detection, observation.camera, make_rotation_grid(GRID_SIZE), self.up, config)
        else:
            poses = select_initial_poses(detection, observation.camera, rotations, None, config)
        shared_crop, crop_from_cam = _crop_observation(observation, detection.box)
        best = SearchEstimate(detection, [], observation, shared_crop.image)
        for group in batched(poses, GROUP_SIZE, strict=False):
            states = [RefinementState(detection.obj, crop_from_cam @ pose) for pose in group]
            for survivor_count in SURVIVOR_COUNTS:
                states = select_best_states(self.refiner.refine(shared_crop, states, 1, config), survivor_count)
            for state in states:
                cam_from_obj = crop_from_cam.inverse() @ state.cam_from_obj
                score = best.compute_refined_confidence(cam_from_obj, state.quality, state.aligned_fraction)
                if score > best.score:
                    best = replace(best, poses=[cam_from_obj], score=score)
            if (
                best.score > EARLY_EXIT_SCORE
                or max(state.aligned_fraction for state in states) < EMPTY_BOX_ALIGNED_FRACTION
            ):
                break
        return best


def _crop_observation(observation: Observation, box: np.ndarray) -> tuple[Observation, Pose]:
    """Return the surroundings of `box` at the refiner's resolution, and their `crop_from_cam`.

    Every hypothesis takes its crop from this one, so its cost depends on neither the image size nor the lens model.
    """
    camera, depth = observation.camera, observation.depth
    size, padding = SHARED_CROP_ENLARGEMENT * REFINER_CROP_SIZE, SHARED_CROP_ENLARGEMENT * BOX_CROP_SCALE
    crop_camera = CropCamera.from_points(unproject_box(box, camera), size, padding)
    crop = crop_camera.warp_image(observation.image, camera)
    if depth is not None:
        depth = crop_camera.warp_depth(depth, camera)
        depth[(depth < PLAUSIBLE_DEPTH_MM[0]) | (depth > PLAUSIBLE_DEPTH_MM[1])] = 0  # would fail validation
    return Observation(crop, crop_camera.camera, depth), crop_camera.crop_from_cam


def select_initial_poses(
    detection: Detection, camera: Camera, rotations: np.ndarray, up: str | None, config: InferenceConfig
) -> list[Pose]:
    """Return poses that fill the box of `detection`, with those of `rotations` that are distinct under symmetry.

    Weighted farthest-point sampling makes them densest where the aspect ratio fits and the axis `up` is upright.
    """
    obj = detection.obj
    points = obj.require_mesh().support_points @ rotations.mT
    translations, residuals = fit_translations(points, detection.box, camera)
    costs = (residuals / ASPECT_RESIDUAL_SCALE) ** 2
    if up is not None:
        crop_from_cam = CropCamera.from_box(detection.box, camera, REFINER_CROP_SIZE).crop_from_cam
        up_crop = rotations[..., UP_AXES.index(up)] @ crop_from_cam.R.T
        costs += (_compute_tilt_deg(up_crop) / TILT_SCALE_DEG) ** 2
    is_in_front = points[..., 2].min(1) + translations[:, 2] > 0
    weights = np.maximum(0.5 ** (costs - costs.min()), MIN_ROTATION_WEIGHT) * is_in_front

    poses: list[Pose] = []
    distances_deg = np.full(len(rotations), 180.0)
    while len(poses) < config.max_search_start_count and (weights * distances_deg).max() > config.search_spacing_deg:
        index = (weights * distances_deg).argmax()
        poses.append(Pose(rotations[index], translations[index]))
        traces = (rotations[index] @ obj.symmetries[:, :3, :3]).reshape(-1, 9) @ rotations.reshape(-1, 9).T
        distances_deg = np.minimum(distances_deg, np.degrees(np.arccos(np.clip((traces.max(0) - 1) / 2, -1, 1))))
    return poses


def select_best_states(states: Sequence[RefinementState], count: int) -> list[RefinementState]:
    """Return the `count` best of `states` with distinct rotations, best first."""
    selected: list[RefinementState] = []
    for state in sorted(states, key=lambda state: -(state.quality + state.aligned_fraction)):
        angles = (compute_symmetric_angle_deg(state.obj, state.cam_from_obj.R, s.cam_from_obj.R) for s in selected)
        if len(selected) < count and all(angle > DUPLICATE_ANGLE_DEG for angle in angles):
            selected.append(state)
    return selected


def _compute_tilt_deg(up_crop: np.ndarray) -> np.ndarray:
    """Return the angles of unit vectors `up_crop` `(N, 3)` from the arc between image-up and the camera."""
    return np.degrees(np.arccos(np.linalg.norm(up_crop[:, 1:].clip(max=0), axis=1).clip(0, 1)))
