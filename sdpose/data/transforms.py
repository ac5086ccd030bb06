"""Reads a rigid transform, such as a hand-eye calibration, from the files that ROS, OpenCV and NumPy write."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from sdpose.data.numeric_files import NUMBER_PATTERN, find_entry, get_mm_per_unit, parse_array, read_numeric_file
from sdpose.errors import InputError
from sdpose.geometry.pose import MM_PER_M, Pose
from sdpose.geometry.rotations import project_to_so3, rotvec_to_matrix
from sdpose.io.files import wrap_read_errors

MAX_ROTATION_ERROR = 0.01  # in a quaternion's norm or an entry of RᵀR; ROS tools print three decimals
MAX_UNLABELED_TRANSLATION_M = 20  # more may be in mm
MATRIX_KEYS = ("world_from_camera", "matrix", "transform", "transformation", "pose", "T")
TRANSLATION_KEYS = ("translation", "position", "position_m", "xyz", "tvec", "t")
ROTATION_KEYS = ("rotation", "orientation", "quaternion", "quaternion_xyzw", "rvec", "R")
FLAT_KEYS = ("x", "y", "z", "qx", "qy", "qz", "qw")


def read_transform(path: str | Path) -> Pose:
    """Read the pose of the camera's optical frame in a world frame, `world_from_cam`, and return it in mm.

    docs/robotics.md lists the formats of `path`. Lengths in it are meters unless it has a `units` key.
    """
    with wrap_read_errors(path, "a rigid transform"):
        content = read_numeric_file(Path(path), _parse_ros_text)
        _check_frame_names(content)
        transform, has_quaternion = parse_transform(content)
        mm_per_unit = get_mm_per_unit(content)
        if not (mm_per_unit or has_quaternion) and np.linalg.norm(transform.t) > MAX_UNLABELED_TRANSLATION_M:
            raise InputError(
                f"{path} has the translation {transform.t.tolist()}, which may not be in meters; "
                'write it in meters, or as {"matrix": [...], "units": "mm"}'
            )
        return Pose(transform.R, (mm_per_unit or MM_PER_M) * transform.t)


def parse_transform(content: Any) -> tuple[Pose, bool]:
    """Return the transform in parsed file `content`, in the file's unit, and whether its rotation is a quaternion.

    Raises `ValueError` if there is none.
    """
    if isinstance(content, dict):
        if "qw" in content:
            return parse_transform([content[key] for key in FLAT_KEYS])
        translation_key, rotation_key = (
            next((key for key in keys if key in content), None) for keys in (TRANSLATION_KEYS, ROTATION_KEYS)
        )
        if translation_key and rotation_key:
            rotation = parse_array(content[rotation_key]).ravel()
            R = rotvec_to_matrix(rotation) if rotation_key == "rvec" else _parse_rotation(rotation)
            return Pose(R, parse_array(content[translation_key]).reshape(3)), len(rotation) == 4
        if "data" not in content:
            entries = [content[key] for key in (*MATRIX_KEYS, "transforms") if key in content]
            entries = entries or [value for value in content.values() if isinstance(value, dict | list)]
            if len(entries) != 1:
                raise ValueError("it needs one 4×4 `matrix`, or a `translation` and a `rotation`")
            return parse_transform(entries[0])
    if isinstance(content, list) and content and isinstance(content[0], dict):
        if len(content) > 1:
            raise ValueError(f"it has {len(content)} transforms, not one")
        return parse_transform(content[0])
    values = parse_array(content).ravel()
    if len(values) == len(FLAT_KEYS):
        return Pose(_parse_rotation(values[3:]), values[:3]), True
    if len(values) not in (12, 16):
        raise ValueError(f"it has {len(values)} numbers, not a 4×4 matrix or x y z qx qy qz qw")
    if len(values) == 16 and not np.allclose(values[12:], [0, 0, 0, 1], atol=1e-6):
        raise ValueError("the last row is not 0 0 0 1; the matrix may be transposed")
    matrix = values.reshape(-1, 4)
    return Pose(_parse_rotation(matrix[:3, :3].ravel()), matrix[:3, 3]), False


def _parse_rotation(values: np.ndarray) -> np.ndarray:
    """Convert a quaternion `x, y, z, w` or the 9 entries of a matrix to an exact rotation matrix."""
    if len(values) == 4:
        if abs((norm := np.linalg.norm(values)) - 1) > MAX_ROTATION_ERROR:
            raise ValueError(f"the quaternion has norm {norm:.3g}, not 1")
        half_angle = np.arctan2(np.linalg.norm(values[:3]), values[3])
        return rotvec_to_matrix(2 * half_angle * values[:3] / max(float(np.linalg.norm(values[:3])), 1e-12))
    if len(values) != 9:
        raise ValueError(f"the rotation has {len(values)} numbers; Euler angles are ambiguous, so give a quaternion")
    matrix = values.reshape(3, 3)
    if np.abs(matrix.T @ matrix - np.eye(3)).max() > MAX_ROTATION_ERROR or np.linalg.det(matrix) < 0:
        raise ValueError("the rotation matrix is scaled, sheared or mirrored")
    return project_to_so3(matrix)


def _parse_ros_text(text: str) -> dict[str, Any] | None:
    """Parse the first transform that `tf2_echo` prints, or the arguments of `static_transform_publisher`."""
    if match := re.search(r"Translation: *\[(.*?)\].*?in Quaternion[^\[]*\[(.*?)\]", text, re.DOTALL):
        return {"translation": match[1].split(","), "rotation": match[2].split(",")}
    if match := re.search(rf"(?s)transform_publisher.*?[\s\"]((?:{NUMBER_PATTERN}\s+){{7}})([\w/]+)\s+([\w/]+)", text):
        return {"transform": match[1].split(), "frame_id": match[2], "child_frame_id": match[3]}
    arguments = dict(re.findall(rf"--(q?[xyzw])[\s\"',=]+({NUMBER_PATTERN})", text))
    if "qw" not in arguments:
        return None
    frames = re.findall(r"--((?:child-)?frame-id)[\s\"',=]+([\w/]+)", text)
    return dict.fromkeys(FLAT_KEYS, 0) | arguments | {key.replace("-", "_"): name for key, name in frames}


def _check_frame_names(content: Any) -> None:
    """Raise `ValueError` if ROS frame names show that the transform is inverted, or is for the camera's body."""
    parent = str(find_entry(content, "frame_id"))
    child = str(find_entry(content, "child_frame_id") or find_entry(content, "tracking_base_frame"))
    if "optical" in parent and "optical" not in child:
        raise ValueError(f"its parent frame is {parent}, but the camera must be the child frame")
    if re.search(r"cam\w*_link$", child) and "optical" not in child:
        raise ValueError(f"its child frame {child} has x forward, but the camera's optical frame is needed")
    if find_entry(content, "eye_on_hand") is True or find_entry(content, "calibration_type") == "eye_in_hand":
        raise ValueError("it is an eye-in-hand calibration, which must first be composed with the robot's pose")
