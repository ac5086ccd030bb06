from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh

from sdpose import Pose
from sdpose.data.bop import Frame, Instance
from sdpose.data.bop_results import Result
from sdpose.evaluation.scoring import auroc, compute_error_matrices, count_matches, summarize_scores
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.rotations import rotvec_to_matrix
from sdpose.geometry.symmetries import expand_symmetries

METRICS = ("add", "proj2d", "5cm5deg", "ar_mssd", "ar_mspd")


@pytest.fixture
def frames(widget, anisotropic_camera, sample_pose):
    return [
        Frame(0, im_id, Path(), anisotropic_camera, [Instance(widget.obj_id, sample_pose())]) for im_id in range(10)
    ]


def make_result(frame, cam_from_obj, score=1.0):
    return Result(frame.scene_id, frame.im_id, frame.instances[0].obj_id, score, cam_from_obj)


def test_missing_and_invalid_poses_count_as_misses(widget, frames):
    results = [make_result(frame, frame.instances[0].cam_from_obj) for frame in frames[:5]]
    results += [make_result(frames[5], Pose(np.zeros((3, 3)))), make_result(frames[6], Pose(t=np.full(3, np.nan)))]
    scores = summarize_scores(compute_error_matrices(frames, [widget], results))
    assert [scores[metric] for metric in METRICS] == [50] * 5
    assert scores["failures"] == {"missed": 5, "rotation": 0, "depth": 0, "other": 0}


def test_rotation_about_continuous_symmetry_axis_is_correct(widget, frames, rng):
    cone_mesh = trimesh.creation.cone(30, 80, sections=64)
    cone = RigidObject.from_mesh(widget.obj_id, "cone", Mesh(np.array(cone_mesh.vertices), np.array(cone_mesh.faces)))
    cone = replace(cone, symmetries=expand_symmetries([], [(np.eye(3)[2], np.zeros(3))]))
    results = [
        make_result(frame, frame.instances[0].cam_from_obj @ Pose(rotvec_to_matrix([0, 0, rng.uniform(0, 7)])))
        for frame in frames
    ]
    scores = summarize_scores(compute_error_matrices(frames, [cone], results))
    assert [scores[metric] for metric in METRICS] == [100] * 5


def test_only_highest_scoring_result_counts_for_single_target(widget, frames, sample_pose):
    frame = frames[0]
    results = [make_result(frame, frame.instances[0].cam_from_obj, 0.4), make_result(frame, sample_pose(), 0.9)]
    assert summarize_scores(compute_error_matrices([frame], [widget], results))["add"] == 0


@pytest.mark.parametrize(("errors", "expected_count"), [([[1, 2], [1.5, 9]], 1), ([[2, 1], [1.5, 9]], 2), ([[5]], 0)])
def test_matching_is_greedy_with_strict_threshold(errors, expected_count):
    assert count_matches(errors, 5) == expected_count


def test_auroc_counts_ties_as_half():
    assert auroc([0.9, 0.5, 0.5, 0.1], [True, True, False, False]) == 0.875
    assert auroc([1, 1, 1], [True, False, False]) == 0.5


def test_auroc_is_none_for_single_class():
    assert auroc([1], [True]) is None
