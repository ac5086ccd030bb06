"""Detecting lengths that are not in millimeters, BOP's only unit."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sdpose.errors import InputError

MIN_MEDIAN_DISTANCE_MM = 15  # no camera focuses this close, and few scenes are as many meters deep
UNITS_MM = {"micrometers": 0.001, "centimeters": 10, "inches": 25.4, "meters": 1000}
MAX_UNIT_FACTOR_ERROR = 1.5


def check_distances(distances: ArrayLike, path: Path, field_name: str) -> None:
    """Raise `InputError` if the `distances` from the camera, read from `field_name` of `path`, are in meters.

    Zero and non-finite values, which encode failures, are ignored.
    """
    if (median := _compute_valid_median(distances)) < MIN_MEDIAN_DISTANCE_MM:
        raise InputError(
            f"{path} has {field_name} in meters (the median distance is {median:.3g}); convert it to millimeters"
        )


def check_length_ratios(ratios: ArrayLike, path: Path, field_name: str) -> None:
    """Raise `InputError` if `ratios`, of lengths in `field_name` of `path` to the same in mm, imply another unit."""
    median = _compute_valid_median(ratios)
    for unit, unit_mm in UNITS_MM.items():
        if 1 / MAX_UNIT_FACTOR_ERROR < median * unit_mm < MAX_UNIT_FACTOR_ERROR:
            raise InputError(f"{path} has {field_name} in {unit}; multiply it by {unit_mm:g} to get millimeters")


def _compute_valid_median(values: ArrayLike) -> float:
    """Return the median of the positive, finite `values`, or infinity if there are none."""
    array = np.asarray(values, float)
    array = array[np.isfinite(array) & (array > 0)]
    return float(np.median(array)) if array.size else np.inf
