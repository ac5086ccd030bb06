import json
from dataclasses import replace

import numpy as np
import pytest

from sdpose import InputError, Pose, PoseEstimator, Retriever
from sdpose.data.meshes import write_mesh
from sdpose.evaluation.benchmark import Benchmark
from sdpose.evaluation.pose_errors import PoseErrorCalculator
from sdpose.geometry.boxes import project_bounding_box
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.rotations import (
    compute_geodesic_angle_deg,
    compute_roll,
    make_roll_rotation,
    rotvec_to_matrix,
    sample_rotation,
)
from sdpose.geometry.symmetries import expand_symmetries, make_rotation_about_point
from sdpose.inference.retrieval import Match, average_rotations, remove_roll
from sdpose.render.rasterizer import render_depth
from sdpose.render.reference import render_clean, render_template
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.synthesis.shapes import generate_shape

UPRIGHT_POSES = PoseDistribution("z", (15, 70), toppled=0)


@pytest.fixture
def retriever():
    """The pretrained retriever without its translator, for clean renders."""
    return replace(Retriever.load(), translator=None)


@pytest.mark.parametrize(("up", "subdivisions", "expected_count"), [("z", 3, 301), ("y", 4, 1241), (None, 3, 642)])
def test_template_rotations_cover_viewpoints_without_roll(up, subdivisions, expected_count):
    distribution = PoseDistribution(up)
    rotations = distribution.make_template_rotations(subdivisions)
    up_axis = distribution.get_world_from_obj()[2]
    assert len(rotations) == expected_count and (rotations[:, 2] @ up_axis).min() == pytest.approx(-1)
    assert max(abs(compute_roll(R, up_axis)) for R in rotations if abs(R[2] @ up_axis) < 0.999) < 1e-9


def test_remove_roll_inverts_roll_rotation(widget, rng):
    R, roll = sample_rotation(rng), make_roll_rotation(1.1)
    assert np.abs(remove_roll(render_template(widget, roll @ R), 1.1) - render_template(widget, R)).mean() < 0.01
    assert compute_roll(roll @ UPRIGHT_POSES.sample_view(rng)[0], np.eye(3)[2]) == pytest.approx(1.1)


def test_warped_depth_matches_depth_rendered_in_crop_camera(widget, anisotropic_camera, sample_pose):
    pose = sample_pose()
    crop_camera = CropCamera.from_center(pose.apply(widget.center), widget.diameter, 64).apply_roll(0.5)
    warped = crop_camera.warp_depth(render_depth(widget.mesh, pose, anisotropic_camera), anisotropic_camera)
    expected = render_depth(widget.mesh, crop_camera.crop_from_cam @ pose, crop_camera.camera)
    assert ((warped > 0) != (expected > 0)).mean() < 0.02
    assert np.median(np.abs(warped - expected)[expected > 0]) < 0.3


def test_average_rotation_applies_symmetry_and_ignores_outliers(widget):
    symmetry = np.diag([-1.0, -1, 1])
    obj = replace(widget, symmetries=expand_symmetries([make_rotation_about_point(symmetry, widget.center)]))
    positive, negative, outlier = (rotvec_to_matrix([angle, 0, 0]) for angle in (0.1, -0.1, 2))
    matches = [Match(obj, R, 0.1, np.zeros((16, 2))) for R in (positive, negative @ symmetry, outlier)]
    assert np.allclose(average_rotations(matches), np.eye(3))


def test_retriever_returns_object_and_pose_at_any_roll(retriever, widget, anisotropic_camera, rng):
    rotation_errors_deg, relative_translation_errors = [], []
    for _ in range(7):
        R = make_roll_rotation(rng.uniform(-3, 3)) @ UPRIGHT_POSES.sample_view(rng)[0]
        ground_truth = Pose(R, rng.uniform([-250, -150, 700], [250, 150, 900]))
        image = (255 * render_clean(widget.mesh, ground_truth, anisotropic_camera, 1, 1)[..., :3]).astype(np.uint8)
        box = project_bounding_box(ground_truth.apply(widget.mesh.vertices), anisotropic_camera)
        pose, result = retriever(image, anisotropic_camera, box, k=3)
        distances = [match.distance for match in result.matches]
        assert result.obj.name == "widget" and len(distances) == 3 and distances == sorted(distances)
        rotation_errors_deg.append(compute_geodesic_angle_deg(pose.R, R))
        relative_translation_errors.append(np.linalg.norm(pose.t - ground_truth.t) / ground_truth.t[2])
    assert np.median(rotation_errors_deg) < 6 and np.median(relative_translation_errors) < 0.04


def test_added_mesh_is_retrieved_without_training(retriever, tmp_path, rng):
    write_mesh(tmp_path / "new.ply", generate_shape(np.random.default_rng(5)))
    obj = retriever.add(tmp_path / "new.ply")
    rotations = np.array([UPRIGHT_POSES.sample_view(rng)[0] for _ in range(9)])
    results = [retriever.match(render_template(obj, R)[..., :3]) for R in rotations]
    assert sum(result.obj is obj for result in results) >= 8
    assert np.median(compute_geodesic_angle_deg(np.array([result.R for result in results]), rotations)) < 10


def test_invalid_arguments_raise_input_error(retriever, demo_sample):
    with pytest.raises(InputError, match="64×64×3 floats"):
        retriever.match(np.zeros((64, 64, 3), np.uint8))
    with pytest.raises(InputError, match="k is 0"):
        retriever.match(np.zeros((64, 64, 3)), k=0)
    with pytest.raises(InputError, match="empty"):
        retriever(*demo_sample[:2], [50, 50, 50, 90])
    with pytest.raises(InputError, match="method retrieval"):
        PoseEstimator.load(retriever.model.path, method="sdpose")


def test_infer_command_is_accurate_with_retrieval_method(run_cli, demo_directory, demo_sample, widget, tmp_path):
    _, camera, ground_truth = demo_sample
    status, output, _ = run_cli("infer", demo_directory / "widget.jpg", "--method", "retrieval", "--json", "--explain")
    (record,) = json.loads(output)["poses"]
    pose = Pose(np.array(record["R"]), np.array(record["t_mm"]))
    assert status == 0 and record["refined"] and record["name"] == "widget"
    assert any((tmp_path / "out").glob("*explain_0_*"))
    assert PoseErrorCalculator(widget).compute_errors(pose, ground_truth, camera).add < 0.05


def test_angular_accuracy_reaches_minimum_on_real_crops(linemod_root):
    benchmark = Benchmark.read(linemod_root / "bop" / "lm")
    scores = replace(benchmark, frames=benchmark.frames[::4]).score_crops(PoseEstimator.load(method="retrieval"))
    accuracy = scores["angular_accuracy"]
    assert accuracy["5"] >= 60 and accuracy["10"] >= 85 and accuracy["20"] >= 97
    assert "ape, cat" in scores["protocol"]["trained on the split"]
