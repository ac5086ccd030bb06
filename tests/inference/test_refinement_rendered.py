"""The refiner on generated scenes, which needs the training libraries."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from sdpose import Observation, Pose
from sdpose.data.objects import read_object
from sdpose.evaluation.pose_errors import PoseErrorCalculator
from sdpose.geometry.rotations import rotvec_to_matrix
from sdpose.inference.refinement import RefinementState
from sdpose.profiling.scenes import make_widget_generator
from sdpose.synthesis.shapes import generate_distractors


def render_single_object(obj, seed):
    generator = make_widget_generator(seed=seed)
    generator = replace(generator, objects=[obj], config=replace(generator.config, objects=(1,)))
    scene, image = generator.render_frame(0)
    return Observation(image, scene.camera), scene.objects[0].cam_from_obj


def test_refinement_reduces_error_for_unseen_shapes(estimator, widget, rng):
    initial_errors, refined_errors = [], []
    for obj in generate_distractors([widget], 10, seed=77):
        observation, ground_truth = render_single_object(obj, seed=-obj.obj_id)
        R = rotvec_to_matrix(rng.normal(0, 0.08, 3)) @ ground_truth.R
        initial_pose = Pose(R, ground_truth.t * rng.normal(1, 0.03) + rng.normal(0, 4, 3))
        (state,) = estimator.refiner.refine(observation, [RefinementState(obj, initial_pose)], 5, estimator.config)
        for errors, pose in ((initial_errors, initial_pose), (refined_errors, state.cam_from_obj)):
            errors.append(PoseErrorCalculator(obj).compute_errors(pose, ground_truth, observation.camera).proj2d)
    assert np.median(refined_errors) < np.median(initial_errors) / 3


@pytest.mark.parametrize("mesh", [trimesh.creation.icosphere(3, 40), trimesh.creation.cylinder(4, 150)])
def test_refinement_quality_is_high_for_continuous_symmetry(estimator, mesh, tmp_path):
    mesh.export(tmp_path / "part.stl")
    obj = read_object(tmp_path / "part.stl", 1, "mm")
    observation, ground_truth = render_single_object(obj, seed=0)
    (state,) = estimator.refiner.refine(observation, [RefinementState(obj, ground_truth)], 3, estimator.config)
    assert state.quality > 0.3  # near 0 if the unobservable rotation counted as uncertainty
