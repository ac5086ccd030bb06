"""Silhouette contours as rays in the camera frame, which any lens model can project."""

import cv2
import numpy as np

from sdpose.geometry.crop_camera import CropCamera


def extract_contours(mask: np.ndarray, crop_camera: CropCamera) -> list[np.ndarray]:
    """Return the contours of `mask` `(S, S)`, seen by `crop_camera`, as rays `(N, 3)` in the camera frame."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    cam_from_crop = crop_camera.crop_from_cam.inverse()
    return [cam_from_crop.apply(crop_camera.camera.unproject(contour[:, 0].astype(float))) for contour in contours]
