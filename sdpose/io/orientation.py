"""EXIF orientations, as linear maps of the image axes."""

import numpy as np

# By orientation: each row is an axis of the upright image (x, then y), in terms of the stored image's x and y.
AXIS_MAPS = {
    1: np.array([[1, 0], [0, 1]]),
    2: np.array([[-1, 0], [0, 1]]),
    3: np.array([[-1, 0], [0, -1]]),
    4: np.array([[1, 0], [0, -1]]),
    5: np.array([[0, 1], [1, 0]]),
    6: np.array([[0, -1], [1, 0]]),
    7: np.array([[0, -1], [-1, 0]]),
    8: np.array([[0, 1], [-1, 0]]),
}
ORIENTATIONS_BY_CLOCKWISE_DEG = {0: 1, 90: 6, 180: 3, 270: 8}


def swaps_axes(orientation: int) -> bool:
    """Return whether `orientation` exchanges width and height."""
    return not AXIS_MAPS[orientation][0, 0]


def orient_array(array: np.ndarray, orientation: int) -> np.ndarray:
    """Return the stored pixels `array` `(H, W, ...)` upright, as a contiguous array."""
    x_step, y_step = AXIS_MAPS[orientation].sum(axis=1)
    return np.ascontiguousarray((array.swapaxes(0, 1) if swaps_axes(orientation) else array)[::y_step, ::x_step])
