"""Profiles whole commands from a cold start, and the throughput of training."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sdpose.data.bop import read_frames
from sdpose.data.bop_results import Result, write_results
from sdpose.evaluation.tables import Table
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import rotvec_to_matrix
from sdpose.io.files import read_json, write_json
from sdpose.io.video import open_video_writer
from sdpose.profiling.scenes import WIDGET_MESH_PATH, make_widget_generator
from sdpose.profiling.timing import profile_command
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.training.data.view_cache import prerender_views

COMMAND_LEGEND = {"seconds": "wall-clock time of a new process", "peak MB": "its maximum resident set size"}


def profile_commands(
    work_directory: Path, scene_counts: Sequence[int] = (10, 100), pose_counts: Sequence[int] = (1500, 15000)
) -> Table:
    """Return the time and memory of each command, on inputs that are generated in `work_directory`.

    Datasets have `scene_counts` frames, videos six times as many, and result files `pose_counts` poses.
    """
    rows = [["command", *COMMAND_LEGEND]]

    def add_row(label: str, *arguments: object) -> None:
        seconds, peak_mb = profile_command(*arguments)
        rows.append([label, f"{seconds:.2f}", f"{peak_mb:.0f}"])

    output_option = "--out", work_directory / "out"
    add_row("infer --help", "infer", "--help")
    add_row("infer, one image", "demo", *output_option)
    generator = make_widget_generator(orbit=3)
    images = [generator.render_frame(index)[1] for index in range(15)]
    for scene_count in scene_counts:
        dataset_root = work_directory / f"scenes{scene_count}"
        render_options = "--mesh", WIDGET_MESH_PATH, "--up", "z", "--count", scene_count, "--out", dataset_root
        add_row(f"render, {scene_count} scenes", "render", *render_options)
        add_row(f"evaluate, {scene_count} frames", "evaluate", dataset_root, *output_option)
        video_path, frame_count = dataset_root / "clip.mp4", 6 * scene_count
        with open_video_writer(video_path, 30, (640, 480)) as write_frame:
            for image in ((images + images[::-1]) * scene_count)[:frame_count]:
                write_frame(image)
        add_row(f"infer --track, {frame_count} frames", "infer", video_path, "--track", *output_option)
    for pose_count in pose_counts:
        dataset_root = work_directory / f"poses{pose_count}"
        results_path = _write_repeated_dataset(work_directory / f"scenes{scene_counts[0]}", dataset_root, pose_count)
        label = f"evaluate --results, {pose_count} poses"
        add_row(label, "evaluate", dataset_root, "--results", results_path, *output_option)
    return Table(rows, COMMAND_LEGEND)


def profile_training(work_directory: Path) -> Table:
    """Return the cost and throughput of a two-minute run on the demo object, refiner stage included."""
    model_directory = work_directory / "model"
    seconds, peak_mb = profile_command(
        "train", "--mesh", WIDGET_MESH_PATH, "--minutes", 2, "--out", model_directory, "refiner.schedule.samples=1"
    )
    rows = [["train --minutes 2", ""], ["seconds", f"{seconds:.2f}"], ["peak MB", f"{peak_mb:.0f}"]]
    for name, stage in read_json(model_directory / "model.json")["training"]["stages"].items():
        rows.append([f"{name}, samples per second", f"{stage['samples'] / max(stage['seconds'], 0.1):.0f}"])

    widget = make_widget_generator().objects[0]
    start_time = time.perf_counter()
    view_count = len(prerender_views(widget, PoseDistribution(), 300, 128, np.random.default_rng(0)))
    rows.append(["pre-rendered views per second", f"{view_count / (time.perf_counter() - start_time):.0f}"])
    return Table(rows, COMMAND_LEGEND)


def _write_repeated_dataset(source_root: Path, output_root: Path, frame_count: int) -> Path:
    """Write a dataset that repeats the first target of `source_root`, and return a CSV of noisy results for it."""
    frame = read_frames(source_root)[0]
    source_scene, output_scene = source_root / "test" / "000000", output_root / "test" / "000000"
    (output_scene / "rgb").mkdir(parents=True)
    (output_root / "models").symlink_to(source_root / "models")
    for im_id in range(frame_count):
        (output_scene / "rgb" / f"{im_id:06d}.jpg").symlink_to(frame.image)
    camera = read_json(source_scene / "scene_camera.json")["0"]
    annotations = read_json(source_scene / "scene_gt.json")["0"][:1]
    write_json(output_scene / "scene_camera.json", dict.fromkeys(range(frame_count), camera))
    write_json(output_scene / "scene_gt.json", dict.fromkeys(range(frame_count), annotations))

    target, rng = frame.instances[0], np.random.default_rng(0)
    results = []
    for im_id in range(frame_count):
        noise = Pose(rotvec_to_matrix(rng.normal(0, 0.05, 3)), rng.normal(0, 5, 3))
        results.append(Result(0, im_id, target.obj_id, 1, target.cam_from_obj @ noise))
    write_results(output_root / "poses.csv", results)
    return output_root / "poses.csv"
