"""Depth images: decoding, units, and pairing with color images and video frames."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import numpy as np

from sdpose.errors import InputError
from sdpose.io.files import read_json, wrap_read_errors
from sdpose.io.images import list_images, read_image_header, read_wide_samples
from sdpose.io.orientation import orient_array, swaps_axes

DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".npy")
STREAM_NAME_WORDS = re.compile("depth|colou?r|rgb|gr[ae]y|image|img|frame|aligned|registered")


def read_depth(
    path: str | Path, scale_mm: float | None = None, size: tuple[int, int] | None = None, orientation: int = 1
) -> np.ndarray:
    """Read a 16-bit PNG, a TIFF or a `.npy` file as float32 `(H, W)` in mm; 0 means no reading.

    `scale_mm` is the length of one stored unit. It defaults to the `depth_scale` of the file's BOP scene, else to 1.
    `size` (width, height) and `orientation` are the upright size and the EXIF orientation of the color image; a depth
    image without an orientation of its own is rotated with it. Another size raises `InputError`.
    """
    path = Path(path)
    samples, own_orientation = _decode_depth(path)
    is_upright = swaps_axes(orientation) and size is not None and size[0] != size[1] and samples.shape[::-1] == size
    if own_orientation == 1 and not is_upright:
        samples = orient_array(samples, orientation)
    if size is not None and samples.shape[::-1] != size:
        sizes = f"{path} is {samples.shape[1]}×{samples.shape[0]} but its color image is {size[0]}×{size[1]}"
        raise InputError(f"{sizes}; register the depth image to the color image")

    scale_mm = scale_mm or _find_bop_depth_scale(path) or 1.0
    has_reading = np.isfinite(samples) & (samples > 0)
    if samples.dtype == np.uint16:
        has_reading &= samples < np.iinfo(np.uint16).max  # sensors' marker of saturation
    return np.where(has_reading, samples, 0).astype(np.float32) * np.float32(scale_mm)


class DepthFiles:
    """Finds the depth image of each color image or video frame in `source`: one file, or a directory of them."""

    def __init__(self, source: Path) -> None:
        if not source.exists():
            raise InputError(f"{source} does not exist; check the path")
        self.source = source
        self._paths_by_key: dict[tuple, list[Path]] = defaultdict(list)
        for path in list_images(source, DEPTH_SUFFIXES) if source.is_dir() else []:
            self._paths_by_key[_make_pairing_key(path)].append(path)

    def find_for_image(self, image_path: Path) -> Path:
        """Return the file with the name of `image_path`, apart from words like `color` and `depth` and zero padding."""
        if not self.source.is_dir():
            return self.source
        paths = [path for path in self._paths_by_key[_make_pairing_key(image_path)] if not path.samefile(image_path)]
        return self._select_file([path for path in paths if path.stem == image_path.stem] or paths, str(image_path))

    def find_for_frame(self, frame_index: int) -> Path:
        """Return the file of a video's frame `frame_index`. The files are numbered from 0 or from 1."""
        first_number = 0 if self._paths_by_key[(0,)] else 1
        return self._select_file(self._paths_by_key[(first_number + frame_index,)], f"frame {frame_index}")

    def _select_file(self, paths: list[Path], description: str) -> Path:
        paths = [path for path in paths if "depth" in path.stem.lower()] or paths
        if len(paths) != 1:
            found = " and ".join(path.name for path in paths) or "no depth image"
            raise InputError(
                f"{self.source} has {found} for {description}; give each image one with its name or number"
            )
        return paths[0]


def _decode_depth(path: Path) -> tuple[np.ndarray, int]:
    """Return the upright samples `(H, W)` of `path`, and the EXIF orientation that this applied."""
    if path.suffix.lower() == ".npy":
        with wrap_read_errors(path, "a NumPy array"):
            samples, orientation = np.asarray(np.load(path, mmap_mode="r")), 1
        samples = samples.squeeze() if samples.ndim > 2 else samples
    else:
        header = read_image_header(path)
        samples = read_wide_samples(path, header) if header.has_wide_samples else np.zeros((0, 0), np.uint8)
        orientation = header.orientation
    if samples.ndim != 2 or samples.dtype.kind not in "uif" or samples.itemsize < 2:
        raise InputError(f"{path} is not one channel of 16-bit or float values; give the raw depth, not a preview")
    return samples, orientation


def _find_bop_depth_scale(path: Path) -> float | None:
    cameras_path = path.absolute().parent.parent / "scene_camera.json"
    if not path.stem.isdecimal() or not cameras_path.is_file():
        return None
    return _read_depth_scales(cameras_path, cameras_path.stat().st_mtime_ns).get(int(path.stem))


@lru_cache(4)
def _read_depth_scales(path: Path, _mtime_ns: int) -> dict[int, float]:
    """`_mtime_ns` is only part of the cache key."""
    with wrap_read_errors(path, "BOP cameras"):
        return {int(key): float(entry.get("depth_scale", 1)) for key, entry in read_json(path).items()}


def _make_pairing_key(path: Path) -> tuple[int | str, ...]:
    tokens = re.findall(r"\d+|[^\W\d_]+", STREAM_NAME_WORDS.sub(" ", path.stem.lower()))
    return tuple(int(token) if token.isdecimal() else token for token in tokens)
