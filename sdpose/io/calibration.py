"""Reading plain intrinsics from a camera source: a file with optional `#` selectors, or a list of numbers."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sdpose.errors import InputError
from sdpose.io.calibration_fields import parse_numbers
from sdpose.io.calibration_formats import read_calibration_file
from sdpose.io.files import wrap_read_errors
from sdpose.io.intrinsics import Intrinsics, has_intrinsics, parse_intrinsics, parse_values
from sdpose.io.intrinsics import parse_camera_matrix as parse_camera_matrix

MIN_FOCAL_LENGTH_FRACTION = 0.05  # of the image width; a shorter one is in millimeters
MIN_FOCAL_LENGTH_PX = 10  # a shorter one is normalized


def read_intrinsics(
    source: str | Path, frame: str | None = None, image_size: tuple[int, int] | None = None
) -> Intrinsics:
    """Parse `source`: the path of a camera file, or the text `fx,fy,cx,cy[,width,height]`.

    Selectors may follow the path: `#NAME` for one of several cameras, `#raw` or `#rectified`, and `#WIDTHxHEIGHT` for
    the calibrated size. `frame` is an image's file stem, which selects the entry of a file with one camera per frame.
    `image_size` (width, height) selects the sensor mode of a file that describes several.
    """
    location, selectors = _split_selectors(str(source))
    sizes = [selector for selector in selectors if re.fullmatch(r"\d+[x×]\d+", selector)]
    names = [selector for selector in selectors if selector not in (*sizes, "raw", "rectified")]
    rectified = True if "rectified" in selectors else False if "raw" in selectors else None
    if sizes:
        width, height = map(int, parse_numbers(sizes[-1]))
        image_size = width, height

    with wrap_read_errors(source, "a camera"):
        if re.fullmatch(r"[-+.\deE\s;()\[\]]*,[-+.,\deE\s;()\[\]]*", location):
            content = parse_numbers(location)
        else:
            content = read_calibration_file(Path(location), image_size)
        if isinstance(content, Mapping) or _list_children(content):
            intrinsics = _select_camera(content, names, frame, rectified)
        else:
            intrinsics = parse_values(parse_numbers(content))
    if names:
        raise InputError(f"it has no camera named {names[0]}; remove #{names[0]}")
    focal_length = min(intrinsics.fx, intrinsics.fy)
    if 0 < focal_length < max(MIN_FOCAL_LENGTH_PX, MIN_FOCAL_LENGTH_FRACTION * 2 * intrinsics.cx) < float("inf"):
        raise InputError(f"the focal length {focal_length:g} is not in pixels; give fx, fy, cx and cy in pixels")
    if sizes:
        if intrinsics.width and (intrinsics.width, intrinsics.height) != image_size:
            raise InputError(f"the file's own size is {intrinsics.width}×{intrinsics.height}; remove #{sizes[-1]}")
        intrinsics = intrinsics._replace(width=width, height=height)
    return intrinsics


def _split_selectors(source: str) -> tuple[str, list[str]]:
    selectors: list[str] = []
    while (match := re.fullmatch(r"(.+)#([\w×-]+)", source)) and not Path(source).is_file():
        source, selectors = match[1], [match[2], *selectors]
    return source, selectors


def _select_camera(content: Any, names: list[str], frame: str | None, rectified: bool | None) -> Intrinsics:
    """Parse one of the cameras nested in `content`, and remove the selectors that this uses from `names`.

    Without a selector it is that of `frame`, the only color camera, or any if all are equal.
    """
    children = _list_children(content)
    is_per_frame = isinstance(content, Mapping) and bool(content) and all(str(key).isdecimal() for key in content)
    if is_per_frame and not names and frame is not None and frame.isdecimal():
        for key, child in children.items():
            if int(key) == int(frame):
                return _select_camera(child, names, None, rectified)
    cameras = {name: child for name, child in children.items() if _contains_camera(child)}
    is_camera = isinstance(content, Mapping) and has_intrinsics(content)
    if not cameras or (is_camera and len(cameras) == 1 and not cameras.keys() & names):
        return parse_intrinsics(content if isinstance(content, Mapping) else {}, rectified)

    items = content.items() if isinstance(content, Mapping) else []
    shared_fields = {key: value for key, value in items if str(key) not in cameras}

    def parse_child(name: str) -> Intrinsics:
        child = cameras[name] if isinstance(cameras[name], Mapping) else _list_children(cameras[name])
        child_frame = frame if isinstance(cameras[name], Mapping) else None  # a list index is no frame number
        return _select_camera(shared_fields | dict(child), names, child_frame, rectified)

    if names and names[0] in cameras:
        return parse_child(names.pop(0))
    color_names = [name for name in cameras if re.search("(?i)colou?r|rgb", name)]
    if not names and len(color_names) == 1:
        return parse_child(color_names[0])
    if len(cameras) == 1 or not names:
        intrinsics = set(map(parse_child, cameras))
        if len(intrinsics) == 1:
            return intrinsics.pop()
    if is_per_frame and not names:
        raise InputError("each frame has its own camera; name the images by their frame numbers")
    selectors = ", ".join(f"#{name}" for name in list(cameras)[:8])
    raise InputError(f"it has several cameras; append one of {selectors} to the file name in --camera")


def _list_children(content: Any) -> dict[str, Any]:
    """Return the items of the mapping or list `content` that are mappings or lists of mappings, by name or index."""
    items = content.items() if isinstance(content, Mapping) else enumerate(content if isinstance(content, list) else [])
    return {
        str(name): child
        for name, child in items
        if isinstance(child, Mapping) or (isinstance(child, list) and child and isinstance(child[0], Mapping))
    }


def _contains_camera(content: Any) -> bool:
    if isinstance(content, Mapping) and has_intrinsics(content):
        return True
    return any(map(_contains_camera, _list_children(content).values()))
