"""Pseudo-labels: verified poses for a user's unlabeled images and videos, written as a BOP split."""

import logging
import math
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from sdpose.data.cameras import find_image_camera, find_video_camera
from sdpose.data.model_directory import ModelDirectory
from sdpose.data.objects import find_matching_object, write_missing_models
from sdpose.errors import InputError
from sdpose.geometry.boxes import compute_iou
from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.inference.types import Estimate
from sdpose.io import video
from sdpose.io.files import write_json
from sdpose.io.images import list_images, read_image, write_image
from sdpose.pipeline import PoseEstimator
from sdpose.tracking import Tracker
from sdpose.training.run_directory import TrainingRun

LABELING_TIME_FRACTION = 0.25  # of the time budget
MAX_IMAGE_COUNT = 2000
MAX_IMAGE_SIDE_PX = 1280
VIDEO_FRAME_STRIDE = 5  # neighboring frames add little
NON_COLOR_DIRECTORIES = {"depth", "mask", "mask_visib"}  # of a BOP scene
# Labeling is offline, so it can afford to verify many weak detections.
LABELING_CONFIG = {"min_detection_score": 0.01, "max_fallbacks_per_object": 4}

log = logging.getLogger(__name__)


class LabeledImage(NamedTuple):
    """An RGB uint8 `image`, its `camera`, and the model's `estimates` in it."""

    image: np.ndarray
    camera: Camera
    estimates: list[Estimate]


def list_unlabeled_files(directory: Path) -> list[Path]:
    """Return the color images and videos in `directory` and its subdirectories."""
    paths = list_images(directory)
    for path in sorted(directory.iterdir()):
        if path.name.startswith(".") or path.name in NON_COLOR_DIRECTORIES:
            continue
        if path.is_dir() and not path.is_symlink():
            paths += list_unlabeled_files(path)
        elif path.suffix.lower() in video.SUFFIXES:
            paths.append(path)
    return paths


def load_parent_objects(parent: ModelDirectory, unlabeled: Path) -> list[RigidObject]:
    """Return the objects of `parent` whose meshes it has, or that a BOP dataset around `unlabeled` has."""
    roots = [path for path in unlabeled.absolute().parents[:3] if any(path.glob("models/obj_*.ply"))]
    objects = parent.load_objects(roots)
    if missing := [obj.name for obj in objects if obj.mesh is None]:
        log.warning(f"The new model omits the objects without a mesh: {missing}; give --dataset to keep them.")
    return [obj for obj in objects if obj.mesh is not None]


def write_pseudo_labels(run: TrainingRun, unlabeled: Path) -> Path:
    """Label the files in `unlabeled` with the run's initial model, unless that is done; return the split directory."""
    root = run.work_directory / "pseudo_labels"
    scene = root / "train" / "000000"
    if (scene / "scene_gt.json").exists():
        return scene.parent
    shutil.rmtree(root, ignore_errors=True)
    write_missing_models(root / "models", run.objects)
    estimator = PoseEstimator.load(run.config.init_directory, root / "models", method=run.config.method)
    estimator.config = replace(estimator.config, **LABELING_CONFIG)  # type: ignore[arg-type]
    matches = {known: obj for obj in run.objects if (known := find_matching_object(obj, estimator.objects))}
    if not matches:
        raise InputError(f"--init {run.config.init} knows none of the objects; train without --unlabeled first")
    estimator.target_objects = list(matches)

    deadline = monotonic() + LABELING_TIME_FRACTION * 60 * (run.minutes or math.inf)
    annotations: dict[int, list[dict]] = {}
    cameras, image_count = {}, 0
    for labeled in tqdm(_label_files(estimator, unlabeled, run), "label", unit="image"):
        image_count += 1
        if verified := [e for e in labeled.estimates if e.refined and e.score >= run.config.self_training.min_score]:
            image, camera = _rectify_image(_erase_unverified(labeled, verified), labeled.camera)
            index = len(annotations)
            write_image(scene / "rgb" / f"{index:06d}.jpg", image)
            cameras[index] = {"cam_K": camera.K.ravel().tolist()}
            annotations[index] = [_format_annotation(matches[e.obj], e.cam_from_obj) for e in verified]
        if monotonic() > deadline or len(annotations) >= MAX_IMAGE_COUNT:
            break
    if not annotations:
        raise InputError(
            f"no pose in {image_count} image(s) of {unlabeled} scored {run.config.self_training.min_score} or more; "
            "check the model and the camera with `sdpose infer`"
        )
    log.info(f"Pseudo-labels: {sum(map(len, annotations.values()))} in {len(annotations)} of {image_count} images")
    write_json(scene / "scene_camera.json", cameras)
    write_json(scene / "scene_gt.json", annotations)
    return scene.parent


def _label_files(estimator: PoseEstimator, directory: Path, run: TrainingRun) -> Iterator[LabeledImage]:
    """Label the files in random order, so that a time limit leaves a uniform sample."""
    paths = list_unlabeled_files(directory)
    default_camera = run.camera if run.camera_source == "user" else None
    for index in np.random.default_rng(run.config.seed).permutation(len(paths)):
        path = paths[index]
        if path.suffix.lower() in video.SUFFIXES:
            frames, tracker = video.Video(path), Tracker(estimator)
            resolved = find_video_camera(path, frames.size, frames.orientation, run.camera_file, default_camera, True)
            _require_known_camera(path, resolved.is_assumed)
            for number, image in enumerate(frames):
                estimates = tracker(image, resolved.camera)
                if number % VIDEO_FRAME_STRIDE == 0:
                    yield LabeledImage(image, resolved.camera, estimates)
            continue
        try:
            image = read_image(path)
        except InputError as error:
            log.warning(f"Skipped: {str(error)!r}")
            continue
        resolved = find_image_camera(path, run.camera_file, default_camera, True)
        _require_known_camera(path, resolved.is_assumed)
        yield LabeledImage(image, resolved.camera, estimator(image, resolved.camera))


def _require_known_camera(path: Path, is_assumed: bool) -> None:
    if is_assumed:
        raise InputError(f"{path} has no known camera, which pseudo-labels need; give --camera")


def _erase_unverified(labeled: LabeledImage, verified: list[Estimate]) -> np.ndarray:
    """Fill the boxes of uncertain estimates, which would otherwise teach the detector that they are background."""
    image = labeled.image.copy()
    for estimate in labeled.estimates:
        if all(compute_iou(estimate.box, other.box) < 0.05 for other in verified):
            x0, y0, x1, y1 = estimate.box.round().astype(int)
            image[y0:y1, x0:x1] = cv2.mean(labeled.image)[:3]
    return image


def _rectify_image(image: np.ndarray, camera: Camera) -> tuple[np.ndarray, Camera]:
    """Resample `image` to a pinhole camera of at most `MAX_IMAGE_SIDE_PX`, since BOP stores only `K`."""
    scale = min(MAX_IMAGE_SIDE_PX / max(camera.width, camera.height), 1)
    size = round(scale * camera.width), round(scale * camera.height)
    image, camera = cv2.resize(image, size, interpolation=cv2.INTER_AREA), camera.resize(*size)
    pinhole = Camera(camera.fx, camera.fy, camera.cx, camera.cy, *size)
    if camera != pinhole:
        uv = camera.project(pinhole.unproject(pinhole.make_pixel_grid())).astype(np.float32)
        image = cv2.remap(image, uv[..., 0], uv[..., 1], cv2.INTER_LINEAR)
    return image, pinhole


def _format_annotation(obj: RigidObject, cam_from_obj: Pose) -> dict:
    return {"obj_id": obj.obj_id, "cam_R_m2c": cam_from_obj.R.ravel().tolist(), "cam_t_m2c": cam_from_obj.t.tolist()}
