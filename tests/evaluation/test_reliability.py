from pathlib import Path

import numpy as np
import pytest

from sdpose import Pose
from sdpose.data.bop import Frame, Instance
from sdpose.data.bop_results import Result
from sdpose.evaluation.reliability import Reliability


def make_pose(x):
    return Pose(t=np.array([x, 0, 800.0]))


def summarize(reliability):
    return reliability.extend_scores({"objects": {"widget": {}}})


def test_duplicates_and_absent_objects_are_false_but_unannotated_scenes_are_ignored(widget, anisotropic_camera):
    instances = [Instance(widget.obj_id, make_pose(x), target=x < 500) for x in (0, 300, 600)]
    frames = [
        Frame(scene_id, im_id, Path(), anisotropic_camera, frame_instances)
        for scene_id, im_id, frame_instances in [(1, 0, instances), (1, 1, []), (2, 0, [])]
    ]
    rows = [(1, 0, 0.9, 5), (1, 0, 0.8, 0), (1, 0, 0.7, 600), (1, 1, 0.6, 0), (2, 0, 0.5, 0), (1, 0, 0.1, 300)]
    *results, discarded = (Result(scene, im, widget.obj_id, score, make_pose(x)) for scene, im, score, x in rows)

    reliability = Reliability.from_results(frames, [widget], results, [discarded])

    expected = {"precision": pytest.approx(100 / 3), "false_poses_per_image": 1, "position_coverage": None}
    assert summarize(reliability) == expected | {"objects": {"widget": expected}}
    assert reliability.compute_precision_recall("widget") == [(0.5, 1), (0.5, 1 / 2), (0.5, 1 / 3), (1, 1 / 2)]


@pytest.mark.parametrize(("std_factor", "expected_coverage"), [(1, 90), (2, 33)])
def test_position_coverage_is_nominal_only_for_correct_covariance(
    widget, anisotropic_camera, rng, std_factor, expected_coverage
):
    stds = np.array([1, 1, 5, 0.1, 0.1, 0.1])
    frames = [Frame(1, i, Path(), anisotropic_camera, [Instance(widget.obj_id, make_pose(0))]) for i in range(500)]
    poses = [Pose(t=rng.normal(make_pose(0).t, std_factor * stds[:3])) for _ in frames]
    results = [Result(1, i, widget.obj_id, 1, pose, covariance=np.diag(stds**2)) for i, pose in enumerate(poses)]
    scores = summarize(Reliability.from_results(frames, [widget], results))
    assert scores["position_coverage"] == pytest.approx(expected_coverage, abs=5)
