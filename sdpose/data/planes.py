"""Reads a calibrated support plane from the files that Open3D, PCL, ROS and OpenCV write."""

from pathlib import Path
from typing import Any

import numpy as np

from sdpose.data.numeric_files import get_mm_per_unit, parse_array, read_numeric_file
from sdpose.data.transforms import parse_transform
from sdpose.errors import InputError
from sdpose.geometry.plane import Plane
from sdpose.geometry.pose import MM_PER_M
from sdpose.io.files import wrap_read_errors

MAX_CAMERA_HEIGHT_M = 20  # a greater height is in mm
MAX_NORMAL_Z = 0.5  # beyond it, the camera looks away from the plane by over 30°
MIN_NORMAL_Z = 0.1  # below it, the camera is level with the plane
COEFFICIENT_KEYS = ("support_plane", "plane", "plane_model", "coefficients", "coef", "values")
DISTANCE_KEYS = ("offset", "distance", "d")
UNIT_SUFFIXES = {"_mm": "mm", "_m": "m"}


def read_plane(path: str | Path) -> Plane:
    """Read a plane in the camera's optical frame, and return it in mm.

    docs/robotics.md lists the formats of `path`. Without a stated unit, a camera height under 20 means meters.
    """
    with wrap_read_errors(path, "a plane"):
        try:
            plane, mm_per_unit = _parse_plane(read_numeric_file(Path(path)))
        except InputError as error:
            raise error if str(path) in str(error) else InputError(f"{path}: {error}") from None
    if plane.normal[2] > MAX_NORMAL_Z:
        raise InputError(f"{path} has a plane behind the camera; give a x + b y + c z + d = 0 in the camera's frame")
    return Plane(plane.normal, plane.offset * (mm_per_unit or (MM_PER_M if plane.offset < MAX_CAMERA_HEIGHT_M else 1)))


def _parse_plane(content: Any) -> tuple[Plane, float | None]:
    """Return the plane in the file's unit, and the mm per unit if the file states it."""
    if not isinstance(content, dict):
        return _parse_values(parse_array(content)), None
    content = dict(content)
    for suffix, unit in UNIT_SUFFIXES.items():
        for key in (*DISTANCE_KEYS, "point", "points"):
            if key + suffix in content:
                content |= {key: content[key + suffix], "units": unit}
    mm_per_unit = get_mm_per_unit(content)
    if key := next((key for key in COEFFICIENT_KEYS if key in content), ""):
        plane, nested_mm_per_unit = _parse_plane(content[key])
        return plane, nested_mm_per_unit or mm_per_unit
    if "normal" in content:
        return _parse_normal_form(content), mm_per_unit
    if "points" in content:
        return Plane.from_points(parse_array(content["points"]).reshape(-1, 3)), mm_per_unit
    if set("abcd") <= content.keys():
        return _parse_values(parse_array([content[key] for key in "abcd"])), mm_per_unit
    return _parse_values(parse_array(content) if "data" in content else _parse_board_pose(content)), mm_per_unit


def _parse_values(values: np.ndarray) -> Plane:
    """Read four coefficients, rows of points, or the pose of a board whose z = 0 is the plane."""
    if values.size == 4:
        return Plane(values.ravel()[:3], values.ravel()[3])
    if values.ndim == 2 and values.shape[1] == 3 and len(values) >= 3:
        return Plane.from_points(values)
    return _parse_values(_parse_board_pose(values))


def _parse_board_pose(content: Any) -> np.ndarray:
    """Return the coefficients `(4,)` of z = 0 in the transform `cam_from_board` that `content` holds."""
    try:
        cam_from_board, _ = parse_transform(content)
    except ValueError as error:
        raise ValueError(f"it has no coefficients a b c d, `normal` or `points`; as a board's pose, {error}") from None
    return np.append(cam_from_board.R[:, 2], -cam_from_board.R[:, 2] @ cam_from_board.t)


def _parse_normal_form(content: dict[str, Any]) -> Plane:
    """Tools disagree on the sign of the distance, so select the plane ahead of the camera, or below a level one."""
    normal = parse_array(content["normal"]).reshape(3)
    if "point" in content:
        return Plane(normal, -normal @ parse_array(content["point"]).reshape(3))
    if not (key := next((key for key in DISTANCE_KEYS if key in content), "")):
        raise ValueError("its `normal` needs a `point` or an `offset`")
    plane = Plane(normal, content[key])
    is_mirrored = plane.normal[2 if abs(plane.normal[2]) > MIN_NORMAL_Z else 1] > 0
    return Plane(-plane.normal, plane.offset) if is_mirrored else plane
