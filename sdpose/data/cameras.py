"""Finding the camera of an image or video: sidecar files, EXIF data, assumed intrinsics, orientation and rescaling."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import ExifTags

from sdpose.errors import InputError
from sdpose.geometry.camera import Camera
from sdpose.io.images import ImageHeader, read_image_header
from sdpose.io.orientation import AXIS_MAPS, swaps_axes

if TYPE_CHECKING:
    from sdpose.data.model_directory import ModelDirectory

SIDECAR_FILE_NAMES = (
    *("camera.json", "camera.yaml", "camera.yml", "camera_info.yaml", "camera.txt", "scene_camera.json"),
    "camera.xml",
)
MODEL_CAMERA_SOURCE = "the model's default camera"
ASSUMED_FOCAL_LENGTH_RATIO = 0.9  # of the image's longer side: a field of view of 58°
LINEMOD_FOCAL_LENGTHS_PX = (572.4114, 573.57043)
FILM_DIAGONAL_MM = float(np.hypot(36, 24))
SENSOR_ASPECT_RATIOS = (4 / 3, 3 / 2, 16 / 9)

# A sizeless camera belongs to another resolution if its principal point is further from the center, as a fraction of
# the image size: along either axis, or in the same direction along both.
MAX_PRINCIPAL_POINT_OFFSET = 0.07
MAX_DIAGONAL_PRINCIPAL_POINT_OFFSET = 0.04
COMMON_IMAGE_SIZES = (
    *((320, 240), (640, 360), (640, 480), (800, 600), (848, 480), (1024, 768)),
    *((1280, 720), (1280, 960), (1280, 1024), (1600, 1200), (1920, 1080), (3840, 2160)),
)

logger = logging.getLogger(__name__)


class ResolvedCamera(NamedTuple):
    """The `camera` of an upright image and its `source`. If `is_assumed`, distances under it are not measurements."""

    camera: Camera
    source: str
    is_assumed: bool = False


def camera_for(image_path: str | Path, source: str | Path | None, default: Camera | None) -> tuple[Camera, str]:
    """Return the camera of the upright image that `read_image(image_path)` returns, and its provenance.

    In order of precedence: `source` (as for `Camera.load`), a sidecar file, the EXIF focal length of an uncropped
    image, and `default` if it has the image's size. Raises `InputError` if there is none.
    """
    resolved = find_image_camera(Path(image_path), source, default, is_default_known=True)
    if resolved.is_assumed:
        raise InputError(f"{image_path} has no sidecar camera file and no usable EXIF data; give one with --camera")
    return resolved.camera, resolved.source


def find_image_camera(
    path: Path, source: str | Path | None, default: Camera | None, is_default_known: bool
) -> ResolvedCamera:
    """Like `camera_for`, but assume a camera if none is known. `default` is assumed unless `is_default_known`."""
    header = read_image_header(path)
    resolved = _find_camera(path, header.size, header.orientation, source, default, is_default_known)
    if source or find_sidecar_file(path) or (exif_camera := _read_exif_camera(header)) is None:
        return resolved
    return resolved if exif_camera.is_assumed and not resolved.is_assumed else exif_camera


def find_video_camera(
    path: Path,
    size: tuple[int, int],
    orientation: int,
    source: str | Path | None,
    default: Camera | None,
    is_default_known: bool,
) -> ResolvedCamera:
    """Like `find_image_camera`, for a video whose frames have `size` (width, height) after `orientation` is applied."""
    stored_size = size[::-1] if swaps_axes(orientation) else size
    return _find_camera(path, stored_size, orientation, source, default, is_default_known)


def find_sidecar_file(image_path: Path) -> Path | None:
    """Return the camera file beside `image_path`, or in its BOP scene."""
    paths = [image_path.absolute().parent / name for name in SIDECAR_FILE_NAMES]
    return next(filter(Path.is_file, paths + _list_scene_files(image_path)), None)


def is_model_camera_known(model: ModelDirectory) -> bool:
    """Return whether the user gave `model.camera` at training, as opposed to its being a dataset's default."""
    if model.camera is None:
        return False
    if "camera_source" in model.training:
        return model.training["camera_source"] == "user"
    # A model without that key has either the user's camera or its dataset's, so look for traces of a dataset.
    return not (
        np.allclose((model.camera.fx, model.camera.fy), LINEMOD_FOCAL_LENGTHS_PX, atol=0.05)
        or model.training.get("data", {}).get("other_meshes")
        or any(re.fullmatch(r"obj_\d+", obj.name) for obj in model.objects)
    )


def rescale_to_image(camera: Camera, size: tuple[int, int], name: object = "the image") -> Camera:
    """Return `camera` for an image of `size` (width, height), which error messages call `name`.

    Raises `InputError` if the aspect ratios differ, or if a camera without a size implies another one.
    """
    width, height = size
    if not camera.width or not camera.height:
        if not _is_principal_point_centered(camera, size):
            implied_size = "{}×{}".format(*_estimate_calibrated_size(camera))
            raise InputError(
                f"{name} is {width}×{height} but the camera has no size and its principal point suggests "
                f"{implied_size}; state the calibrated size, as in FILE#WIDTHxHEIGHT or fx,fy,cx,cy,width,height"
            )
        return replace(camera, width=width, height=height)
    if not _has_same_aspect_ratio((camera.width, camera.height), size):
        sizes = f"{name} is {width}×{height} but the camera is {camera.width}×{camera.height}"
        raise InputError(f"{sizes}, a different aspect ratio; calibrate at the image's size")
    if (camera.width, camera.height) == size:
        return camera
    _warn_once(f"Rescaled the camera from {camera.width}×{camera.height} to {width}×{height}.")
    return camera.resize(width, height)


def _find_camera(
    path: Path,
    stored_size: tuple[int, int],
    orientation: int,
    source: str | Path | None,
    default: Camera | None,
    is_default_known: bool,
) -> ResolvedCamera:
    """Load `source`, else a sidecar file of `path`, else use `default`, else assume a focal length."""
    if source := source or find_sidecar_file(path):
        camera = Camera.load(source, path.stem, stored_size)
        # A BOP scene's camera describes its own image, which may be an off-center crop.
        if not camera.width and Path(source).absolute() in _list_scene_files(path):
            camera = replace(camera, width=stored_size[0], height=stored_size[1])
        return ResolvedCamera(_fit_to_image(camera, stored_size, orientation, path), str(source))
    if default is not None and _describes_size(default, stored_size):
        camera = _fit_to_image(default, stored_size, orientation, path)
        return ResolvedCamera(camera, MODEL_CAMERA_SOURCE) if is_default_known else _assume_camera(camera)
    camera = Camera.from_focal_length(ASSUMED_FOCAL_LENGTH_RATIO * max(stored_size), *stored_size)
    return _assume_camera(_apply_orientation(camera, orientation))


def _list_scene_files(image_path: Path) -> list[Path]:
    """Return the possible camera files of the BOP or Linemod_preprocessed scene that contains `image_path`."""
    directory = image_path.absolute().parent
    is_in_scene = directory.name in ("rgb", "gray")
    return [directory.parent / name for name in ("scene_camera.json", "info.yml")] if is_in_scene else []


def _assume_camera(camera: Camera) -> ResolvedCamera:
    return ResolvedCamera(camera, f"assumed focal length of {camera.fx:.0f} px", is_assumed=True)


def _read_exif_camera(header: ImageHeader) -> ResolvedCamera | None:
    """Convert the 35 mm focal length. It is only assumed if the image was cropped, resized or digitally zoomed."""
    tags, size = ExifTags.Base, header.size
    focal_35mm, zoom, *recorded_size = (
        float(value) if isinstance(value := header.exif.get(tag), Real) else 0.0
        for tag in (tags.FocalLengthIn35mmFilm, tags.DigitalZoomRatio, tags.ExifImageWidth, tags.ExifImageHeight)
    )
    if not focal_35mm > 0:
        return None
    # Editors that rotate the pixels leave the recorded size unchanged.
    original_size = sorted(recorded_size) if all(recorded_size) else sorted(size)
    has_sensor_shape = any(abs(max(size) / min(size) / ratio - 1) < 0.01 for ratio in SENSOR_ASPECT_RATIOS)
    # A crop that keeps the aspect ratio can't be told from the likelier resize.
    diagonal_px = np.hypot(*(size if _has_same_aspect_ratio(original_size, sorted(size)) else original_size))
    camera = Camera.from_focal_length(focal_35mm * diagonal_px / FILM_DIAGONAL_MM, *size)
    camera = _apply_orientation(camera, header.orientation)
    if original_size == sorted(size) and has_sensor_shape and not zoom > 1:
        return ResolvedCamera(camera, "EXIF focal length")
    return _assume_camera(camera)


def _fit_to_image(camera: Camera, stored_size: tuple[int, int], orientation: int, path: Path) -> Camera:
    """Rescale and orient `camera`. It describes the stored pixels, unless its shape is that of the upright image."""
    is_portrait = (camera.height > camera.width) if camera.width else (camera.cy > camera.cx)
    width, height = stored_size
    if swaps_axes(orientation) and width != height and is_portrait == (width > height):
        return rescale_to_image(camera, (height, width), path)
    return _apply_orientation(rescale_to_image(camera, stored_size, path), orientation)


def _apply_orientation(camera: Camera, orientation: int) -> Camera:
    """Return the camera of the upright image, given the `camera` of the stored pixels."""
    if orientation == 1:
        return camera
    axis_map = AXIS_MAPS[orientation]
    image_center = (np.array([camera.width, camera.height]) - 1) / 2
    width, height = np.abs(axis_map) @ [camera.width, camera.height]
    cx, cy = axis_map @ ([camera.cx, camera.cy] - image_center) + np.abs(axis_map) @ image_center
    # Swapped axes move the skew below the diagonal; a slight roll of the camera frame restores the triangular form.
    scale = axis_map @ camera.K[:2, :2] @ axis_map.T
    cosine, sine = scale[1, ::-1] / np.hypot(*scale[1])
    roll = np.array([[cosine, -sine], [sine, cosine]])
    (fx, skew), (_, fy) = scale @ roll.T
    coefficients = np.array(camera.distortion)
    if coefficients[12:].any():
        raise InputError("tauX and tauY of a tilted sensor can't be rotated; remove the image's orientation tag")
    for indices in [] if camera.fisheye else [[3, 2], [8, 10], [9, 11]]:  # (p2, p1), (s1, s3) and (s2, s4) are vectors
        if len(coefficients) > max(indices):
            coefficients[indices] = roll @ axis_map @ coefficients[indices]
    return Camera(fx, fy, cx, cy, width, height, tuple(coefficients), camera.fisheye, skew)


def _describes_size(camera: Camera, size: tuple[int, int]) -> bool:
    return (camera.width, camera.height) == size if camera.width else _is_principal_point_centered(camera, size)


def _is_principal_point_centered(camera: Camera, size: tuple[int, int]) -> bool:
    offsets = (camera.cx + 0.5) / size[0] - 0.5, (camera.cy + 0.5) / size[1] - 0.5
    diagonal_offset = max(min(offsets), -max(offsets))
    is_near_center = max(map(abs, offsets)) <= MAX_PRINCIPAL_POINT_OFFSET
    return is_near_center and diagonal_offset <= MAX_DIAGONAL_PRINCIPAL_POINT_OFFSET


def _estimate_calibrated_size(camera: Camera) -> tuple[int, int]:
    """Return the size that centers the principal point, or a common size near it."""
    centered_size = round(2 * camera.cx + 1), round(2 * camera.cy + 1)
    sizes = [size for size in COMMON_IMAGE_SIZES if np.allclose(centered_size, size, rtol=0.07)]
    return min(sizes, key=lambda size: np.abs(np.subtract(size, centered_size)).sum(), default=centered_size)


def _has_same_aspect_ratio(first: Sequence[float], second: Sequence[float]) -> bool:
    tolerance = max(first[0], second[0])  # one pixel of rounding error
    return abs(first[0] * second[1] - first[1] * second[0]) <= tolerance


@lru_cache(16)
def _warn_once(message: str) -> None:
    logger.warning(message)
