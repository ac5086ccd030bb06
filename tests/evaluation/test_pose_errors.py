from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from sdpose import Camera, Pose
from sdpose.evaluation.pose_errors import (
    PoseErrorCalculator,
    compute_add,
    compute_add_s,
    compute_mspd,
    compute_mssd,
    compute_projection_error,
    compute_vsd,
)
from sdpose.render.rasterizer import render_depth


def test_errors_match_known_depth_offset(widget, anisotropic_camera, sample_pose):
    calculator = PoseErrorCalculator(widget)
    for _ in range(5):
        ground_truth = sample_pose()
        estimate = replace(ground_truth, t=ground_truth.t + [0, 0, 12])
        errors = calculator.compute_errors(estimate, ground_truth, anisotropic_camera)
        expected = 12 / widget.diameter, 12 / widget.diameter, 1.2, 12
        assert (errors.add, errors.mssd, errors.cm_degree, errors.depth_mm) == pytest.approx(expected)


def test_point_errors_minimize_over_symmetries_independently():
    camera = Camera(500.0, 2000.0, 0.0, 0.0, 1280, 960)
    estimated_points = np.array([[0.0, 0, 1000], [50, 0, 1000]]).T
    # The two vertices are 0 and 10 mm from the first equivalent pose, and 8 and 8 mm from the second, along x.
    ground_truth_points = np.stack([estimated_points, estimated_points])
    ground_truth_points[:, 0] += [[0, 10], [8, 8]]
    points = estimated_points, ground_truth_points
    assert (compute_add(*points), compute_mssd(*points)) == pytest.approx((5, 8))
    assert (compute_projection_error(*points, camera), compute_mspd(*points, camera)) == pytest.approx((2.5, 2))


def test_add_s_measures_from_ground_truth_to_nearest_estimated_vertex():
    vertices = np.array([[0.0, 0, 0], [10, 0, 0], [40, 0, 0]])
    # The estimated vertices are at x = 30, 40, 70. The opposite direction would give (10 + 0 + 30) / 3.
    assert compute_add_s(Pose(t=np.array([30.0, 0, 0])), Pose(), KDTree(vertices)) == pytest.approx((30 + 20 + 0) / 3)


def test_vsd_thresholds_depth_offset_by_tolerance(widget, anisotropic_camera):
    ground_truth = Pose(t=np.array([0, 0, 600.0]))
    depth_mm = render_depth(widget.mesh, ground_truth, anisotropic_camera)
    assert not compute_vsd(widget, ground_truth, ground_truth, anisotropic_camera, depth_mm).any()
    errors = compute_vsd(widget, Pose(t=np.array([0, 0, 617.0])), ground_truth, anisotropic_camera, depth_mm)
    assert errors[1] > 0.95 and errors[2] < 0.2  # 17 mm is between 10% and 15% of the diameter


def test_vsd_delta_sets_which_surfaces_are_visible(widget, anisotropic_camera):
    estimate, ground_truth = Pose(t=np.array([0, 0, 601.0])), Pose(t=np.array([0, 0, 600.0]))
    depth_mm = (render_depth(widget.mesh, ground_truth, anisotropic_camera) - 10).clip(0)
    arguments = widget, estimate, ground_truth, anisotropic_camera, depth_mm
    assert compute_vsd(*arguments, delta_mm=15)[-1] < 0.1 and compute_vsd(*arguments, delta_mm=5)[-1] == 1


def test_vsd_ignores_occluded_pixels(widget, anisotropic_camera):
    estimate, ground_truth = Pose(t=np.array([5, 0, 600.0])), Pose(t=np.array([0, 0, 600.0]))
    depth_mm = render_depth(widget.mesh, ground_truth, anisotropic_camera)
    occluded_depth_mm = depth_mm.copy()
    occluded_depth_mm[:, 330:] = occluded_depth_mm[:, :270] = 100
    unoccluded_error = compute_vsd(widget, estimate, ground_truth, anisotropic_camera, depth_mm)[-1]
    occluded_error = compute_vsd(widget, estimate, ground_truth, anisotropic_camera, occluded_depth_mm)[-1]
    assert occluded_error < unoccluded_error / 2
