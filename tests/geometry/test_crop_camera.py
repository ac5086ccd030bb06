from dataclasses import replace

import numpy as np
import pytest

from sdpose.geometry.crop_camera import CropCamera

DISTORTION_MODELS = [
    {},
    {"distortion": (-0.25, 0.08, 0.002, -0.003, 0.01)},
    {"distortion": (0.05, -0.02, 0.01, 0.0), "fisheye": True, "skew": 9.0},
    {"skew": -9.0},
]


@pytest.mark.parametrize("distortion_model", DISTORTION_MODELS)
@pytest.mark.parametrize("half_size", [20, 150])
def test_warp_image_agrees_with_crop_camera_projection(anisotropic_camera, distortion_model, half_size):
    camera, blob_center = replace(anisotropic_camera, **distortion_model), np.array([470.3, 310.6])
    image = np.exp(-np.square(camera.make_pixel_grid() - blob_center).sum(2) / (half_size / 14) ** 2).astype(np.float32)
    crop_camera = CropCamera.from_box(
        np.array([460 - half_size, 305 - half_size, 460 + half_size, 305 + half_size]), camera, 96
    )
    crop = crop_camera.warp_image(image, camera)
    centroid = (crop_camera.camera.make_pixel_grid() * crop[..., None]).sum((0, 1)) / crop.sum()
    assert np.allclose(
        centroid, crop_camera.camera.project(crop_camera.crop_from_cam.apply(camera.unproject(blob_center))), atol=0.05
    )
