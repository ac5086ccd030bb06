from dataclasses import replace

import numpy as np
import pytest
import trimesh

from sdpose import Camera, Detection, InferenceConfig, InputError, Pose, PoseEstimator, RigidObject
from sdpose.data.network_spec import GBUFFER_COVERAGE, GBUFFER_NORMAL
from sdpose.evaluation.pose_errors import PoseErrorCalculator
from sdpose.geometry.boxes import project_bounding_box
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.rotations import compute_geodesic_angle_deg, make_rotation_grid, rotvec_to_matrix
from sdpose.geometry.symmetries import expand_symmetries
from sdpose.inference.refinement import RefinementState
from sdpose.inference.search import select_best_states, select_initial_poses
from sdpose.render.rasterizer import render_gbuffer

CAMERA = Camera(600.0, 700.0, 310.0, 250.0, 640, 480)
BOX_ERROR = 0.04 * np.array([1, -1, 1, 1])


def make_part(*shapes, symmetries=None):
    mesh = trimesh.util.concatenate(shapes)
    obj = RigidObject.from_mesh(1, "part", Mesh(np.array(mesh.vertices), np.array(mesh.faces)))
    return obj if symmetries is None else replace(obj, symmetries=symmetries)


def make_box(extents, center=(0, 0, 0)):
    return trimesh.creation.box(extents).apply_translation(center)


PARTS = {
    "flat": make_part(make_box([100, 30, 3]), make_box([30, 50, 3], [35, 40, 0])),
    "round": make_part(
        trimesh.creation.cylinder(8, 80),
        trimesh.creation.cylinder(20, 10).apply_translation([0, 0, 45]),
        symmetries=expand_symmetries([], [(np.array([0.0, 0, 1]), np.zeros(3))]),
    ),
}


def render_part(obj, cam_from_obj, camera):
    gbuffer = render_gbuffer(obj.mesh, cam_from_obj, camera)
    shading = 0.3 + 0.6 * (gbuffer[..., GBUFFER_NORMAL] @ [0.4, -0.6, -0.7]).clip(0)[..., None]
    coverage = gbuffer[..., GBUFFER_COVERAGE]
    return (255 * (coverage * shading + (1 - coverage) * [0.1, 0.15, 0.1])).astype(np.uint8)


def make_detection(obj, cam_from_obj, camera):
    box = project_bounding_box(cam_from_obj.apply(obj.mesh.vertices), camera)
    return Detection(obj, box + BOX_ERROR * np.tile(box[2:] - box[:2], 2))


@pytest.fixture(scope="module")
def searcher(demo_directory):
    return PoseEstimator.from_meshes(demo_directory / "widget.ply")


@pytest.mark.parametrize("x0", [0, 300], ids=["whole", "truncated"])
def test_search_finds_pose_from_inexact_box(searcher, demo_sample, x0):
    image, camera, ground_truth = demo_sample
    (obj,), camera = searcher.objects, camera.crop(x0, 0, 640 - x0, 480)
    (estimate,) = searcher.estimate(image[:, x0:], camera, [make_detection(obj, ground_truth, camera)])
    assert PoseErrorCalculator(obj).compute_errors(estimate.cam_from_obj, ground_truth, camera).add < 0.05


@pytest.mark.parametrize("name", PARTS)
def test_search_finds_pose_of_unseen_colorless_part(name):
    estimator = PoseEstimator.from_objects([PARTS[name]])
    (obj,), ground_truth = estimator.objects, Pose(rotvec_to_matrix([0.9, 0.4, 2.0]), np.array([90.0, -50, 450]))
    image = render_part(obj, ground_truth, CAMERA)
    (estimate,) = estimator.estimate(image, CAMERA, [make_detection(obj, ground_truth, CAMERA)])
    assert PoseErrorCalculator(obj).compute_errors(estimate.cam_from_obj, ground_truth, CAMERA).add < 0.1


@pytest.mark.parametrize("box", [[10, 10, 150, 150], [470, 300, 620, 460], [900, 900, 1000, 1000], [0, 0, 1e7, 1e7]])
def test_search_gives_no_pose_for_box_without_part(searcher, demo_sample, box):
    assert searcher.estimate(*demo_sample[:2], [Detection(searcher.objects[0], box)]) == []


def select_rotations(obj, box, up=None):
    config = InferenceConfig(max_search_start_count=500)
    poses = select_initial_poses(Detection(obj, box), CAMERA, make_rotation_grid(2048), up, config)
    return np.array([pose.R for pose in poses])


def test_symmetry_reduces_initial_pose_count():
    symmetric, box = PARTS["round"], [270, 210, 350, 290]
    asymmetric = replace(symmetric, symmetries=np.eye(4)[None])
    assert 0 < 3 * len(select_rotations(symmetric, box)) < len(select_rotations(asymmetric, box))


def test_up_axis_reduces_initial_pose_count_and_favors_upright_poses(widget):
    free, upright = (select_rotations(widget, [270, 210, 350, 290], up) for up in (None, "z"))
    assert len(upright) < 0.7 * len(free) and (upright[:, 1, 2] < 0).mean() > 0.65


def test_initial_poses_favor_aspect_ratio_of_box():
    rod = make_part(make_box([8, 6, 100]))
    axes = select_rotations(rod, [200, 240, 420, 260])[..., 2]
    assert np.abs(axes[:, 0]).mean() > 1.5 * np.abs(axes[:, 1]).mean()


def test_best_states_have_distinct_rotations(widget):
    angles_and_qualities = [(0.0, 0.9), (0.1, 0.8), (1.0, 0.5), (2.0, 0.4)]
    states = [RefinementState(widget, Pose(rotvec_to_matrix([a, 0, 0])), quality=q) for a, q in angles_and_qualities]
    best = select_best_states(states[::-1], 2)
    assert [round(compute_geodesic_angle_deg(state.cam_from_obj.R, np.eye(3))) for state in best] == [0, 57]


def test_invalid_arguments_raise_input_error(searcher, widget, demo_sample):
    with pytest.raises(InputError, match="up is 'w'"):
        PoseEstimator.from_objects([widget], up="w")
    with pytest.raises(InputError, match="mesh"):
        PoseEstimator.from_objects([replace(widget, mesh=None)])
    with pytest.raises(InputError, match="no mesh"):
        searcher.estimate(*demo_sample[:2], [Detection(replace(widget, mesh=None), [0, 0, 9, 9])])
    with pytest.raises(InputError, match="give boxes"):
        searcher(*demo_sample[:2])
