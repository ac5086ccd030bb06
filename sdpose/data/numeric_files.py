"""Reads small files of numbers, such as a matrix or a ROS message, as `.npy`, plain text, JSON or YAML."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sdpose.data.meshes import MM_PER_UNIT
from sdpose.io.files import read_text
from sdpose.io.yaml_files import parse_yaml

NUMBER_PATTERN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
UNIT_NAMES = {"millimeters": "mm", "millimetres": "mm", "meters": "m", "metres": "m"}


def read_numeric_file(path: Path, parse_text: Callable[[str], Any] = lambda text: None) -> Any:
    """Return the content of `path`: rows of numbers, or the parsed JSON or YAML.

    `parse_text` gets the text of a file that is not only numbers, and returns None unless it knows the format.
    """
    if path.suffix.lower() == ".npy":
        return np.load(path)
    text = read_text(path)
    uncommented = re.sub(r"#.*", "", text)
    if re.fullmatch(r"[\s,;\[\]]*", re.sub(NUMBER_PATTERN, "", uncommented)):
        return [row for line in re.split(r"[\n;\]]", uncommented) if (row := re.findall(NUMBER_PATTERN, line))]
    return parse_text(uncommented) or parse_yaml(text)


def parse_array(value: Any) -> np.ndarray:
    """Convert lists, an OpenCV matrix or a ROS vector or quaternion to finite floats; a quaternion's `w` comes last."""
    if isinstance(value, dict):
        value = value["data"] if "data" in value else [value[key] for key in ("xyzw" if "w" in value else "xyz")]
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        value = [parse_array(entry) for entry in value]
    return np.asarray_chkfinite(value, float)


def find_entry(content: Any, key: str) -> Any:
    """Return the first value of `key` at any depth of `content`, or None."""
    if isinstance(content, dict) and key in content:
        return content[key]
    children = content.values() if isinstance(content, dict) else content if isinstance(content, list) else ()
    return next((value for child in children if (value := find_entry(child, key)) is not None), None)


def get_mm_per_unit(content: Any) -> float | None:
    """Return the length in mm of the `units` that `content` states, or None. Raises `ValueError` for an unknown one."""
    if (unit := find_entry(content, "units") or find_entry(content, "unit")) is None:
        return None
    name = str(unit).lower()
    if (name := UNIT_NAMES.get(name, name)) not in MM_PER_UNIT:
        raise ValueError(f"its unit is {unit}, not one of {', '.join(MM_PER_UNIT)}")
    return MM_PER_UNIT[name]
