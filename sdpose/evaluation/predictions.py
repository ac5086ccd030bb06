"""Runs a model over annotated frames and collects its predictions."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from sdpose.data.bop import Frame
from sdpose.data.bop_detections import DetectionFile
from sdpose.data.bop_results import Result
from sdpose.data.objects import find_matching_object, join_object_names
from sdpose.errors import InputError
from sdpose.evaluation.scoring import count_matches
from sdpose.geometry.boxes import compute_iou, project_bounding_box
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.inference.search import SearchEstimate
from sdpose.inference.types import CoarseEstimate, Detection
from sdpose.io.images import read_image
from sdpose.pipeline import PoseEstimator

MIN_DETECTION_IOU = 0.5


@dataclass(frozen=True)
class RunOptions:
    """What a model receives besides each image and its camera, and which diagnostics are collected."""

    true_boxes: bool = False  # ground-truth boxes replace the detector
    branches: bool = False  # collect the pose of each branch of the pose network, and CANet's weights
    detection_path: Path | None = None  # the boxes of this BOP or COCO file replace the detector
    use_depth: bool = False
    timeout_seconds: float = math.inf  # no further frame is started after this much inference time

    @property
    def box_source(self) -> str:
        """The origin of the boxes, for the protocol."""
        if self.true_boxes:
            return "GROUND-TRUTH boxes, for diagnosis only"
        return f"as in {self.detection_path.name}" if self.detection_path else "the model's detector"


@dataclass
class Predictions:
    """A model's outputs over a set of frames, with the dataset's object ids and names."""

    results: list[Result] = field(default_factory=list)
    discarded_results: list[Result] = field(default_factory=list)  # those that score below min_score
    variants: dict[str, list[Result]] = field(default_factory=lambda: defaultdict(list))  # poses before refinement
    detected_counts: Counter[str] = field(default_factory=Counter)  # detected targets, by object name
    view_weights: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # by semantic view
    frame_seconds: list[float] = field(default_factory=list)


def match_dataset_objects(estimator: PoseEstimator, objects: Sequence[RigidObject]) -> dict[RigidObject, RigidObject]:
    """Map each object of `estimator` that is among the dataset's `objects` to the dataset's object."""
    pairs = [(find_matching_object(obj, estimator.objects), obj) for obj in objects]
    return {model_object: dataset_object for model_object, dataset_object in pairs if model_object is not None}


def run_model(
    estimator: PoseEstimator, frames: Sequence[Frame], objects: Sequence[RigidObject], options: RunOptions
) -> Predictions:
    """Run `estimator` on `frames` as `options` describes, and return its predictions for the dataset's `objects`."""
    dataset_objects = match_dataset_objects(estimator, objects)
    if not dataset_objects:
        raise InputError(
            f"the model has none of the dataset's objects, only {join_object_names(estimator.objects)}; "
            "train a model on the dataset's meshes, or use --method search"
        )
    if options.use_depth and (paths := [frame.image for frame in frames if frame.depth is None]):
        raise InputError(f"{paths[0]} has no depth image; add it to the scene's depth directory, or remove --depth")
    file_detections = options.detection_path and _read_detections(
        options.detection_path, frames, objects, dataset_objects
    )
    unfiltered_estimator = replace(estimator, config=replace(estimator.config, min_score=0))
    predictions = Predictions()
    for index, frame in enumerate(tqdm(frames, "evaluate", unit="frame", disable=None)):
        if sum(predictions.frame_seconds) > options.timeout_seconds:
            break
        ground_truth_detections = _make_ground_truth_detections(frame, dataset_objects)
        image = read_image(frame.image)
        depth_mm = frame.read_depth() if options.use_depth else None
        start_time = time.perf_counter()
        if options.true_boxes:
            detections = ground_truth_detections
        else:
            detections = file_detections[index] if file_detections else estimator.detect(image, frame.camera)
        estimates = unfiltered_estimator.estimate(image, frame.camera, detections, depth=depth_mm)
        seconds = time.perf_counter() - start_time

        predictions.frame_seconds.append(seconds)
        for model_object, dataset_object in dataset_objects.items():
            detected_count = _count_detected(model_object, detections, ground_truth_detections)
            predictions.detected_counts[dataset_object.name] += detected_count
        for estimate in estimates:
            if estimate.obj not in dataset_objects:
                continue
            obj_id = dataset_objects[estimate.obj].obj_id
            result = Result(
                frame.scene_id, frame.im_id, obj_id, estimate.score, estimate.cam_from_obj, seconds, estimate.covariance
            )
            if estimate.score < estimator.min_score:
                predictions.discarded_results.append(result)
                continue
            predictions.results.append(result)
            # The search's poses are already refined, so they count as misses of the unrefined variant.
            if estimate.coarse is not None and not isinstance(estimate.coarse, SearchEstimate):
                _add_variants(predictions, result, estimate.coarse, options.branches)
    return predictions


def _add_variants(predictions: Predictions, result: Result, coarse: CoarseEstimate, branches: bool) -> None:
    """Add the poses that preceded the refinement of `result` to `predictions`."""
    poses: dict[str, Pose | None] = {"unrefined": coarse.poses[0]}
    if branches:
        poses |= coarse.solve_branch_poses()
        for view, weight in coarse.view_weights.items():
            predictions.view_weights[view].append(weight)
    for variant, pose in poses.items():
        # A branch with no solution still gets its entry, and scores as a miss.
        predictions.variants[variant] += [replace(result, cam_from_obj=pose, covariance=None)] if pose else []


def _read_detections(
    path: Path, frames: Sequence[Frame], objects: Sequence[RigidObject], dataset_objects: dict[RigidObject, RigidObject]
) -> list[list[Detection]]:
    """Return each frame's boxes in the file `path`, whose categories are `objects`, as detections of the model's."""
    model_objects = {dataset_object: model_object for model_object, dataset_object in dataset_objects.items()}
    return [
        [Detection(model_objects[obj], box, score) for obj, box, score in boxes if obj in model_objects]
        for boxes in DetectionFile.read(path, objects).find_dataset_boxes([frame.image for frame in frames])
    ]


def _make_ground_truth_detections(frame: Frame, dataset_objects: dict[RigidObject, RigidObject]) -> list[Detection]:
    """Return the amodal boxes of the targets in `frame`, as detections of the model's objects."""
    detections = []
    for model_object, dataset_object in dataset_objects.items():
        for target in frame.targets:
            if target.obj_id == dataset_object.obj_id:
                points_cam = target.cam_from_obj.apply(dataset_object.require_mesh().support_points)
                detections.append(Detection(model_object, project_bounding_box(points_cam, frame.camera)))
    return detections


def _count_detected(obj: RigidObject, detections: Sequence[Detection], targets: Sequence[Detection]) -> int:
    """Count the `targets` of `obj` that `detections` match at an IoU over `MIN_DETECTION_IOU`."""
    iou_errors = [
        [1 - float(compute_iou(detection.box, target.box)) for target in targets if target.obj is obj]
        for detection in detections
        if detection.obj is obj
    ]
    return count_matches(iou_errors, 1 - MIN_DETECTION_IOU)
