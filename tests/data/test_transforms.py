import json

import cv2
import numpy as np
import pytest

from sdpose import InputError
from sdpose.data.transforms import read_transform

MATRIX = np.array([[0.28, -0.96, 0, 0.5], [0.96, 0.28, 0, -0.25], [0, 0, 1, 1], [0, 0, 0, 1]])
MATRIX_MM = np.column_stack([MATRIX[:, :3], [500, -250, 1000, 1]])
TRANSFORM = "{translation: {x: 0.5, y: -0.25, z: 1}, rotation: {w: 0.8, x: 0, y: 0, z: 0.6}}"
TF2_ECHO = """[INFO] [1712.5] [tf2_echo]: Waiting for transform base_link ->  camera_optical_frame: Invalid frame ID
At time 0.0
- Translation: [0.500, -0.250, 1.000]
- Rotation: in Quaternion (xyzw) [0.000, 0.000, 0.600, 0.800]
- Rotation: in RPY (radian) [0.000, -0.000, 1.287]
"""
VALID_FILES = {
    "json_matrix": json.dumps(MATRIX.tolist()),
    "printed_array": str(MATRIX[:3]),
    "matrix_in_mm": json.dumps({"matrix": MATRIX_MM.tolist(), "units": "mm"}),
    "custom_key": json.dumps({"T_base_camera": MATRIX.ravel().tolist(), "rms": 0.4}),
    "lists": "translation: [0.5, -0.25, 1]\nquaternion_xyzw: [0, 0, -0.6, -0.8]",
    "tf_message": f"transforms:\n- header: {{frame_id: world}}\n  child_frame_id: cam\n  transform: {TRANSFORM}\n---",
    "pose_stamped": "header: {frame_id: map}\npose: {position: [0.5, -0.25, 1], orientation: [0, 0, 0.6, 0.8]}",
    "easy_handeye": "parameters: {eye_on_hand: false}\n"
    "transformation: {qw: 0.8, qx: 0, qy: 0, qz: 0.6, x: 0.5, y: -0.25, z: 1}",
    "tf2_echo": TF2_ECHO,
    "publisher_values": "# x y z qx qy qz qw\n5e-1 -.25 1 0 0 0.6 0.8",
    "publisher_options": "static_transform_publisher --x 0.5 --y -0.25 --z 1 --qz 0.6 --qw 0.8 --frame-id world",
    "publisher_positional": "rosrun tf2_ros static_transform_publisher 0.5 -0.25 1 0 0 0.6 0.8 world optical",
    "launch_file": '<launch><node type="static_transform_publisher" args="0.5 -0.25 1  0 0 0.6 0.8 a b"/></launch>',
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_read_transform_returns_mm_for_text_format(name, tmp_path):
    (tmp_path / name).write_text(VALID_FILES[name])
    assert np.allclose(read_transform(tmp_path / name).as_matrix(), MATRIX_MM)


def test_read_transform_reads_numpy_and_opencv_files(tmp_path):
    np.save(tmp_path / "matrix.npy", MATRIX)
    np.savetxt(tmp_path / "matrix.csv", MATRIX, delimiter=",")
    storage = cv2.FileStorage(tmp_path / "matrix.yml", cv2.FILE_STORAGE_WRITE)
    storage.write("rvec", cv2.Rodrigues(MATRIX[:3, :3])[0])
    storage.write("tvec", MATRIX[:3, 3:])
    storage.release()
    for path in tmp_path.iterdir():
        assert np.allclose(read_transform(path).as_matrix(), MATRIX_MM)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(MATRIX_MM.tolist()), "may not be in meters"),
        (json.dumps(MATRIX.T.tolist()), "transposed"),
        (json.dumps(np.diag([1, 1, -1, 1]).tolist()), "mirrored"),
        ("0 0 1 0 0 1 1", "norm 1.41"),
        ("0 0 1 0 0 1.57", "6 numbers"),
        ("translation: [0, 0, 1]\nrotation: [0, 0, 1.57]", "Euler"),
        (f"header: {{frame_id: camera_optical_frame}}\nchild_frame_id: world\ntransform: {TRANSFORM}", "child frame"),
        (f"child_frame_id: camera_link\ntransform: {TRANSFORM}", "optical frame"),
        ("static_transform_publisher 0 0 1 0 0 0 1 world camera_link", "optical frame"),
        (f"parameters: {{calibration_type: eye_in_hand}}\ntransform: {TRANSFORM}", "eye-in-hand"),
        (f"transforms: [{TRANSFORM}, {TRANSFORM}]", "2 transforms"),
        (f"units: feet\ntransform: {TRANSFORM}", "feet"),
        ("name: cell", "4×4"),
        ("", "0 numbers"),
    ],
)
def test_read_transform_names_file_and_cause_for_invalid_content(text, message, tmp_path):
    (tmp_path / "world.yaml").write_text(text)
    with pytest.raises(InputError, match=f"world.yaml.*{message}"):
        read_transform(tmp_path / "world.yaml")
