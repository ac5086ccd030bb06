import numpy as np
import pytest

from sdpose import Pose
from sdpose.geometry.pose_optimization import (
    PointToPlaneResiduals,
    PriorResiduals,
    ReprojectionResiduals,
    estimate_pose_std_px,
    solve_pose_update,
)
from sdpose.geometry.rotations import matrix_to_rotvec, rotvec_to_matrix

CENTER = np.array([0.0, 0, 600])
TRANSFORM = Pose(rotvec_to_matrix([0.01, -0.02, 0.1]), np.array([9.0, 3, 20]))


def make_reprojection_residuals(points, targets, weights, camera, std_px=1.0):
    return ReprojectionResiduals(points, targets, np.tile(np.eye(2) / std_px, (len(points), 1, 1)), weights, camera)


def make_plane_residuals(rng, transform, **options):
    """Points with unrelated normals, which constrain all six degrees of freedom."""
    points, normals = rng.normal(CENTER, 30, (500, 3)), rng.normal(size=(500, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return PointToPlaneResiduals(points, transform.apply(points), normals, np.ones(500), np.ones(500), **options)


def test_reprojection_residuals_recover_known_transform(anisotropic_camera, rng):
    points = rng.normal(CENTER, 30, (100, 3))
    targets, weights = anisotropic_camera.project(TRANSFORM.apply(points)), np.ones(100)
    targets[:10], weights[:10] = 0, 0
    update, _ = solve_pose_update([make_reprojection_residuals(points, targets, weights, anisotropic_camera)], CENTER)
    assert np.allclose(update.apply(points), TRANSFORM.apply(points), atol=0.05)


def test_point_to_plane_residuals_recover_known_transform_despite_outliers(rng):
    residuals = make_plane_residuals(rng, TRANSFORM)
    residuals.targets[:25] += 40 * residuals.normals[:25]
    update, _ = solve_pose_update([residuals], CENTER)
    assert np.allclose(update.apply(residuals.points), TRANSFORM.apply(residuals.points), atol=0.2)


def test_prior_and_shared_error_of_equal_variance_halve_the_update(rng):
    covariance = np.diag([25.0] * 3 + [0.01] * 3)
    residuals = make_plane_residuals(rng, Pose(t=np.array([0.0, 0, 4])), shared_covariance=covariance)
    update, information = solve_pose_update([PriorResiduals(np.linalg.inv(covariance)), residuals], CENTER)
    assert update.apply(CENTER) - CENTER == pytest.approx([0, 0, 2], abs=0.02)
    assert np.linalg.inv(information).diagonal() == pytest.approx(covariance.diagonal() / 2, rel=0.02)


def test_predicted_errors_match_empirical_errors_under_noise(anisotropic_camera, rng):
    points = rng.normal(CENTER, 30, (200, 3))
    pixels, stds_px = anisotropic_camera.project(points), []
    for weights in (np.ones(200), 1.0 * (points[:, 0] > 25)):
        increments, pixel_errors = [], []
        for _ in range(200):
            residuals = make_reprojection_residuals(points, rng.normal(pixels, 0.5), weights, anisotropic_camera, 0.5)
            update, information = solve_pose_update([residuals], CENTER)
            increments.append([*(update.apply(CENTER) - CENTER), *matrix_to_rotvec(update.R)])
            pixel_errors.append(anisotropic_camera.project(update.apply(points)) - pixels)
        stds_px.append(estimate_pose_std_px(residuals, points))
        assert stds_px[-1] == pytest.approx(np.sqrt(2 * np.mean(np.square(pixel_errors))), rel=0.15)
        assert np.linalg.inv(information).diagonal() ** 0.5 == pytest.approx(np.std(increments, 0), rel=0.25)
    assert stds_px[1] > 2 * stds_px[0]
