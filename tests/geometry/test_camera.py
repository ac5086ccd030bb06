from dataclasses import replace

import numpy as np
import pytest

from sdpose import Camera, InputError

DISTORTION_MODELS = [
    {},
    {"distortion": (-0.25, 0.08, 0.002, -0.003, 0.01)},
    {"distortion": (0.05, -0.02, 0.01, 0.0), "fisheye": True},
    {"skew": 9.0},
    {"distortion": (0.05, -0.02, 0.01, 0.0), "fisheye": True, "skew": 9.0},
]


@pytest.mark.parametrize("distortion_model", DISTORTION_MODELS)
def test_project_inverts_unproject_for_every_distortion_model(anisotropic_camera, distortion_model, rng):
    camera, uv = replace(anisotropic_camera, **distortion_model), rng.uniform(0, [640, 480], (50, 2))
    assert np.allclose(camera.project(700 * camera.unproject(uv)), uv, atol=1e-3)


def test_resize_preserves_image_corners(anisotropic_camera):
    rays = anisotropic_camera.unproject(np.array([[-0.5, -0.5], [639.5, 479.5]]))
    assert np.allclose(anisotropic_camera.resize(160, 90).project(rays), [[-0.5, -0.5], [159.5, 89.5]])


def test_project_equals_camera_matrix_product_with_skew(anisotropic_camera):
    camera = replace(anisotropic_camera, skew=9.0).resize(320, 120)
    point = np.array([100.0, -200, 500])
    assert camera.K[0, 1] == 4.5
    assert np.allclose(camera.project(point), (camera.K @ point)[:2] / 500)


@pytest.mark.parametrize("convert", [list, np.array, lambda values: np.array([values]), lambda values: np.c_[values]])
def test_camera_converts_distortion_lists_and_arrays_to_tuple(convert):
    coefficients = [-0.2, 0.05, 0.0, 0.0, 0.01]
    camera = Camera(*np.float32([600, 600, 320, 240, 640, 480]), distortion=convert(coefficients))
    assert {camera} == {Camera(600, 600, 320, 240, 640, 480, tuple(coefficients))}
    assert camera.make_pixel_grid().shape == (480, 640, 2)


@pytest.mark.parametrize(
    "fields", [{"fx": "wide"}, {"fx": np.eye(3)}, {"cy": None}, {"width": 1.5}, {"distortion": [[1], [2, 3]]}]
)
def test_camera_raises_input_error_for_invalid_field(anisotropic_camera, fields):
    with pytest.raises(InputError):
        replace(anisotropic_camera, **fields)


def test_from_value_accepts_matrix_sequence_and_text():
    camera = Camera(600, 610, 320, 240)
    for value in (camera, camera.K, camera.K.tolist(), (600, 610, 320, 240), "600,610,320,240"):
        assert Camera.from_value(value) == camera


@pytest.mark.parametrize("value", [None, 600, {"fx": 600}, np.ones((3, 3)), [[1], [2, 3]]])
def test_from_value_raises_input_error_for_other_values(value):
    with pytest.raises(InputError, match="camera is invalid"):
        Camera.from_value(value)
