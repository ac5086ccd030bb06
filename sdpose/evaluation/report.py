"""Writes an evaluation as a self-contained HTML report."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import jinja2
import numpy as np

from sdpose.evaluation.benchmark import Evaluation
from sdpose.evaluation.pose_errors import is_rigid
from sdpose.evaluation.reliability import Reliability
from sdpose.evaluation.scoring import ADD_THRESHOLD_DIAMETERS, PROJECTION_THRESHOLD_PX, TargetMatch, compute_recalls
from sdpose.evaluation.tables import format_score_tables
from sdpose.geometry.crop_camera import CropCamera
from sdpose.io.files import write_text
from sdpose.io.images import read_image
from sdpose.render.masks import compute_visible_fractions
from sdpose.visualization import GREEN, RED, compute_mesh_contours, draw_contours

MAX_INCORRECT_POSE_COUNT = 18
MAX_UNMATCHED_TARGET_COUNT = 6
OCCLUSION_BIN_COUNT = 5
CALIBRATION_LEVEL_COUNT = 21
THUMBNAIL_SIZE_PX = 224


@dataclass(frozen=True)
class Chart:
    """A line chart. `lines` holds points `(x, y)` in [0, 1], as fractions of `x_max` and of 100%."""

    title: str
    x_label: str
    x_max: float
    lines: dict[str, list[tuple[float, float]]]


def write_report(path: Path, evaluation: Evaluation) -> None:
    """Write the protocol, tables, charts and worst failures of `evaluation` to the HTML file `path`."""
    matches = [match for matrix in evaluation.error_matrices for match in matrix.match_targets()]
    charts = [
        Chart("ADD(-S) accuracy, %", "threshold, % of the diameter", 30, _compute_curves(evaluation, "add", 0.3)),
        Chart("2D projection accuracy, %", "threshold, px", 20, _compute_curves(evaluation, "proj2d", 20)),
        Chart("Rotation accuracy, %", "threshold, degrees", 30, _compute_curves(evaluation, "degrees", 30)),
        Chart("Failure rate by occlusion, %", "occluded area, %", 100, _compute_failure_rates(matches)),
        *_make_reliability_charts(evaluation.reliability, list(evaluation.scores["objects"])),
    ]
    failures = sorted((match for match in matches if match.outcome != "correct"), key=lambda match: -match.errors.add)
    incorrect = [match for match in failures if match.result][:MAX_INCORRECT_POSE_COUNT]
    unmatched = [match for match in failures if not match.result][:MAX_UNMATCHED_TARGET_COUNT]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    html = environment.get_template("report.html").render(
        protocol=evaluation.scores["protocol"],
        tables=format_score_tables(evaluation.scores),
        charts=charts,
        failures=[(match, _render_thumbnail(match)) for match in incorrect + unmatched],
    )
    write_text(path, html)


def _compute_curves(evaluation: Evaluation, error_name: str, max_threshold: float) -> dict[str, list]:
    """Return each object's recall of `error_name` for thresholds from 0 to `max_threshold`, as `Chart.lines`."""
    fractions = np.linspace(0, 1, 31)
    lines = {}
    for name in evaluation.scores["objects"]:
        matrices = [matrix for matrix in evaluation.error_matrices if matrix.obj.name == name]
        recalls = compute_recalls(matrices, error_name, (fractions * max_threshold).tolist())
        lines[name] = list(zip(fractions.tolist(), recalls / 100, strict=True))
    return lines


def _make_reliability_charts(reliability: Reliability, names: Sequence[str]) -> list[Chart]:
    """Return the precision-recall chart of the objects `names`, and their calibration if results have covariances."""
    precision_lines = {name: reliability.compute_precision_recall(name) for name in names}
    charts = [Chart("Precision over all score thresholds, %", "recall, %", 100, precision_lines)]
    if reliability.compute_coverage(names, 1) is None:
        return charts
    levels = np.linspace(0, 1, CALIBRATION_LEVEL_COUNT).tolist()
    lines = {
        name: [(x, y) for x in levels if (y := reliability.compute_coverage([name], x)) is not None] for name in names
    }
    lines["ideal"] = [(0, 0), (1, 1)]
    return [*charts, Chart("Position errors inside the predicted ellipsoid, %", "confidence level, %", 100, lines)]


def _compute_failure_rates(matches: Sequence[TargetMatch]) -> dict[str, list]:
    """Return two metrics' failure rates in each non-empty bin of occluded fraction, as `Chart.lines`."""
    occluded_fractions = 1 - _get_visible_fractions(matches)
    bins = np.minimum(occluded_fractions * OCCLUSION_BIN_COUNT, OCCLUSION_BIN_COUNT - 1).astype(int)
    failure_masks = {
        "ADD(-S)": np.array([match.errors.add >= ADD_THRESHOLD_DIAMETERS for match in matches]),
        "2D projection": np.array([match.errors.proj2d >= PROJECTION_THRESHOLD_PX for match in matches]),
    }
    return {
        name: [((index + 0.5) / OCCLUSION_BIN_COUNT, mask[bins == index].mean()) for index in np.unique(bins)]
        for name, mask in failure_masks.items()
    }


def _get_visible_fractions(matches: Sequence[TargetMatch]) -> np.ndarray:
    """Return each target's visible fraction: the dataset's, else one rendered from the frame's annotated instances."""
    objects = {match.obj.obj_id: match.obj for match in matches}
    frames = {id(match.frame): match.frame for match in matches if match.target.visible_fraction is None}
    rendered_fractions: dict[int, float] = {}
    for frame in frames.values():
        instances = [instance for instance in frame.instances if instance.obj_id in objects]
        posed_objects = [(objects[instance.obj_id], instance.cam_from_obj) for instance in instances]
        fractions = compute_visible_fractions(posed_objects, frame.camera) if len(instances) > 1 else [1.0]
        rendered_fractions |= dict(zip(map(id, instances), fractions, strict=True))
    return np.array([rendered_fractions.get(id(match.target), match.target.visible_fraction) for match in matches])


def _render_thumbnail(match: TargetMatch) -> str:
    """Return a base64 JPEG crop with the ground-truth contour in green and the estimated contour in red."""
    colored_poses = [(match.target.cam_from_obj, GREEN)]
    estimate = match.result.cam_from_obj if match.result else None
    if estimate is not None and is_rigid(estimate) and estimate.apply(match.obj.corners)[:, 2].min() > 0:
        colored_poses.append((estimate, RED))
    points_cam = np.vstack([pose.apply(match.obj.require_mesh().support_points) for pose, _ in colored_poses])
    crop_camera = CropCamera.from_points(points_cam, THUMBNAIL_SIZE_PX, 1.4)
    crop = crop_camera.warp_image(read_image(match.frame.image), match.frame.camera)
    for pose, color in colored_poses:
        contours = compute_mesh_contours(match.obj, crop_camera.crop_from_cam @ pose)
        draw_contours(crop, contours, crop_camera.camera, color)
    return base64.b64encode(cv2.imencode(".jpg", crop[..., ::-1])[1].tobytes()).decode()
