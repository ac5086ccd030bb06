"""The Cropped LineMOD protocol: a retriever's rotation errors on crops centered on the ground-truth position."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from sdpose.data.bop import Frame
from sdpose.data.network_spec import TEMPLATE_SIZE
from sdpose.data.objects import find_matching_object
from sdpose.errors import InputError
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import compute_roll, project_to_so3
from sdpose.geometry.symmetries import compute_symmetric_angle_deg
from sdpose.inference.backends.onnx import limit_blas_threads
from sdpose.inference.retrieval import Retriever
from sdpose.io.images import read_image
from sdpose.render.reference import crop_observation, render_clean

ROTATION_THRESHOLDS_DEG = (5, 10, 15, 20, 30, 40, 45)
DEFAULT_VARIANT = "roll searched, interpolated"


@dataclass
class CropMeasurements:
    """One value per crop. `rotation_errors_deg` is indexed `[variant][object name]`; a misclassified crop has inf."""

    rotation_errors_deg: dict[str, dict[str, list[float]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    reconstruction_errors: list[float] = field(default_factory=list)  # mean absolute difference, on a [-1, 1] scale
    crop_seconds: list[float] = field(default_factory=list)


@limit_blas_threads()
def match_crops(retriever: Retriever, frames: Sequence[Frame], objects: Sequence[RigidObject]) -> CropMeasurements:
    """Run `retriever` on the crop of every target of `objects` in `frames`, in each of the four variants."""
    objects_by_id = {obj.obj_id: obj for obj in objects}
    usable_frames = [frame for frame in frames if retriever.channels == 3 or frame.depth]
    targets = [(frame, target) for frame in usable_frames for target in frame.targets if target.obj_id in objects_by_id]
    if not targets:
        raise InputError(f"{retriever.model.path} is an RGB-D model, but no frame has depth; use a dataset with depth")
    measurements = CropMeasurements()
    for frame, target in tqdm(targets, "crops", unit="crop", disable=None):
        _measure_crop(retriever, frame, objects_by_id[target.obj_id], target.cam_from_obj, measurements)
    return measurements


def summarize_rotation_errors(rotation_errors_deg: ArrayLike) -> dict[str, Any]:
    """Return accuracies in percent, and statistics in degrees, of `rotation_errors_deg` `(N,)`.

    A misclassified crop, whose error is infinite, fails at every threshold and is excluded from the statistics.
    """
    errors = np.asarray(rotation_errors_deg)
    finite_errors = errors[np.isfinite(errors)]
    return {
        "crops": len(errors),
        "angular_accuracy": {
            str(threshold): 100 * float((errors < threshold).mean()) for threshold in ROTATION_THRESHOLDS_DEG
        },
        "angular_error": {
            statistic: float(getattr(np, statistic)(finite_errors)) if len(finite_errors) else None
            for statistic in ("mean", "median", "std")
        },
        "classification_accuracy": 100 * len(finite_errors) / len(errors),
    }


def _measure_crop(
    retriever: Retriever, frame: Frame, obj: RigidObject, ground_truth: Pose, measurements: CropMeasurements
) -> None:
    """Append the measurements of one instance of `obj` in `frame` to `measurements`."""
    center_cam = ground_truth.apply(obj.center)
    distance_mm = float(np.linalg.norm(center_cam))
    R_cam = project_to_so3(ground_truth.R)
    crop_camera = CropCamera.from_center(center_cam, obj.diameter, TEMPLATE_SIZE)
    upright_camera = crop_camera.apply_roll(-compute_roll(crop_camera.crop_from_cam.R @ R_cam, retriever.templates.up))

    image = read_image(frame.image)
    depth_mm = frame.read_depth() if retriever.channels > 3 else None
    crop = crop_observation(image, depth_mm, frame.camera, crop_camera, distance_mm, obj.diameter)
    upright_crop = crop_observation(image, depth_mm, frame.camera, upright_camera, distance_mm, obj.diameter)
    model_object = find_matching_object(obj, retriever.objects)
    mesh = (model_object and model_object.mesh) or obj.require_mesh()  # meshes in models_eval may have no colors
    upright_from_obj = upright_camera.crop_from_cam @ ground_truth
    render = render_clean(mesh, upright_from_obj, upright_camera.camera, distance_mm, obj.diameter)
    render = render[..., : retriever.channels].copy()

    start_time = time.perf_counter()
    roll_searched = retriever.match(crop)
    measurements.crop_seconds.append(time.perf_counter() - start_time)
    upright = retriever.match(upright_crop, upright=True)
    (render_match,) = retriever.find_nearest_templates(render, 1, upright=True)
    measurements.reconstruction_errors.append(2 * np.abs(upright.translated - render).mean())
    for variant, predicted_object, R_crop, variant_camera in (
        (DEFAULT_VARIANT, roll_searched.obj, roll_searched.R, crop_camera),
        ("upright, interpolated", upright.obj, upright.R, upright_camera),
        ("upright, nearest template", upright.obj, upright.matches[0].R, upright_camera),
        ("true render, nearest template", render_match.obj, render_match.R, upright_camera),
    ):
        error_deg = compute_symmetric_angle_deg(obj, R_crop, variant_camera.crop_from_cam.R @ R_cam)
        measurements.rotation_errors_deg[variant][obj.name].append(
            error_deg if predicted_object is model_object else np.inf
        )
