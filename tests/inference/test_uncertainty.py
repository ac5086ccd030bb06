from dataclasses import replace

import numpy as np
import pytest

from sdpose import Estimate
from sdpose.geometry.rotations import align_vectors
from sdpose.geometry.symmetries import expand_symmetries
from sdpose.inference.uncertainty import PoseErrorModel, compute_flow_covariance

CENTER = np.array([300.0, 0, 400])


def test_error_model_scales_with_distance_along_and_across_ray():
    covariance = PoseErrorModel(0.002, 0.01, 0.1).compute_covariance(CENTER)
    assert covariance[:3, :3] @ CENTER == pytest.approx(5**2 * CENTER)
    assert covariance.diagonal()[[1, 3]] == pytest.approx([1, 0.01])


def test_flow_covariance_is_rotated_from_crop_to_camera_frame():
    information = np.diag([1e6, 1e6, 1 / 100, 1e9, 1e9, 1e9])
    covariance = compute_flow_covariance(information, align_vectors(np.eye(3)[2], CENTER))
    assert np.allclose(covariance[:3, :3], np.outer([6, 0, 8], [6, 0, 8]), atol=0.02)


@pytest.mark.parametrize("free_axis_count", [0, 1, 3])
def test_continuous_symmetries_are_free_and_excluded_from_rotation_std(widget, sample_pose, free_axis_count):
    axes = [(axis, np.zeros(3)) for axis in np.eye(3)[:free_axis_count]]
    obj, pose = replace(widget, symmetries=expand_symmetries([np.diag([-1.0, -1, 1, 1])], axes)), sample_pose()
    estimate = Estimate(obj, pose, 1.0, np.zeros(4), True, covariance=np.diag([1, 4, 4, 0.01, 0.01, 0.01]))
    assert len(estimate.as_dict()["free_rotation_axes"]) == free_axis_count
    assert estimate.position_std_mm == pytest.approx(3)
    assert estimate.rotation_std_deg == pytest.approx(np.degrees(0.1 * (3 - free_axis_count) ** 0.5), abs=1e-4)
    x_axis_variance = pose.R[:, 0] @ estimate.covariance[3:, 3:] @ pose.R[:, 0]
    assert x_axis_variance == pytest.approx(np.pi**2 / 3 if free_axis_count else 0.01)


def test_unrefined_estimate_is_less_certain_than_refined_one(estimator, demo_sample):
    refined = estimator(*demo_sample[:2])[0]
    unrefined = Estimate(refined.obj, refined.cam_from_obj, 1.0, refined.box, False)
    assert np.linalg.norm(refined.center - demo_sample[2].apply(refined.obj.center)) < 2 * refined.position_std_mm
    assert 2 * refined.position_std_mm < unrefined.position_std_mm
