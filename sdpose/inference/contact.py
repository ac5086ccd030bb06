"""The contact between an object and a plane: the test for it, and its residuals for the pose optimizer."""

from dataclasses import dataclass, replace

import numpy as np

from sdpose.geometry.plane import Plane
from sdpose.geometry.pose_optimization import PointToPlaneResiduals, PriorResiduals, solve_pose_update
from sdpose.geometry.stable_poses import compute_stable_poses
from sdpose.inference.types import Estimate

CONTACT_HEIGHT_STD = 0.002  # as a fraction of the distance; covers the plane's calibration and the mesh's base
CONTACT_TILT_STD_RAD = 0.04
MAX_TILT_RAD = np.radians(15)  # however uncertain the rotation is
MAX_SQUARED_MAHALANOBIS = 11.3  # the 99% quantile of chi-squared with 3 degrees of freedom
# Factors on the pose's standard deviations, since its errors have heavier tails than a Gaussian. That of the contact
# test is smaller, so that it still detects a raised object.
TEST_STD_INFLATION = 1.5
FIT_STD_INFLATION = 3.0
_TRIANGLE_ANGLES = 2 * np.pi * np.arange(3) / 3


@dataclass(frozen=True, eq=False)
class Contact:
    """Three camera-frame `points` `(3, 3)` on the base of a stable pose. They lie in the plane if the object rests."""

    points: np.ndarray
    point_std_mm: float  # of each point's height at rest
    height_covariance: np.ndarray  # (3, 3) of the measured heights, which includes the pose's error
    squared_mahalanobis: float  # of the measured heights


def find_contact(estimate: Estimate, plane: Plane) -> Contact | None:
    """Return the contact of `estimate` with `plane`, or None if the object is held, stacked or leaning.

    It rests if one of its mesh's stable poses matches the plane in height and tilt, within the pose's uncertainty.
    """
    if estimate.obj.mesh is None:
        return None
    stable_poses, center = compute_stable_poses(estimate.obj.mesh), estimate.center
    up_axes = stable_poses.up_axes @ estimate.cam_from_obj.R.T
    is_level = up_axes @ plane.normal > np.cos(MAX_TILT_RAD)
    if not is_level.any():
        return None
    height_std_mm = float(np.hypot(CONTACT_HEIGHT_STD * np.linalg.norm(center), plane.std_mm))
    # With this radius and `point_std_mm`, three independent heights have the stated mean height and tilt errors.
    radius, point_std_mm = 2**0.5 * height_std_mm / CONTACT_TILT_STD_RAD, 3**0.5 * height_std_mm
    spokes = np.column_stack([np.cos(_TRIANGLE_ANGLES), np.sin(_TRIANGLE_ANGLES)]) @ plane.tangents
    up_axes = up_axes[is_level, None]
    spokes = spokes - (spokes * up_axes).sum(2, keepdims=True) * up_axes
    points = estimate.cam_from_obj.apply(stable_poses.base_points[is_level])[:, None] + radius * spokes

    jacobians = np.dstack([np.broadcast_to(plane.normal, points.shape), np.cross(points - center, plane.normal)])
    covariances = TEST_STD_INFLATION**2 * jacobians @ estimate.covariance @ jacobians.mT + point_std_mm**2 * np.eye(3)
    heights = plane.compute_heights(points)[..., None]
    squared_distances = (heights * np.linalg.solve(covariances, heights)).sum((1, 2))
    is_consistent = squared_distances < MAX_SQUARED_MAHALANOBIS
    if not is_consistent.any():
        return None
    best = (is_consistent * (stable_poses.probabilities[is_level] + 1e-9) * np.exp(-squared_distances / 2)).argmax()
    return Contact(points[best], point_std_mm, covariances[best], float(squared_distances[best]))


def apply_contact(estimate: Estimate, contact: Contact, plane: Plane) -> Estimate:
    """Return `estimate` with the pose and covariance that best fit both its own evidence and `contact` with `plane`."""
    normals, stds_mm = np.tile(plane.normal, (3, 1)), np.full(3, contact.point_std_mm)
    residuals = PointToPlaneResiduals(
        contact.points, plane.project_points(contact.points), normals, stds_mm, np.ones(3)
    )
    own_information = np.linalg.inv(estimate.covariance)
    prior = PriorResiduals(own_information / FIT_STD_INFLATION**2)
    update, information = solve_pose_update([prior, residuals], estimate.center)
    covariance = np.linalg.inv(information - prior.information + own_information)
    return replace(estimate, cam_from_obj=update @ estimate.cam_from_obj, covariance=covariance, resting=True)
