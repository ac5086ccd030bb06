from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from sdpose import Observation, Pose
from sdpose.geometry.rotations import compute_geodesic_angle_deg, rotvec_to_matrix
from sdpose.inference.coordinate_maps import generate_hypotheses


@pytest.fixture(scope="module")
def coarse(estimator, demo_sample):
    return estimator(*demo_sample[:2])[0].coarse


def test_pose_score_is_lower_for_incorrect_pose(coarse, demo_sample):
    ground_truth = demo_sample[2]
    assert coarse.score_pose(ground_truth) > 0.5 > coarse.score_pose(ground_truth @ Pose(rotvec_to_matrix([0, 0, 1])))


def test_branch_poses_and_view_weights_use_model_names(coarse, estimator, demo_sample):
    branch_poses = coarse.solve_branch_poses()
    assert list(branch_poses) == estimator.model.networks["branches"]
    assert list(coarse.view_weights) == estimator.model.networks["views"]
    assert all(compute_geodesic_angle_deg(pose.R, demo_sample[2].R) < 20 for pose in branch_poses.values())


def test_unrefined_score_is_low_for_confident_box_without_object(estimator, coarse, demo_sample):
    observation = Observation(*demo_sample[:2])
    boxes = [[10, 10, 150, 150], [470, 300, 620, 460], [20, 280, 200, 460], [450, 20, 620, 170]]
    detections = [replace(coarse.detection, box=box) for box in boxes]
    estimates = estimator.coarse_estimator.estimate_coarse_poses(observation, detections, estimator.config)
    assert max(estimate.compute_confidence() for estimate in estimates if estimate.poses) < 0.25
    assert coarse.compute_confidence() > 0.9


def test_log_odds_margin_lowers_refined_score(coarse, demo_sample):
    plain, strict = (
        replace(coarse, log_odds_margin=m).compute_refined_confidence(demo_sample[2], 0.3, 0.5) for m in (0, 3)
    )
    assert plain / (1 - plain) == pytest.approx(strict / (1 - strict) * 20.09, rel=0.01)


def test_maps_with_uniform_distributions_give_no_hypothesis(estimator, coarse):
    uniform_maps = replace(coarse.maps, deviation=np.full_like(coarse.maps.deviation, 0.32))
    assert generate_hypotheses(coarse.maps, coarse.detection.obj, estimator.config)
    assert not generate_hypotheses(uniform_maps, coarse.detection.obj, estimator.config)


@pytest.mark.parametrize(
    ("changes", "expected_view_count"),
    [({"min_rgb_inlier_ratio": 0.3}, 1), ({"min_rgb_inlier_ratio": 1.1}, 5), ({"max_iteration_count": 0}, 5)],
)
def test_all_views_run_only_where_rgb_branch_is_not_enough(
    estimator, coarse, demo_sample, changes, expected_view_count
):
    full_network = estimator.coarse_estimator.network
    network = Mock(wraps=full_network)
    coarse_estimator = replace(
        estimator.coarse_estimator, network=network, rgb_network=lambda **x: [y[:, :1] for y in full_network(**x)]
    )
    config = replace(estimator.config, **changes)
    (estimate,) = coarse_estimator.estimate_coarse_poses(Observation(*demo_sample[:2]), [coarse.detection], config)
    assert len(estimate.maps.views) == expected_view_count and network.called == (expected_view_count == 5)
    assert estimate.view_weights == pytest.approx(coarse.view_weights) and network.call_count == 1
