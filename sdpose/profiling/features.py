"""Profiles each inference feature through Python and through the CLI, on a small input and a larger one."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import trimesh
from PIL import Image

from sdpose.data.bop import Frame, read_split
from sdpose.data.objects import read_object
from sdpose.evaluation.tables import Table
from sdpose.geometry.boxes import project_bounding_box
from sdpose.geometry.camera import Camera
from sdpose.inference.types import Detection
from sdpose.io.files import write_json
from sdpose.io.images import read_image, write_image
from sdpose.pipeline import PoseEstimator
from sdpose.profiling.scenes import WIDGET_MESH_PATH, make_widget_generator
from sdpose.profiling.timing import measure_mean_latency_ms, profile_command
from sdpose.synthesis.backgrounds import generate_background
from sdpose.synthesis.generator import SceneGenerator

LEGEND = {
    "Python ms": "mean latency per image, with the estimator loaded",
    "poses": "mean number per image",
    "CLI seconds": "wall-clock time of `sdpose infer --json` on all images, in a new process",
    "peak MB": "its maximum resident set size",
}
MAX_PYTHON_IMAGE_COUNT = 5


@dataclass(frozen=True)
class FeatureCase:
    """One row of the table: `image_count` frames of `generator`. With `mesh`, the rotation search gets true boxes."""

    label: str
    generator: SceneGenerator
    image_count: int = 5
    image_size: tuple[int, int] | None = None
    mesh: Path | None = None
    use_depth: bool = False
    support_plane: str | None = None


def profile_features(work_directory: Path, max_image_count: int = 1000) -> Table:
    """Return the cost of each feature with the pretrained model, on inputs generated in `work_directory`."""
    rows = [["feature", *LEGEND]]
    for index, case in enumerate(_list_cases(work_directory, max_image_count)):
        scene = work_directory / f"feature{index}" / "000000"
        case.generator.write_scene(scene, range(min(case.image_count, MAX_PYTHON_IMAGE_COUNT)))
        frames = read_split(scene.parent)
        if case.image_size:
            frames = [_resize_frame(frame, case.image_size) for frame in frames]
        for im_id in range(len(frames), case.image_count):
            shutil.copy(frames[im_id % len(frames)].image, scene / "rgb" / f"{im_id:06d}.jpg")
        latency_ms, pose_count = _profile_python(case, frames)
        seconds, peak_mb = profile_command("infer", scene / "rgb", "--json", *_make_options(case, frames, scene))
        rows.append([case.label, f"{latency_ms:.0f}", f"{pose_count:.1f}", f"{seconds:.1f}", f"{peak_mb:.0f}"])
    return Table(rows, LEGEND)


def _list_cases(work_directory: Path, max_image_count: int) -> Iterator[FeatureCase]:
    for copies in (1, 10):
        generator = make_widget_generator(copies)
        yield FeatureCase(f"RGB, {copies} object(s)", generator)
        yield FeatureCase(f"depth, {copies} object(s)", generator, use_depth=True)
        yield FeatureCase(f"depth and plane, {copies} object(s)", generator, use_depth=True, support_plane="auto")
        yield FeatureCase(f"search, {copies} box(es)", generator, mesh=WIDGET_MESH_PATH)
    generator = make_widget_generator()
    for copies in (2, 20):
        config = replace(generator.config, objects=(copies,), bins=1.0)
        yield FeatureCase(f"bin of {copies}", replace(generator, config=config))
    yield FeatureCase("3840×2880 image", generator, image_size=(3840, 2880))
    for texture_size in (1024, 4096):
        path = _write_textured_box(work_directory / f"box{texture_size}.glb", texture_size)
        box_generator = replace(generator, objects=[read_object(path, 1, None)])
        yield FeatureCase(f"search, {texture_size} px texture", box_generator, mesh=path)
    for image_count in (max(max_image_count // 10, 1), max_image_count):
        yield FeatureCase(f"directory of {image_count} images", generator, image_count)


def _profile_python(case: FeatureCase, frames: list[Frame]) -> tuple[float, float]:
    estimator = PoseEstimator.from_meshes([case.mesh]) if case.mesh else PoseEstimator.load()
    estimator.support_plane = case.support_plane
    pose_counts = []

    def estimate_poses(image: np.ndarray, camera: Camera, depth: np.ndarray | None, boxes: list[np.ndarray]) -> None:
        if case.mesh:
            estimates = estimator.estimate(image, camera, [Detection(estimator.objects[0], box) for box in boxes])
        else:
            estimates = estimator(image, camera, depth)
        pose_counts.append(len(estimates))

    arguments = [
        (read_image(frame.image), frame.camera, frame.read_depth() if case.use_depth else None, _get_boxes(case, frame))
        for frame in frames
    ]
    return measure_mean_latency_ms(estimate_poses, arguments), float(np.mean(pose_counts[1:]))


def _make_options(case: FeatureCase, frames: list[Frame], scene: Path) -> list[object]:
    camera = frames[0].camera
    write_json(scene / "camera.json", {"K": camera.K.tolist(), "width": camera.width, "height": camera.height})
    options: list[object] = ["--camera", scene / "camera.json"]
    if case.use_depth:
        options += ["--depth", scene / "depth", "--depth-scale", frames[0].depth_scale]
    if case.support_plane:
        options += ["--support-plane", case.support_plane]
    if case.mesh:
        rows = [
            {"scene_id": 0, "image_id": frame.im_id, "category_id": 1, "score": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for frame in frames
            for x0, y0, x1, y1 in np.reshape(_get_boxes(case, frame), (-1, 4)).tolist()
        ]
        write_json(scene / "detections.json", rows)
        options += ["--detections", scene / "detections.json", "--mesh", case.mesh]
    return options


def _get_boxes(case: FeatureCase, frame: Frame) -> list[np.ndarray]:
    points = case.generator.objects[0].require_mesh().support_points
    return [project_bounding_box(target.cam_from_obj.apply(points), frame.camera) for target in frame.targets]


def _resize_frame(frame: Frame, size: tuple[int, int]) -> Frame:
    write_image(frame.image, cv2.resize(read_image(frame.image), size))
    return replace(frame, camera=frame.camera.resize(*size))


def _write_textured_box(path: Path, texture_size: int) -> Path:
    box, rng = trimesh.creation.box((0.12, 0.08, 0.05)), np.random.default_rng(0)  # glTF is in meters
    image = Image.fromarray(cv2.resize(generate_background(rng), (texture_size, texture_size)))
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=image)
    box.visual = trimesh.visual.TextureVisuals(rng.random((len(box.vertices), 2)), material)
    box.export(path)
    return path
