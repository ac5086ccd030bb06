"""Decoding of camera files to plain values: a list of numbers, or nested mappings of fields."""

import json
import re
import struct
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from sdpose.errors import InputError
from sdpose.io.calibration_fields import parse_numbers
from sdpose.io.files import read_text
from sdpose.io.yaml_files import parse_yaml

MAX_JSON_BYTES = 50_000_000  # a BOP scene has a camera per frame
MAX_FILE_BYTES = 1_000_000

# In the order of COLMAP's model ids.
COLMAP_PARAMETER_NAMES = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "fx fy cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
}
KINECT_PARAMETER_NAMES = ("cx", "cy", "fx", "fy", "k1", "k2", "k3", "k4", "k5", "k6", "codx", "cody", "p2", "p1")


def read_calibration_file(path: Path, image_size: tuple[int, int] | None = None) -> Any:
    """Decode the camera file at `path`. `image_size` (width, height) selects an Azure Kinect's sensor mode."""
    content = _decode_file(path.absolute(), path.stat().st_mtime_ns, path.stat().st_size)
    if isinstance(content, dict) and "CalibrationInformation" in content:
        return _convert_kinect_calibration(content["CalibrationInformation"], image_size)
    return content


@lru_cache(4)
def _decode_file(path: Path, _mtime_ns: int, size_bytes: int) -> Any:
    """`_mtime_ns` is only part of the cache key."""
    suffix = path.suffix.lower()
    max_bytes = MAX_JSON_BYTES if suffix == ".json" else MAX_FILE_BYTES
    if size_bytes > max_bytes:
        raise InputError(f"the file is over {max_bytes // 10**6} MB, too large for a camera file; check the path")
    if suffix == ".json":
        return json.loads(read_text(path).rstrip("\0"))  # the Azure Kinect SDK includes its string terminator
    if suffix == ".xml":
        return _convert_xml_element(ElementTree.parse(path).getroot())
    if suffix == ".bin":
        return _decode_colmap_binary(path.read_bytes())
    if suffix == ".npy":
        return np.load(path).tolist()
    if suffix == ".npz":
        with np.load(path) as arrays:
            return {name: array.tolist() for name, array in arrays.items()}
    text = read_text(path)
    uncommented_text = re.sub("#.*", "", text).strip()
    if ":" in uncommented_text:
        return parse_yaml(text)
    if re.match(r"\d+\s+[A-Z][A-Z_]+\s", uncommented_text):
        rows = filter(None, map(str.split, uncommented_text.splitlines()))
        return {f"cam{row[0]}": _convert_colmap_camera(row[1], parse_numbers(row[2:])) for row in rows}
    return parse_numbers(uncommented_text)


def _convert_xml_element(element: ElementTree.Element) -> Any:
    """Convert an element of OpenCV's XML, whose sequence items have the tag `_`."""
    if not len(element):
        return (element.text or "").strip().strip('"')
    if element[0].tag == "_":
        return [_convert_xml_element(child) for child in element]
    return {child.tag: _convert_xml_element(child) for child in element}


def _decode_colmap_binary(content: bytes) -> dict[str, dict]:
    cameras, offset = {}, 8
    for _ in range(struct.unpack_from("<Q", content)[0]):
        camera_id, model_id, width, height = struct.unpack_from("<IIQQ", content, offset)
        if model_id >= len(COLMAP_PARAMETER_NAMES):
            raise InputError(f"COLMAP's lens model {model_id} is unknown; calibrate with OPENCV or OPENCV_FISHEYE")
        model, names = list(COLMAP_PARAMETER_NAMES.items())[model_id]
        parameters = struct.unpack_from(f"<{len(names.split())}d", content, offset + 24)
        cameras[f"cam{camera_id}"] = _convert_colmap_camera(model, [width, height, *parameters])
        offset += 24 + 8 * len(parameters)
    return cameras


def _convert_colmap_camera(model: str, values: list[float]) -> dict[str, Any]:
    """Name the `values`: width, height and the parameters of `model`. COLMAP's pixel centers are at 0.5."""
    if model not in COLMAP_PARAMETER_NAMES:
        raise InputError(f"the lens model {model} is unknown; calibrate with OPENCV or OPENCV_FISHEYE")
    names = ["width", "height", *COLMAP_PARAMETER_NAMES[model].split()]
    if len(values) != len(names):
        raise InputError(f"the {model} camera has {len(values)} numbers; give {', '.join(names)}")
    fields = dict(zip(names, values, strict=True))
    return {**fields, "model": model, "cx": fields["cx"] - 0.5, "cy": fields["cy"] - 0.5}


def _convert_kinect_calibration(information: dict, image_size: tuple[int, int] | None) -> dict[str, Any]:
    """Convert the color camera of an Azure Kinect's factory calibration, whose values are fractions of the sensor."""
    cameras = {camera["Purpose"]: camera for camera in information["Cameras"]}
    camera = cameras["CALIBRATION_CameraPurposePhotoVideo"]
    width, height = camera["SensorWidth"], camera["SensorHeight"]
    sensor_height_px = height
    # The 16:9 modes crop the top and bottom of the 4:3 sensor equally.
    if image_size and any(image_size[0] * b == image_size[1] * a for a, b in ((16, 9), (width, height))):
        sensor_height_px = image_size[0] * height / width
        width, height = image_size
    values = dict(zip(KINECT_PARAMETER_NAMES, camera["Intrinsics"]["ModelParameters"], strict=False))
    return values | {
        "model": camera["Intrinsics"]["ModelType"],
        "fx": values["fx"] * width,
        "fy": values["fy"] * sensor_height_px,
        "cx": values["cx"] * width - 0.5,
        "cy": values["cy"] * sensor_height_px - (sensor_height_px - height) / 2 - 0.5,
        "width": width,
        "height": height,
    }
