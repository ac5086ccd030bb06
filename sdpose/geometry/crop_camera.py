"""The virtual camera of a crop: it shares the real camera's optical center and is rotated to face the object."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from sdpose.geometry.boxes import unproject_box
from sdpose.geometry.camera import Camera
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import align_vectors, make_roll_rotation

BOX_CROP_SCALE = 1.25  # crop side divided by the longer side of the object's box
DIAMETER_CROP_SCALE = 1.1  # side of a centered crop divided by the object's diameter
MAX_SUPERSAMPLING_FACTOR = 8


@dataclass(frozen=True)
class CropCamera:
    """A pinhole `camera` and its rotation `crop_from_cam`.

    A crop is independent of the source camera's intrinsics and of the object's position in the image.
    """

    camera: Camera
    crop_from_cam: Pose

    @classmethod
    def from_points(cls, points_cam: np.ndarray, size: int, padding: float = BOX_CROP_SCALE) -> CropCamera:
        """Fit a crop of `size` pixels per side to the points or rays `points_cam` `(N, 3)`, enlarged by `padding`."""
        xy = points_cam[:, :2] / points_cam[:, 2:]
        crop_from_cam = Pose(align_vectors(np.append((xy.min(0) + xy.max(0)) / 2, 1), np.array([0.0, 0, 1])))
        xy = Camera(1, 1, 0, 0).project(crop_from_cam.apply(points_cam))
        focal = size / padding / max(np.ptp(xy, axis=0).max(), 1e-6)
        cx, cy = (size - 1) / 2 - focal * (xy.min(0) + xy.max(0)) / 2
        return cls(Camera(focal, focal, cx, cy, size, size), crop_from_cam)

    @classmethod
    def from_box(cls, box: np.ndarray, camera: Camera, size: int) -> CropCamera:
        """Fit a crop of `size` pixels per side to `box` (`x0, y0, x1, y1`) in the image of `camera`."""
        return cls.from_points(unproject_box(box, camera), size)

    @classmethod
    def from_center(cls, center_cam: np.ndarray, diameter: float, size: int) -> CropCamera:
        """Center a crop of `size` pixels per side on `center_cam` `(3,)`, scaled to the object's `diameter` in mm."""
        focal = size / DIAMETER_CROP_SCALE / diameter * float(np.linalg.norm(center_cam))
        return cls(Camera.from_focal_length(focal, size, size), Pose(align_vectors(center_cam, np.array([0.0, 0, 1]))))

    def apply_roll(self, angle: float) -> CropCamera:
        """Return this crop camera rotated by `angle` radians about its optical axis."""
        return CropCamera(self.camera, Pose(make_roll_rotation(angle)) @ self.crop_from_cam)

    def compute_supersampling_factor(self, camera: Camera) -> int:
        """Return the samples per side of a crop pixel that prevent aliasing of an image taken by `camera`."""
        return min(max(math.ceil(camera.fx / self.camera.fx - 0.25), 1), MAX_SUPERSAMPLING_FACTOR)

    def project_grid(self, camera: Camera, point_count: int) -> np.ndarray:
        """Return the pixels of `camera` `(N, N, 2)` at a grid of N = `point_count` that spans the crop's edges."""
        coordinates = np.linspace(-0.5, self.camera.width - 0.5, point_count)
        return camera.project(
            self.camera.unproject(np.dstack(np.meshgrid(coordinates, coordinates))) @ self.crop_from_cam.R
        )

    def warp_image(self, image: np.ndarray, camera: Camera) -> np.ndarray:
        """Resample `image` `(H, W, ...)`, taken by `camera`, into the crop. Pixels outside the image are 0."""
        size = self.camera.width
        supersampled_size = size * self.compute_supersampling_factor(camera)
        make_map = cv2.fisheye.initUndistortRectifyMap if camera.fisheye else cv2.initUndistortRectifyMap
        distortion = np.array(camera.distortion or (0.0,) * 4)
        crop_K = self.camera.resize(supersampled_size, supersampled_size).K
        u, v = make_map(
            camera.K, distortion, self.crop_from_cam.R, crop_K, (supersampled_size, supersampled_size), cv2.CV_32FC1
        )
        if camera.skew:  # OpenCV ignores it
            u += camera.skew / camera.fy * (v - camera.cy)
        return cv2.resize(cv2.remap(image, u, v, cv2.INTER_LINEAR), (size, size), interpolation=cv2.INTER_AREA)

    def warp_depth(self, depth: np.ndarray, camera: Camera) -> np.ndarray:
        """Resample `depth` `(H, W)` into the crop, as depth along the crop's optical axis. 0 marks missing values."""
        depth_sum, valid_fraction = self.warp_image(np.dstack([depth, depth > 0]), camera).transpose(2, 0, 1)
        depth_ratio = self.camera.unproject(self.camera.make_pixel_grid()) @ self.crop_from_cam.R[:, 2]
        return ((valid_fraction > 0.5) * depth_sum / valid_fraction.clip(0.5) / depth_ratio).astype(np.float32)
