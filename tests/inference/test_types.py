import json

import numpy as np
import pytest

from sdpose import Detection, Estimate, InputError, Observation, Pose
from sdpose.geometry.rotations import rotvec_to_matrix

IMAGE = np.zeros((240, 320, 3), np.uint8)


def test_observation_rescales_camera_to_image(anisotropic_camera):
    camera = Observation(IMAGE, anisotropic_camera, np.zeros((240, 320))).camera
    assert (camera.width, camera.height, camera.fx) == (320, 240, anisotropic_camera.fx / 2)


def test_observation_rejects_grayscale_image(anisotropic_camera):
    with pytest.raises(InputError, match="RGB"):
        Observation(IMAGE[..., 0], anisotropic_camera)


def test_observation_rejects_depth_of_other_shape(anisotropic_camera):
    with pytest.raises(InputError, match=r"depth has shape \(480, 640\)"):
        Observation(IMAGE, anisotropic_camera, np.zeros((480, 640)))


@pytest.mark.parametrize(
    ("depth", "message"),
    [
        (np.full((240, 320), 0.8), "median depth is 0.8 mm"),
        (np.full((240, 320), 8e5), "implausible"),
        (np.full((240, 320), 200, np.uint8), "dtype uint8"),
        ("depth.png", "dtype"),
        ([[1], [1, 2]], "unequal length"),
    ],
)
def test_observation_rejects_invalid_depth(anisotropic_camera, depth, message):
    with pytest.raises(InputError, match=message):
        Observation(IMAGE, anisotropic_camera, depth)


def test_observation_stores_missing_readings_as_zero_without_modifying_input(anisotropic_camera):
    depth = np.full((240, 320), 800, np.float32)
    depth[0, :4] = np.nan, np.inf, -1, 65535
    assert Observation(IMAGE, anisotropic_camera, depth).depth[0, :5].tolist() == [0, 0, 0, 0, 800]
    assert np.isnan(depth[0, 0])


def test_observation_accepts_camera_matrix_and_rejects_other_values():
    assert Observation(IMAGE, [[300, 0, 160], [0, 310, 120], [0, 0, 1]]).camera.fy == 310
    with pytest.raises(InputError, match="amera"):
        Observation(IMAGE, None)


@pytest.mark.parametrize(
    "invalid_field", [{"box": [0, 0, 5]}, {"box": [9, 0, 5, 5]}, {"box": None}, {"obj": "widget"}, {"score": np.nan}]
)
def test_detection_names_invalid_field(widget, invalid_field):
    with pytest.raises(InputError, match=next(iter(invalid_field))):
        Detection(**{"obj": widget, "box": (0, 0, 5, 5)} | invalid_field)


@pytest.mark.parametrize("angle", [0, 1, np.pi])
def test_as_dict_gives_world_pose_in_meters_with_xyzw_quaternion(widget, sample_pose, angle):
    world_from_cam = sample_pose()
    world_from_obj = Pose(rotvec_to_matrix([0, 0.6 * angle, 0.8 * angle]), np.array([100.0, -200, 300]))
    estimate = Estimate(widget, world_from_cam.inverse() @ world_from_obj, 1.0, np.zeros(4), False)
    world = json.loads(json.dumps(estimate.as_dict(world_from_cam), allow_nan=False))["world"]
    expected_quaternion = [0, 0.6 * np.sin(angle / 2), 0.8 * np.sin(angle / 2), np.cos(angle / 2)]
    assert world["position_m"] == pytest.approx([0.1, -0.2, 0.3])
    assert abs(np.dot(world["quaternion_xyzw"], expected_quaternion)) == pytest.approx(1)
