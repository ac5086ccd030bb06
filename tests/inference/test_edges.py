import numpy as np

from sdpose import Observation, Pose
from sdpose.geometry.rotations import rotvec_to_matrix
from sdpose.inference.edges import compute_edge_correlation
from sdpose.inference.refinement import RefinementState


def test_edge_correlation_is_highest_at_ground_truth_in_color_and_gray(widget, demo_sample):
    image, camera, ground_truth = demo_sample
    poses = [
        ground_truth,
        Pose(t=np.array([6.0, 6, 0])) @ ground_truth,
        ground_truth @ Pose(rotvec_to_matrix([0, 0, 1])),
    ]
    for variant in (image, image[..., [1, 1, 1]]):
        correct, *incorrect = (
            compute_edge_correlation(Observation(variant, camera), RefinementState(widget, pose)) for pose in poses
        )
        assert correct > max(incorrect) + 0.1


def test_edge_correlation_is_zero_in_uniform_image(widget, demo_sample):
    image, camera, ground_truth = demo_sample
    observation = Observation(np.full_like(image, 128), camera)
    assert compute_edge_correlation(observation, RefinementState(widget, ground_truth)) < 1e-3
