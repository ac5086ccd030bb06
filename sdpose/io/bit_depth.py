"""Samples of more than 8 bits: reducing them to 8, and telling a depth map from a grayscale image."""

import numpy as np

SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
MAX_UNIT_RANGE_VALUE = 16  # floats below it are in [0, 1], apart from highlights
MIN_NEAREST_DEPTH_RATIO = 0.1  # a depth map's 0.1th percentile divided by its median
TEXTURE_CONTRAST = 0.02  # the second difference of a textured pixel, divided by its value
MAX_TEXTURED_FRACTION = 0.08  # of a depth map's pixels
MAX_TEXTURED_FRACTION_WITH_HOLES = 0.25  # a sensor that leaves holes is also noisy
MIN_HOLE_FRACTION = 0.005


def convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Scale integer or float `samples` to uint8, from the smallest usual range that contains them."""
    samples = np.nan_to_num(samples, posinf=0).clip(0)
    white_level = _find_white_level(samples)
    if white_level < MAX_UNIT_RANGE_VALUE:
        return np.rint(samples.clip(0, white_level) * (255 / white_level)).astype(np.uint8)
    return (samples / np.float32((white_level + 1) / 256)).clip(0, 255).astype(np.uint8)


def is_depth_map(samples: np.ndarray) -> bool:
    """Return whether `samples` `(H, W)` are distances: piecewise smooth, and either missing or far from 0."""
    values = np.nan_to_num(samples, posinf=0).astype(np.float32)
    is_valid = values > 0
    is_interior = is_valid[:, :-2] & is_valid[:, 1:-1] & is_valid[:, 2:]
    if not is_interior.any():
        return False
    levels = np.unique(values)
    if 16 < len(levels) <= 256 and np.diff(levels).min() > _find_white_level(values) / 300:
        return False  # converted from 8 bits
    nearest, median = np.percentile(values[is_valid], [0.1, 50])
    is_textured = np.abs(np.diff(values, 2)) > TEXTURE_CONTRAST * values[:, 1:-1]
    has_holes = 1 - is_valid.mean() > MIN_HOLE_FRACTION
    max_textured_fraction = MAX_TEXTURED_FRACTION_WITH_HOLES if has_holes else MAX_TEXTURED_FRACTION
    return bool(nearest > MIN_NEAREST_DEPTH_RATIO * median and is_textured[is_interior].mean() < max_textured_fraction)


def _find_white_level(samples: np.ndarray) -> float:
    if samples.dtype.kind == "f" and (bright_value := float(np.percentile(samples, 99))) < MAX_UNIT_RANGE_VALUE:
        return max(bright_value, 1.0)
    maximum = float(samples.max())
    return next((2**bit_depth - 1 for bit_depth in SENSOR_BIT_DEPTHS if maximum < 2**bit_depth), maximum)
