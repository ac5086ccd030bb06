import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from sdpose import Camera, read_image
from sdpose.data.bop import read_frames
from sdpose.data.model_directory import ModelDirectory
from sdpose.io.video import Video, open_video_writer


def test_infer_continues_after_truncated_image(run_cli, demo_directory, tmp_path):
    image_directory = shutil.copytree(demo_directory, tmp_path / "images é")
    (image_directory / "truncated.jpg").write_bytes((demo_directory / "widget.jpg").read_bytes()[:3000])
    shutil.copy(demo_directory / "widget.jpg", image_directory / "widget.JPEG")

    status, stdout, stderr = run_cli("infer", image_directory, "--json", "--explain", "--out", "overlays")

    first_record, second_record = map(json.loads, stdout.splitlines())
    assert status == 2 and "truncated.jpg" in stderr
    assert first_record["poses"] == second_record["poses"]
    assert first_record["camera_source"].endswith("camera.json")
    assert list(first_record["poses"][0])[:7] == ["obj_id", "name", "score", "R", "t_mm", "box", "refined"]
    file_names = {path.name for path in (tmp_path / "overlays").iterdir()}
    assert {"widget_pose.jpg", "widget_2_pose.jpg", "widget_explain_0_widget.png"} <= file_names


def test_infer_refines_only_when_mesh_is_available(run_cli, linemod_root, tmp_path):
    dataset_root = linemod_root / "bop" / "lm"
    image_path = shutil.copy(read_frames(dataset_root)[0].image, tmp_path)
    for mesh_options, expected_refined in (((), False), (("--meshes", dataset_root / "models"), True)):
        status, stdout, stderr = run_cli(
            "infer",
            image_path,
            "--json",
            "--objects",
            "ape",
            "--camera",
            "572,573,325,242",
            "--out",
            "out",
            *mesh_options,
        )
        pose = json.loads(stdout)["poses"][0]
        assert status == 0 and pose["refined"] == expected_refined
        assert ("--meshes" in stderr) == ("note" in pose) == (not expected_refined)


def test_infer_tracks_video_and_writes_every_frame(run_cli, demo_directory, tmp_path):
    image = read_image(demo_directory / "widget.jpg")
    with open_video_writer(tmp_path / "clip.mp4", 25, (640, 480)) as write_frame:
        for frame_index in range(6):
            write_frame(np.roll(image, 4 * frame_index, 1))

    status, stdout, _ = run_cli(
        "infer", "clip.mp4", "--track", "--json", "--camera", demo_directory / "camera.json", "--out", "out"
    )

    records = [json.loads(line) for line in stdout.splitlines()]
    assert status == 0 and (tmp_path / "out" / "clip_pose.jsonl").read_text() == stdout
    assert (np.diff([record["poses"][0]["t_mm"][0] for record in records]) > 1).all()
    assert len(list(Video(tmp_path / "out" / "clip_pose.mp4"))) == len(records) == 6


@pytest.mark.parametrize(
    ("image_name", "camera_name", "expected_t_mm"),
    [
        ("ros-roi", "ros-roi/calib.yaml", (190.8, 58.2, 428.9)),
        ("ros-roi", "image-size-key-ignored/calib.json", (190.8, 58.2, 428.9)),
        ("ros-roi", "kalibr-camchain/calib.yaml", (190.8, 58.2, 428.9)),
        ("ros-roi", "opencv-xml/calib.xml", (190.8, 58.2, 428.9)),
        ("realsense-d455", "realsense-d455/calib.json", (137.0, 26.9, 452.0)),
        ("ros2-echo-skew", "ros2-echo-skew/calib.yaml", (248.5, 79.6, 394.6)),
    ],
)
def test_infer_measures_position_for_camera_format(image_name, camera_name, expected_t_mm, run_infer, input_directory):
    status, [record], _ = run_infer(input_directory / image_name, "--camera", input_directory / camera_name)
    assert status == 0 and np.linalg.norm(np.subtract(record["poses"][0]["t_mm"], expected_t_mm)) < 10


def test_infer_measures_position_in_12_bit_image(run_infer, input_directory, demo_sample):
    _, [record], _ = run_infer(input_directory / "12-bit-png", "--camera", "300,300,159.5,119.5")
    assert np.linalg.norm(record["poses"][0]["t_mm"] - demo_sample[2].t) < 10


def test_infer_names_both_sizes_for_sizeless_camera_of_other_resolution(run_infer, input_directory):
    directory = input_directory / "sizeless-camera"
    status, records, stderr = run_infer(directory, "--camera", directory / "calib.txt")
    assert (status, records) == (2, []) and "800×600" in stderr and "640×480" in stderr
    _, [record], _ = run_infer(directory, "--camera", directory / "calib.txt#640x480")
    assert record["poses"][0]["t_mm"][2] == pytest.approx(473, abs=10)


@pytest.mark.parametrize("name", ["default-camera/photo.jpg", "exif-cropped/photo.jpg", "frame-order/frames/1.jpg"])
def test_infer_reports_no_measurement_for_unknown_camera(name, run_infer, input_directory, tmp_path):
    np.savetxt(tmp_path / "world.txt", np.eye(4))
    status, [record], stderr = run_infer(input_directory / name, "--world-from-camera", "world.txt")
    pose = record["poses"][0]
    assert status == 0 and "assumed" in record["camera_source"] and "--camera" in stderr
    assert [pose[key] for key in ("t_mm", "covariance", "position_std_mm", "rotation_std_deg", "world")] == [None] * 5
    assert pose["t_mm_assumed"][2] > 0


def test_infer_table_has_no_millimeters_for_unknown_camera(run_cli, input_directory, tmp_path):
    _, stdout, _ = run_cli("infer", input_directory / "default-camera", "--objects", "widget")
    table = stdout.split("\n", 1)[1]
    assert "widget" in table and "unknown" in table and "mm" not in table
    assert (tmp_path / "out" / "photo_pose.jpg").exists()


def test_infer_measures_position_with_camera_given_at_training(run_infer, input_directory, monkeypatch):
    model = ModelDirectory.open()
    model = replace(
        model, camera=Camera.from_focal_length(450, 640, 480), training=model.training | {"camera_source": "user"}
    )
    monkeypatch.setattr(ModelDirectory, "open", lambda *_: model)
    _, [record], _ = run_infer(input_directory / "default-camera")
    assert record["poses"][0]["t_mm"][2] == pytest.approx(473, abs=10) and "t_mm_assumed" not in record["poses"][0]


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("a.jpg --mesh a.stl", "--box or --detections"),
        ("a.jpg --method search", "--box or --detections"),
        ("a.jpg --mesh a.stl --model m --box 0,0,9,9", "no trained model"),
        ("a.jpg --units m", "describe --mesh"),
        ("a.jpg --box 0,0,9,9 --detections d.json", "both give boxes"),
        ("a.jpg --box 9,9,5,5", "X0 < X1"),
        ("a.jpg --box left", "X0 < X1"),
        (". --box 0,0,9,9", "--track"),
        ("a.jpg --depth-scale 10", "give --depth"),
        ("a.jpg b.jpg --depth depth.png", "a file per image"),
        ("a.jpg --depth missing", "missing does not exist"),
    ],
)
def test_infer_refuses_inconsistent_options(command_line, expected_message, run_cli, tmp_path):
    (tmp_path / "depth.png").touch()
    status, stdout, stderr = run_cli("infer", *command_line.split())
    assert (status, stdout, stderr.count("\n")) == (2, "", 1) and expected_message in stderr
