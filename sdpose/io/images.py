"""Image files and arrays. Images are RGB uint8 `(H, W, 3)`."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from sdpose.errors import InputError
from sdpose.io.bit_depth import convert_to_uint8, is_depth_map
from sdpose.io.files import wrap_read_errors, write_atomically
from sdpose.io.orientation import AXIS_MAPS, orient_array

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")
MAX_PIXEL_COUNT = 100_000_000
PNG_BIT_DEPTH_OFFSET = 24


class DepthImageError(InputError):
    """A depth image was given where a color or grayscale image is expected."""


class ImageHeader(NamedTuple):
    """An image file's metadata. `size` is the (width, height) of the stored pixels, before `orientation` applies."""

    size: tuple[int, int]
    orientation: int  # a key of `AXIS_MAPS`
    exif: dict[int, Any]  # the camera's settings, by `ExifTags.Base`
    is_tiff: bool
    has_wide_samples: bool  # more than 8 bits


def read_image(path: str | Path) -> np.ndarray:
    """Read `path` as RGB uint8 `(H, W, 3)`, with its EXIF orientation applied.

    Grayscale is replicated to three channels, and alpha is dropped. Samples of 10 to 16 bits and floats are scaled to
    8 bits. A depth image raises `InputError`.
    """
    header = read_image_header(path)
    if not header.has_wide_samples:
        with open_image(path) as image:
            return _orient_decoded_array(np.array(image.convert("RGB")), header)
    samples = read_wide_samples(path, header)
    if samples.ndim == 3:
        return convert_to_uint8(samples[..., 2::-1])
    is_named_depth = re.search(r"(?i)(?<![a-z])(?<!bit.)depth", Path(path).stem) or Path(path).parent.name == "depth"
    if is_named_depth or is_depth_map(samples):
        raise DepthImageError(f"{path} is a depth image; give the color image, and this one with --depth")
    return np.dstack([convert_to_uint8(samples)] * 3)


def read_wide_samples(path: str | Path, header: ImageHeader) -> np.ndarray:
    """Decode `path`, whose `header.has_wide_samples`, to upright unscaled samples: `(H, W)`, BGR or BGRA."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    with wrap_read_errors(path, "an image"):  # Pillow keeps only the high byte of 16-bit color
        samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is None:
            raise ValueError("its pixels can't be decoded")
    return _orient_decoded_array(samples, header)


def read_image_header(path: str | Path) -> ImageHeader:
    """Read the metadata of the image at `path`. Raises `InputError` above `MAX_PIXEL_COUNT` pixels."""
    with wrap_read_errors(path, "an image"), warnings.catch_warnings(action="ignore"), Path(path).open("rb") as file:
        signature = file.read(PNG_BIT_DEPTH_OFFSET + 1)
        if is_tiff := signature.startswith(tuple(TiffImagePlugin.PREFIXES)):  # Pillow can't open float RGB
            file.seek(0)
            exif = Image.Exif()
            exif.load_from_fp(file)
            size = exif[ExifTags.Base.ImageWidth], exif[ExifTags.Base.ImageLength]
            if size[0] * size[1] > MAX_PIXEL_COUNT:
                raise _make_size_error(path)
            has_wide_samples = bool(np.max(exif.get(ExifTags.Base.BitsPerSample, 1)) > 8)
        else:
            with open_image(path) as image:
                # A PNG's own `getexif` decodes the pixels, in case the EXIF chunk follows them.
                may_have_late_exif = image.format == "PNG" and b"eXIf" in file.read()
                size, exif = image.size, image.getexif() if may_have_late_exif else Image.Image.getexif(image)
                has_wide_samples = image.mode[0] in "IF" or (image.format == "PNG" and signature[-1] == 16)
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        settings = exif.get_ifd(ExifTags.IFD.Exif)
        return ImageHeader(size, orientation if orientation in AXIS_MAPS else 1, settings, is_tiff, has_wide_samples)


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Yield the image at `path` without decoding it. Raises `InputError` above `MAX_PIXEL_COUNT` pixels."""
    with wrap_read_errors(path, "an image"), warnings.catch_warnings(action="ignore"), Path(path).open("rb") as file:
        try:
            image = Image.open(file)  # given a path, Pillow maps a rotated grayscale TIFF with the wrong shape
        except Image.UnidentifiedImageError:
            raise ValueError("its format is unknown") from None
        except Image.DecompressionBombError:
            raise _make_size_error(path) from None
        with image:
            if image.width * image.height > MAX_PIXEL_COUNT:
                raise _make_size_error(path)
            yield image


def write_image(path: Path, image: np.ndarray) -> None:
    """Write `image` `(H, W)` or `(H, W, 3)` atomically, in the format that the suffix of `path` selects."""
    with write_atomically(path) as temporary_path:
        Image.fromarray(image).save(temporary_path, quality=95, compress_level=1)


def list_images(directory: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the visible files in `directory` that have one of `suffixes`, with numbers in names sorted by value."""
    with wrap_read_errors(directory, "a directory"):
        paths = [path for path in directory.iterdir() if path.suffix.lower() in suffixes]
    paths = sorted(path for path in paths if not path.name.startswith("."))
    # Names with one decimal number are timestamps, where 1.25 precedes 1.5.
    if all(re.fullmatch(r"\D*\d+(\.\d+)?\D*", path.stem) for path in paths):
        return sorted(paths, key=lambda path: _split_numbers(path.stem, r"(\d+(?:\.\d+)?)"))
    return sorted(paths, key=lambda path: _split_numbers(path.stem, r"(\d+)"))


def validate_image(image: np.ndarray) -> np.ndarray:
    """Return `image` if it is a non-empty RGB uint8 array `(H, W, 3)`; otherwise raise `InputError`."""
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise InputError("the image is not an RGB uint8 array of shape (H, W, 3); read files with sdpose.read_image")
    return image


def _orient_decoded_array(array: np.ndarray, header: ImageHeader) -> np.ndarray:
    return array if header.is_tiff else orient_array(array, header.orientation)  # TIFF decoders orient it themselves


def _split_numbers(name: str, number_pattern: str) -> list[str | Decimal]:
    return [Decimal(part) if index % 2 else part for index, part in enumerate(re.split(number_pattern, name))]


def _make_size_error(path: str | Path) -> InputError:
    return InputError(f"{path} has over {MAX_PIXEL_COUNT // 10**6} megapixels; scale it down")
