import json
import shutil

import cv2
import numpy as np
import pytest

from sdpose.render.rasterizer import render_depth

HALF_SIZE_CAMERA = "300,300,159.5,119.5"


@pytest.fixture(scope="module")
def demo_box(demo_sample, widget):
    _, camera, cam_from_obj = demo_sample
    uv = camera.project(cam_from_obj.apply(widget.mesh.vertices))
    return np.concatenate([uv.min(0), uv.max(0)])


@pytest.fixture(scope="module")
def demo_depth(demo_sample, widget):
    return render_depth(widget.mesh, demo_sample[2], demo_sample[1])


def test_mesh_and_box_give_pose_in_camera_and_world(run_infer, demo_directory, demo_sample, demo_box, tmp_path):
    (tmp_path / "world.json").write_text(json.dumps({"translation": [1, 2, 3], "rotation": [0, 0, 1, 0]}))
    mesh_options = "--mesh", demo_directory / "widget.ply", "--units", "mm", "--up", "z"
    status, [record], _ = run_infer(
        demo_directory / "widget.jpg",
        *mesh_options,
        "--box",
        ",".join(map(str, demo_box)),
        "--world-from-camera",
        "world.json",
    )
    [pose], expected_t_mm = record["poses"], demo_sample[2].t
    assert status == 0 and np.linalg.norm(pose["t_mm"] - expected_t_mm) < 10
    assert np.allclose(pose["world"]["position_m"], [1, 2, 3] + expected_t_mm * [-1, -1, 1] / 1000, atol=0.01)


def test_one_box_starts_track_through_numbered_frames(run_infer, input_directory, demo_directory, demo_box):
    frames = input_directory / "frame-order" / "frames"
    options = "--mesh", demo_directory / "widget.ply", "--camera", HALF_SIZE_CAMERA, "--track"
    _, records, _ = run_infer(frames, *options, "--box", ",".join(map(str, demo_box / 2)))
    assert [record["image"] for record in records] == [str(frames / f"{number}.jpg") for number in range(1, 13)]
    assert [len(record["poses"]) for record in records] == [1] * 12


def test_detections_replace_detector(run_infer, demo_directory, demo_box, tmp_path):
    for number in (1, 2):
        shutil.copy(demo_directory / "widget.jpg", tmp_path / f"{number}.jpg")
    bbox = [*demo_box[:2], *(demo_box[2:] - demo_box[:2])]
    (tmp_path / "boxes.json").write_text(json.dumps([{"image_id": 2, "category_id": "widget", "bbox": bbox}]))
    _, records, _ = run_infer(".", "--camera", demo_directory / "camera.json", "--detections", "boxes.json")
    assert [len(record["poses"]) for record in records] == [0, 1]


def test_box_outside_image_is_an_error(run_infer, demo_directory):
    status, _, stderr = run_infer(demo_directory / "widget.jpg", "--box", "700,10,800,90")
    assert status == 2 and "outside" in stderr and "640×480" in stderr


def test_depth_beside_image_is_paired_and_not_taken_as_input(run_infer, demo_directory, demo_depth, tmp_path):
    directory = shutil.copytree(demo_directory, tmp_path / "capture")
    cv2.imwrite(str(directory / "widget.png"), np.rint(10 * demo_depth).astype(np.uint16))
    status, [color_record], stderr = run_infer(directory)
    _, [depth_record], _ = run_infer(directory, "--depth", directory, "--depth-scale", 0.1)
    assert status == 0 and "1 depth image(s)" in stderr
    assert depth_record["poses"][0]["position_std_mm"] < color_record["poses"][0]["position_std_mm"]


def test_depth_in_meters_names_file_and_option(run_infer, demo_directory, demo_depth, tmp_path):
    np.save(tmp_path / "meters.npy", demo_depth / 1000)
    status, records, stderr = run_infer(demo_directory / "widget.jpg", "--depth", "meters.npy")
    assert (status, records) == (2, []) and "meters.npy" in stderr and "--depth-scale" in stderr


@pytest.mark.parametrize("option", [("--depth", "."), ("--support-plane", "auto")])
def test_metric_constraint_requires_known_camera(option, run_infer, input_directory):
    status, records, stderr = run_infer(input_directory / "default-camera", *option)
    assert (status, records) == (2, []) and f"{option[0]} requires" in stderr


def test_table_shows_mesh_size_in_given_unit_and_world_position(run_cli, demo_directory, widget, demo_box, tmp_path):
    np.savetxt(tmp_path / "world.txt", np.eye(4))
    options = "--units", "cm", "--box", ",".join(map(str, demo_box)), "--world-from-camera", "world.txt"
    _, stdout, _ = run_cli("infer", demo_directory / "widget.jpg", "--mesh", demo_directory / "widget.ply", *options)
    assert stdout.startswith(f"widget: {10 * widget.extent[0]:.1f} × ")
    assert "± mm" in stdout and "world position, m" in stdout
