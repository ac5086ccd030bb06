from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from sdpose import Detection, Observation, Pose
from sdpose.geometry.rotations import compute_geodesic_angle_deg, rotvec_to_matrix
from sdpose.inference.refinement import RefinementState, Refiner

LARGE_ROTATION = Pose(rotvec_to_matrix([0, 0, 2.5]))


@pytest.fixture
def observation(demo_sample):
    return Observation(*demo_sample[:2])


@pytest.fixture
def ground_truth(demo_sample):
    return demo_sample[2]


def make_coarse_estimate(obj, poses):
    return SimpleNamespace(detection=Detection(obj, [0, 0, 1, 1]), poses=poses)


def test_quality_is_lower_for_incorrect_pose(estimator, observation, ground_truth, widget):
    states = [RefinementState(widget, ground_truth), RefinementState(widget, ground_truth @ LARGE_ROTATION)]
    correct, incorrect = estimator.refiner.refine(observation, states, 4, estimator.config)
    assert correct.quality > 0.7 > 0.5 > incorrect.quality


def test_alternative_hypothesis_is_selected_when_first_is_incorrect(estimator, observation, ground_truth, widget):
    incorrect_pose = ground_truth @ LARGE_ROTATION
    coarse_estimates = [
        make_coarse_estimate(widget, [incorrect_pose]),
        make_coarse_estimate(widget, [incorrect_pose, ground_truth]),
    ]
    states = estimator.refiner.refine_hypotheses(observation, coarse_estimates, estimator.config)
    errors_deg = [compute_geodesic_angle_deg(state.cam_from_obj.R, ground_truth.R) for state in states]
    assert errors_deg[0] > 45 and errors_deg[1] < 3


def test_network_is_skipped_for_object_without_mesh(estimator, observation, ground_truth, widget):
    refiner = replace(estimator.refiner, network=Mock())
    coarse = make_coarse_estimate(replace(widget, mesh=None), [ground_truth, ground_truth @ LARGE_ROTATION])
    (state,) = refiner.refine_hypotheses(observation, [coarse], estimator.config)
    assert state.cam_from_obj is ground_truth
    refiner.network.assert_not_called()


def test_pose_update_scales_with_flow_gain_of_model(estimator, observation, ground_truth, widget):
    state = RefinementState(widget, Pose(ground_truth.R, ground_truth.t + np.array([4, 0, 0])))
    displacements = []
    for flow_gain in (0.5, 1.0):
        model = replace(estimator.model, networks=estimator.model.networks | {"flow_gain": flow_gain})
        (refined,) = Refiner.load(model, estimator.refiner.backend).refine(observation, [state], 1, estimator.config)
        displacements.append(refined.project_box(observation.camera)[0] - state.project_box(observation.camera)[0])
    assert displacements[1] < 0 and displacements[1] == pytest.approx(2 * displacements[0], rel=0.2)
