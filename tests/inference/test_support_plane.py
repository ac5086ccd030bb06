"""Contact, plane estimation and rotation proposals, on poses with simulated errors."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from sdpose import Estimate, InputError, Observation, Plane, Pose, RigidObject, Tracker
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.rotations import align_vectors, compute_geodesic_angle_deg, rotvec_to_matrix, sample_rotation
from sdpose.geometry.stable_poses import compute_stable_poses
from sdpose.geometry.symmetries import expand_symmetries
from sdpose.inference.support_plane import apply_support_plane, find_support_plane, propose_rotations
from sdpose.inference.uncertainty import PoseErrorModel

TABLE = Plane([0.1, -0.6, -0.8], 650)
ERROR_MODEL = PoseErrorModel(lateral=0.001, radial=0.01, rotation_rad=0.02)
POSITIONS_MM = [(0, 0), (200, 0), (-200, 50), (0, 180), (50, -170)]


@pytest.fixture
def observation(anisotropic_camera):
    return Observation(np.zeros((480, 640, 3), np.uint8), anisotropic_camera)


def make_resting_pose(obj, index=0, height_mm=0, tilt_deg=0):
    """Return the stable pose `index` at position `index`, tilted, and with its lowest point at `height_mm`."""
    up_axis = compute_stable_poses(obj.mesh).up_axes[index]
    R = rotvec_to_matrix(index * TABLE.normal) @ align_vectors(up_axis, TABLE.normal)
    R = rotvec_to_matrix(np.radians(tilt_deg) * TABLE.tangents[0]) @ R
    t = np.array([0, 0, 800]) + POSITIONS_MM[index] @ TABLE.tangents
    return Pose(R, t + (height_mm - TABLE.compute_heights(Pose(R, t).apply(obj.mesh.vertices)).min()) * TABLE.normal)


def make_estimate(obj, pose, distance_factor=1.0):
    center = distance_factor * pose.apply(obj.center)
    pose = Pose(pose.R, center - pose.R @ obj.center)
    return Estimate(obj, pose, 0.9, np.zeros(4), True, covariance=ERROR_MODEL.compute_covariance(center))


@pytest.mark.parametrize("index", range(4))
def test_plane_corrects_distance_and_reduces_uncertainty_in_any_stable_pose(widget, index):
    ground_truth = make_resting_pose(widget, index)
    estimate = make_estimate(widget, ground_truth, 1.02)
    (result,) = apply_support_plane([estimate], TABLE)
    assert result.resting and result.cam_from_obj.t == pytest.approx(ground_truth.t, abs=1.5)
    assert result.position_std_mm < estimate.position_std_mm / 2
    assert apply_support_plane([result], TABLE) == [result]


@pytest.mark.parametrize(
    "offset", [{"height_mm": 150}, {"height_mm": 40}, {"tilt_deg": 18}], ids=["held", "stacked", "leaning"]
)
def test_pose_is_unchanged_when_object_does_not_rest(widget, offset):
    estimate = make_estimate(widget, make_resting_pose(widget, **offset))
    (result,) = apply_support_plane([estimate], TABLE)
    assert not result.resting and result.cam_from_obj is estimate.cam_from_obj
    assert result.as_dict()["resting"] is False


def test_cylinder_rests_on_its_side_and_has_few_proposals():
    cylinder = trimesh.creation.cylinder(15, 120, sections=48)
    obj = RigidObject.from_mesh(1, "rod", Mesh(cylinder.vertices, cylinder.faces))
    obj = replace(obj, symmetries=expand_symmetries([np.diag([1.0, -1, -1, 1])], [(np.eye(3)[2], np.zeros(3))]))
    R = align_vectors(np.eye(3)[2], TABLE.tangents[0])
    ground_truth = Pose(R, TABLE.project_points(np.array([0, 0, 800.0])) + 15 * TABLE.normal)
    (result,) = apply_support_plane([make_estimate(obj, ground_truth, 0.98)], TABLE)
    assert result.cam_from_obj.t == pytest.approx(ground_truth.t, abs=1.5) and result.rotation_std_deg < 2
    assert len(propose_rotations(obj, TABLE)) == 1 + 4  # standing, and lying at four yaws


def test_auto_plane_fits_resting_objects_and_ignores_held_one(widget, observation):
    poses = [make_resting_pose(widget, index, height_mm=120 * (index == 4)) for index in range(5)]
    estimates = [make_estimate(widget, *pair) for pair in zip(poses, [1.015, 0.99, 0.99, 1, 1], strict=True)]
    results = apply_support_plane(estimates, find_support_plane("auto", observation, estimates))
    assert [result.resting for result in results] == [True] * 4 + [False]
    assert results[0].cam_from_obj.t == pytest.approx(poses[0].t, abs=4)


def test_auto_plane_is_none_for_two_objects_or_a_pile(widget, observation, rng):
    pair = [make_estimate(widget, make_resting_pose(widget, index)) for index in range(2)]
    pile = [make_estimate(widget, Pose(sample_rotation(rng), rng.normal([0, 0, 800], 60))) for _ in range(15)]
    assert find_support_plane("auto", observation, pair) is None
    assert find_support_plane("auto", observation, pile) is None


def test_auto_plane_from_depth_is_the_table_even_if_the_floor_is_larger(widget, observation, rng):
    estimate = make_estimate(widget, make_resting_pose(widget))
    rays = observation.camera.unproject(observation.camera.make_pixel_grid())
    depth = -TABLE.offset / (rays @ TABLE.normal)
    depth[np.linalg.norm(rays * depth[..., None] - estimate.center, axis=2) > 200] *= 2
    depth = rng.normal(depth, 1.5) * (rng.random(depth.shape) > 0.2)
    plane = find_support_plane("auto", replace(observation, depth=depth), [estimate])
    assert plane.offset == pytest.approx(TABLE.offset, abs=2) and plane.normal == pytest.approx(TABLE.normal, abs=0.005)
    assert find_support_plane("auto", replace(observation, depth=0 * depth), [estimate]) is None


def test_invalid_setting_raises_input_error(observation):
    with pytest.raises(InputError, match="support_plane is 'table'"):
        find_support_plane("table", observation, [])


@pytest.mark.parametrize("index", range(4))
def test_proposals_include_a_rotation_near_each_resting_pose(widget, index):
    assert compute_geodesic_angle_deg(propose_rotations(widget, TABLE), make_resting_pose(widget, index).R).min() < 25


def test_estimator_and_tracker_use_given_plane(estimator, demo_sample, widget):
    image, camera, ground_truth = demo_sample
    base_point = 1.015 * ground_truth.apply(widget.center) - ground_truth.R[:, 2] * widget.extent[2] / 2
    plane = Plane(ground_truth.R[:, 2], -ground_truth.R[:, 2] @ base_point)
    tracker = Tracker(replace(estimator, support_plane=plane))
    for estimate in (tracker(image, camera)[0] for _ in range(2)):
        assert estimate.resting
        assert estimate.center == pytest.approx(1.015 * ground_truth.apply(widget.center), abs=2.5)
