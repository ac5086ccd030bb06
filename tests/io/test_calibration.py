import json
from dataclasses import fields, replace

import numpy as np
import pytest

from sdpose import Camera, InputError
from sdpose.data.cameras import rescale_to_image
from sdpose.io.intrinsics import Intrinsics

K = [600.5, 0, 322.25, 0, 610, 241, 0, 0, 1]
PINHOLE = Camera(600.5, 610, 322.25, 241, 640, 480)
DISTORTED = replace(PINHOLE, distortion=(-0.2, 0.05, 1e-05, 0.002, 0.0))
OPENCV = f"""---
image_width: 640
image_height: 480
camera_matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 6.005e+02, 0., 322.25, 0., 610., 241.,
       0., 0., 1. ]
distortion_coefficients: !!opencv-matrix
   rows: 5
   cols: 1
   dt: d
   data: {list(DISTORTED.distortion)}
"""
ROS = f"""image_width: 640
image_height: 480
camera_name: head
camera_matrix: {{rows: 3, cols: 3, data: {K}}}
distortion_model: plumb_bob
distortion_coefficients: {{rows: 1, cols: 5, data: [-0.2, 0.05, 1e-05, 0.002, 0]}}
projection_matrix: {{rows: 3, cols: 4, data: {[0] * 12}}}
"""
SIZE = {"width": 640, "height": 480}
REALSENSE = {"fx": 600.5, "fy": 610, "ppx": 322.25, "ppy": 241, **SIZE}
CAMERA_FILES = {
    "camera.json": (json.dumps({"fx": 600.5, "fy": 610, "cx": 322.25, "cy": 241, "depth_scale": 1, **SIZE}), PINHOLE),
    "scene_camera.json": (json.dumps({"3": {"cam_K": K}, "7": {"cam_K": K}}), PINHOLE),
    "old.yml": ("%YAML:1.0\n" + OPENCV, DISTORTED),
    "new.YAML": ("%YAML 1.2\n" + OPENCV, DISTORTED),
    "ros.yaml": (ROS, DISTORTED),
    "echo.yaml": (f"height: 480\nwidth: 640\ndistortion_model: plumb_bob\nD: []\nK: {K}\n---\n", PINHOLE),
    "K.txt": ("# focal lengths: pixels\n600.5 0 322.25\n0\t610 241\n0 0 1.0e0\n", PINHOLE),
    "K.csv": ('"600.5","0","322.25"\n"0","610","241"\n"0","0","1"\n', PINHOLE),
    "realsense.json": (
        json.dumps({**REALSENSE, "model": "distortion.inverse_brown_conrady", "coeffs": [0] * 5}),
        PINHOLE,
    ),
    "nested.json": (json.dumps({"K": np.reshape(K, (3, 3)).tolist(), "dist": [DISTORTED.distortion]}), DISTORTED),
    "open3d.json": (json.dumps({"intrinsic_matrix": np.reshape(K, (3, 3)).T.ravel().tolist(), **SIZE}), PINHOLE),
}


@pytest.mark.parametrize("write_options", [{}, {"newline": "\r\n"}, {"encoding": "utf-8-sig"}])
@pytest.mark.parametrize("name", CAMERA_FILES)
def test_camera_load_parses_every_file_format(name, write_options, tmp_path):
    text, expected = CAMERA_FILES[name]
    (tmp_path / name).write_text(text, **write_options)
    assert rescale_to_image(Camera.load(tmp_path / name), (640, 480)) == expected


def test_camera_load_parses_inline_intrinsics():
    assert rescale_to_image(Camera.load("600.5, 610,322.25,2.41e2"), (640, 480)) == PINHOLE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("600 0 0\n0 610 0\n322 241 1", "transposed"),
        ("0 0 0\n0 0 0\n0 0 0", "not a camera matrix"),
        ("1 2 3", "3 numbers"),
        ("", "0 numbers"),
        (ROS.replace("plumb_bob", "double_sphere"), "double_sphere is unknown"),
        (ROS.replace("600.5", ".nan"), "can't be read|finite"),
        ("name: x", "neither"),
        ("K: " + "[" * 5000, "can't be read"),
        ("K: 1\n" * 300_000, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_camera_load_names_file_and_cause_for_invalid_input(text, cause, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=f"bad.yaml.*({cause})"):
        Camera.load(tmp_path / "bad.yaml")


def test_intrinsics_fields_match_camera_fields_in_order():
    assert Intrinsics._fields == tuple(field.name for field in fields(Camera))


def test_camera_load_names_file_if_focal_length_is_invalid(tmp_path):
    (tmp_path / "camera.txt").write_text("-600 600 320 240")
    with pytest.raises(InputError, match="camera.txt: the focal lengths"):
        Camera.load(tmp_path / "camera.txt")


def load_fields(content, directory, selectors=""):
    (directory / "camera.json").write_text(json.dumps(content))
    return Camera.load(f"{directory / 'camera.json'}{selectors}")


def test_camera_load_selects_one_of_several_cameras(tmp_path):
    content = {"cam0": {"K": K, **SIZE}, "cam1": {"K": K, "D": DISTORTED.distortion, **SIZE}}
    assert load_fields(content, tmp_path, "#cam1") == DISTORTED
    for selectors in ("", "#cam2"):
        with pytest.raises(InputError, match="several cameras.*#cam0, #cam1"):
            load_fields(content, tmp_path, selectors)


def test_camera_load_prefers_color_camera_and_inherits_shared_fields(tmp_path):
    assert load_fields({"depth": {"K": [500, *K[1:]]}, "color": {"K": K}, **SIZE}, tmp_path) == PINHOLE
    assert load_fields({"cameras": [{"name": "wrist", "K": K}], **SIZE}, tmp_path) == PINHOLE


def test_camera_load_takes_size_from_selector_or_inline_values(tmp_path):
    assert load_fields({"K": K}, tmp_path, "#640x480") == Camera.load("600.5,610,322.25,241,640,480") == PINHOLE
    with pytest.raises(InputError, match="own size is 640×480"):
        load_fields({"K": K, **SIZE}, tmp_path, "#800x600")


def test_camera_load_reads_file_whose_name_has_separator_characters(tmp_path):
    (tmp_path / "a,b#raw").write_text("600.5 610 322.25 241 640 480")
    assert Camera.load(tmp_path / "a,b#raw") == PINHOLE


@pytest.mark.parametrize("source", ["0.94,1.25,0.5,0.5", "4.2,4.2,320,240", "16,16,320,240", "600,5 600,5 320 240"])
def test_camera_load_rejects_focal_length_that_is_not_in_pixels(source):
    with pytest.raises(InputError, match="not in pixels"):
        Camera.load(source)
