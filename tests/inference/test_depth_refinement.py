import cv2
import numpy as np
import pytest

from sdpose import InputError, Observation, Tracker
from sdpose.inference.depth_refinement import compute_bounds_agreement
from sdpose.inference.refinement import RefinementState
from sdpose.render.rasterizer import render_depth

DISTANCE_FACTOR = 1.02  # of the depth map against the color image, so that the result shows which one was used


@pytest.fixture
def depth(demo_sample, widget):
    """The widget in front of a wall."""
    _, camera, ground_truth = demo_sample
    object_depth = render_depth(widget.mesh, ground_truth, camera)
    return DISTANCE_FACTOR * np.where(object_depth > 0, object_depth, object_depth.max() + 100)


@pytest.fixture
def refine(estimator, demo_sample, widget):
    def refine_with_depth(depth):
        observation, state = Observation(*demo_sample[:2], depth), RefinementState(widget, demo_sample[2])
        return estimator.refiner.refine(observation, [state], 4, estimator.config)[0]

    return refine_with_depth


def make_left_mask(depth, object_fraction):
    """Select the image columns that hold `object_fraction` of the widget's pixels."""
    return np.indices(depth.shape)[1] < np.quantile(np.nonzero(depth < depth.max())[1], object_fraction)


def test_pose_follows_depth_despite_noise_holes_flying_pixels_and_occluder(refine, depth, demo_sample, rng):
    depth[make_left_mask(depth, 0.35)] = depth.min() - 30
    depth = cv2.blur(depth, (3, 3)) + rng.normal(0, 1.5, depth.shape)
    depth[rng.random(depth.shape) < 0.3] = np.nan
    state, rgb_state = refine(depth), refine(None)
    assert state.cam_from_obj.t == pytest.approx(DISTANCE_FACTOR * demo_sample[2].t, abs=3)
    assert state.covariance[2, 2] < rgb_state.covariance[2, 2] / 3
    assert state.quality > 0.6 * rgb_state.quality
    assert 0.6 < state.visible_fraction < 0.9 * rgb_state.visible_fraction


@pytest.mark.parametrize("reading_fraction", [0, 0.05])
def test_result_equals_rgb_result_with_too_few_readings(refine, depth, reading_fraction, rng):
    state, rgb_state = refine(1.1 * depth * (rng.random(depth.shape) < reading_fraction)), refine(None)
    assert np.allclose(state.cam_from_obj.as_matrix(), rgb_state.cam_from_obj.as_matrix(), atol=1e-4)
    assert state.quality == pytest.approx(rgb_state.quality)


@pytest.mark.parametrize("offset_mm", [-200, 200])
def test_quality_is_low_when_depth_contradicts_distance(refine, depth, offset_mm):
    assert refine(depth + offset_mm).quality < 0.1


def test_quality_is_low_when_depth_shows_a_flat_image_of_the_object(refine, depth):
    assert refine(np.full_like(depth, np.median(depth[depth < depth.max()]))).quality < 0.7 * refine(depth).quality


@pytest.mark.parametrize("factor", [0.1, 4, 10])
def test_depth_in_another_unit_raises_input_error(refine, depth, factor):
    with pytest.raises(InputError, match="--depth-scale"):
        refine(factor * depth)


@pytest.mark.parametrize(("factor", "expected_agreement"), [(1, 1), (0, 1), (0.5, 0), (1.6, 0)])
def test_bounds_agreement_is_zero_only_when_readings_are_elsewhere(
    depth, demo_sample, widget, factor, expected_agreement
):
    observation = Observation(*demo_sample[:2], factor * depth)
    assert compute_bounds_agreement(observation, widget, demo_sample[2]) == expected_agreement


def test_estimator_and_tracker_use_depth(estimator, depth, demo_sample):
    image, camera, ground_truth = demo_sample
    tracker = Tracker(estimator)
    detected, tracked = (tracker(image, camera, depth)[0] for _ in range(2))
    assert detected.coarse is not None and tracked.coarse is None
    for estimate in (detected, tracked):
        assert estimate.cam_from_obj.t == pytest.approx(DISTANCE_FACTOR * ground_truth.t, abs=3)


def test_estimator_rejects_pose_that_depth_contradicts(estimator, depth, demo_sample):
    assert "widget" not in [estimate.name for estimate in estimator(*demo_sample[:2], depth + 150)]
