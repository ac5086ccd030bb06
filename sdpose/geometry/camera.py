"""Camera intrinsics and lens distortion."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from sdpose.errors import InputError
from sdpose.io.calibration import read_intrinsics
from sdpose.io.intrinsics import parse_values
from sdpose.io.lens_models import STANDARD_COEFFICIENT_COUNTS


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels. Integer `uv` coordinates are pixel centers. A size of 0 means unknown.

    `distortion` holds OpenCV's coefficients: k1, k2, p1, p2, k3, ... or, if `fisheye`, k1 to k4. It may be given as
    any list or array. `skew` is `K[0, 1]`.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    width: int = 0
    height: int = 0
    distortion: tuple[float, ...] = ()
    fisheye: bool = False
    skew: float = 0.0

    def __post_init__(self) -> None:
        try:
            values = {name: float(getattr(self, name)) for name in ("fx", "fy", "cx", "cy", "skew", "width", "height")}
            distortion = () if self.distortion is None else tuple(np.asarray(self.distortion, float).ravel().tolist())
        except (TypeError, ValueError):
            raise InputError("a Camera field is not numeric; give numbers, and a list of them as distortion") from None
        if not all(map(math.isfinite, (*values.values(), *distortion))) or min(values["fx"], values["fy"]) <= 0:
            raise InputError("the focal lengths must be positive and all values finite; calibrate the camera again")
        size = {name: int(values[name]) for name in ("width", "height")}
        if any(side < 0 or side != values[name] for name, side in size.items()):
            raise InputError(f"the camera's size is {self.width}×{self.height}; give width and height in whole pixels")
        if len(distortion) not in ((4,) if self.fisheye else STANDARD_COEFFICIENT_COUNTS):
            raise InputError(f"{len(distortion)} distortion coefficients match no lens model; use OpenCV's")
        vars(self).update(values | size, distortion=distortion, fisheye=bool(self.fisheye))

    @classmethod
    def load(cls, source: str | Path, frame: str | None = None, image_size: tuple[int, int] | None = None) -> Camera:
        """Read `source`: a camera file with optional selectors (see docs/cameras.md), or the text `fx,fy,cx,cy`.

        `frame` is an image's file stem. It selects the entry of a file that has one camera per frame. `image_size`
        (width, height) selects the sensor mode of a file that describes several.
        """
        try:
            return cls(*read_intrinsics(source, frame, image_size))
        except InputError as error:
            raise error if str(error).startswith(str(source)) else InputError(f"{source}: {error}") from None

    @classmethod
    def from_value(cls, value: Camera | str | Path | ArrayLike) -> Camera:
        """Convert a `Camera`, a source for `load`, a camera matrix `(3, 3)` or `fx, fy, cx, cy`; else `InputError`."""
        if isinstance(value, Camera):
            return value
        if isinstance(value, str | Path):
            return cls.load(value)
        try:
            return cls(*parse_values(np.asarray(value, float).ravel().tolist()))
        except (InputError, TypeError, ValueError) as error:
            cause = str(error).partition(";")[0] if np.iterable(value) else f"it is {value!r}"
            raise InputError(f"camera is invalid ({cause}); give a Camera, a 3×3 matrix or fx, fy, cx, cy") from None

    @classmethod
    def from_focal_length(cls, focal: float, width: int, height: int) -> Camera:
        """Make a pinhole camera with square pixels and a centered principal point; `focal` is in pixels."""
        return cls(focal, focal, (width - 1) / 2, (height - 1) / 2, width, height)

    @property
    def K(self) -> np.ndarray:
        """The camera matrix `(3, 3)`."""
        return np.array([[self.fx, self.skew, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def project(self, points_cam: np.ndarray) -> np.ndarray:
        """Project camera-frame points `(..., 3)` to pixel coordinates `(..., 2)`, with lens distortion."""
        if self.distortion:  # OpenCV ignores a camera matrix's skew, so it receives the identity
            project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
            points, zero = np.ascontiguousarray(points_cam, float).reshape(-1, 1, 3), np.zeros((3, 1))
            xy = project(points, zero, zero, np.eye(3), np.array(self.distortion))[0].reshape(*points_cam.shape[:-1], 2)
        else:
            xy = points_cam[..., :2] / points_cam[..., 2:]
        uv = xy * (self.fx, self.fy) + (self.cx, self.cy)
        if self.skew:
            uv[..., 0] += self.skew * xy[..., 1]
        return uv

    def unproject(self, uv: np.ndarray) -> np.ndarray:
        """Convert pixel coordinates `(..., 2)` to undistorted camera-frame rays `(..., 3)` with z = 1."""
        xy = np.subtract(uv, (self.cx, self.cy)) / (self.fx, self.fy)
        if self.skew:
            xy[..., 0] -= self.skew / self.fx * xy[..., 1]
        if self.distortion and xy.size:
            undistort = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
            points = np.ascontiguousarray(xy).reshape(-1, 1, 2)
            criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-10)
            xy = undistort(points, np.eye(3), np.array(self.distortion), criteria=criteria).reshape(xy.shape)
        return np.concatenate([xy, np.ones_like(xy[..., :1])], -1)

    def make_pixel_grid(self) -> np.ndarray:
        """Return the `uv` coordinates of every pixel, as `(H, W, 2)`."""
        return np.indices((self.height, self.width), float)[::-1].transpose(1, 2, 0)

    def resize(self, width: int, height: int) -> Camera:
        """Return the camera of the image resized to `width` × `height` pixels."""
        scale_x, scale_y = width / self.width, height / self.height
        cx, cy = scale_x * (self.cx + 0.5) - 0.5, scale_y * (self.cy + 0.5) - 0.5
        fx, fy, skew = scale_x * self.fx, scale_y * self.fy, scale_x * self.skew
        return replace(self, fx=fx, fy=fy, cx=cx, cy=cy, width=width, height=height, skew=skew)

    def crop(self, x0: int, y0: int, width: int, height: int) -> Camera:
        """Return the camera of the `width` × `height` window whose top-left pixel is `(x0, y0)`."""
        return replace(self, cx=self.cx - x0, cy=self.cy - y0, width=width, height=height)
