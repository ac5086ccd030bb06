from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from sdpose import Camera, Detection, Estimate, InferenceConfig, Pose, PoseEstimator, Tracker
from sdpose.geometry.rotations import compute_geodesic_angle_deg, rotvec_to_matrix
from sdpose.inference.refinement import RefinementState

CAMERA = Camera.from_focal_length(50, 64, 48)
IMAGE = np.zeros((48, 64, 3), np.uint8)
LEFT_POSE = Pose(t=np.array([-200.0, 0, 800]))
RIGHT_POSE = Pose(t=np.array([200.0, 0, 800]))


class EveryObject(list):
    def __contains__(self, obj):
        return True


@dataclass
class FakeEstimator:
    """An estimator and refiner that return the ground-truth `poses` of the current frame, and record their calls."""

    config: InferenceConfig = field(default_factory=InferenceConfig)
    poses: dict = field(default_factory=dict)
    quality: float = 0.9
    is_fallback: bool = False
    support_plane: None = None
    frame_index: int = -1
    detection_frames: list = field(default_factory=list)
    estimated_objects: list = field(default_factory=list)
    predicted_poses: list = field(default_factory=list)

    @property
    def detectable_objects(self):
        return EveryObject([None])

    @property
    def refiner(self):
        return self

    def detect(self, image, camera):
        self.detection_frames.append(self.frame_index)
        return [
            Detection(obj, RefinementState(obj, pose).project_box(CAMERA), spare=self.is_fallback)
            for obj, pose in self.poses.items()
        ]

    def estimate_poses(self, observation, detections):
        self.estimated_objects += [detection.obj for detection in detections]
        refined = self.config.max_iteration_count > 0
        return [Estimate(d.obj, self.poses[d.obj], self.quality, d.box, refined) for d in detections]

    def refine(self, observation, states, iteration_count, config):
        self.predicted_poses += [state.cam_from_obj for state in states]
        return [
            RefinementState(state.obj, self.poses[state.obj], 1.0, self.quality) if state.obj in self.poses else state
            for state in states
        ]


@pytest.fixture
def fake_estimator():
    return FakeEstimator(InferenceConfig(detection_interval=10))


@pytest.fixture
def track_frames(fake_estimator):
    """Return a function that tracks frames, each a dict of poses by object, and returns their estimates."""
    tracker = Tracker(fake_estimator)

    def track_frames(frames):
        estimates = []
        for poses in frames:
            fake_estimator.frame_index += 1
            fake_estimator.poses = poses
            estimates.append(tracker(IMAGE, CAMERA))
        return estimates

    return track_frames


@pytest.fixture
def other_object(widget):
    return replace(widget, obj_id=1, name="other")


def test_prediction_converges_for_constant_velocity(fake_estimator, track_frames, widget):
    poses = []
    for index in range(40):
        R = rotvec_to_matrix([0, 0.05 * index, 0]) @ rotvec_to_matrix([1, 0, 0])
        center = 800 * 1.01**index * np.array([-0.2 + 0.01 * index, 0.1, 1])
        poses.append(Pose(R, center - R @ widget.center))
    track_frames({widget: pose} for pose in poses)
    first, *_, last = fake_estimator.predicted_poses
    assert np.allclose(first.as_matrix(), poses[0].as_matrix())
    assert compute_geodesic_angle_deg(last.R, poses[-1].R) < 0.01
    assert np.linalg.norm(last.t - poses[-1].t) < 0.1 < 10 < np.linalg.norm(poses[-2].t - poses[-1].t)


def test_depth_error_is_damped_and_causes_no_lateral_motion(fake_estimator, track_frames, widget):
    center = np.array([200.0, 100, 800])
    track_frames({widget: Pose(t=scale * center - widget.center)} for scale in (1, 1.1, 1))
    scales = fake_estimator.predicted_poses[-1].apply(widget.center) / center
    assert np.ptp(scales) < 1e-9 and 1.1 < scales[0] < 1.13


def test_detector_runs_at_detection_interval_while_tracking(fake_estimator, track_frames, widget):
    estimates = track_frames([{widget: LEFT_POSE}] * 25)
    assert fake_estimator.detection_frames == [0, 10, 20]
    assert fake_estimator.estimated_objects == [widget]
    assert [len(frame) for frame in estimates] == [1] * 25


@pytest.mark.parametrize(("is_fallback", "expected_count"), [(False, 2), (True, 1)])
def test_periodic_detection_adds_new_object_unless_fallback(
    fake_estimator, track_frames, widget, other_object, is_fallback, expected_count
):
    fake_estimator.is_fallback = is_fallback
    estimates = track_frames([{widget: LEFT_POSE}] + [{widget: LEFT_POSE, other_object: RIGHT_POSE}] * 10)
    assert [len(frame) for frame in estimates] == [1] * 10 + [expected_count]


def test_detector_runs_every_frame_until_only_object_is_recovered(fake_estimator, track_frames, widget):
    estimates = track_frames([{widget: LEFT_POSE}] * 3 + [{}] * 2 + [{widget: RIGHT_POSE}] * 3)
    assert [len(frame) for frame in estimates] == [1, 1, 1, 0, 0, 1, 1, 1]
    assert fake_estimator.detection_frames == [0, 3, 4, 5]
    assert np.allclose(fake_estimator.predicted_poses[-2].t, RIGHT_POSE.t)


def test_missing_object_is_recovered_at_recovery_interval(fake_estimator, track_frames, widget, other_object):
    both = {widget: LEFT_POSE, other_object: RIGHT_POSE}
    estimates = track_frames([both] * 2 + [{widget: LEFT_POSE}] * 4 + [both] * 7)
    assert fake_estimator.detection_frames == [0, 2, 5, 8]
    assert [len(frame) for frame in estimates] == [2] * 2 + [1] * 6 + [2] * 5


def test_recovery_stops_when_object_stays_missing(fake_estimator, track_frames, widget, other_object):
    track_frames([{widget: LEFT_POSE, other_object: RIGHT_POSE}] + [{widget: LEFT_POSE}] * 30)
    assert fake_estimator.detection_frames == [0, 1, 4, 7, 10, 20, 30]


@pytest.mark.parametrize(("quality", "expected_frames"), [(0.6, [0]), (0.5, [0, 2])])
def test_detector_runs_when_confirmed_track_degrades(fake_estimator, track_frames, widget, quality, expected_frames):
    track_frames([{widget: LEFT_POSE}] * 2)
    fake_estimator.quality = quality
    estimates = track_frames([{widget: LEFT_POSE}] * 2)
    assert fake_estimator.detection_frames == expected_frames
    assert [len(frame) for frame in estimates] == [1, 1]


def test_unrefined_estimate_is_detected_in_every_frame(fake_estimator, track_frames, widget):
    fake_estimator.config = replace(fake_estimator.config, max_iteration_count=0)
    track_frames([{widget: LEFT_POSE}] * 3)
    assert fake_estimator.detection_frames == [0, 1, 2] and not fake_estimator.predicted_poses


def test_track_starts_from_box_and_recovers_without_detector(widget, demo_sample):
    image, camera, ground_truth = demo_sample
    estimator = PoseEstimator.from_objects([widget])
    estimator.config = replace(estimator.config, recovery_detection_interval=1)
    tracker, (obj,) = Tracker(estimator), estimator.objects
    box = RefinementState(obj, ground_truth).project_box(camera)
    (first,) = tracker(image, camera, detections=[Detection(obj, box)])
    # The object is hidden and returns displaced, then is hidden and returns upside down.
    shifted = np.roll(image, 90, axis=1)
    frames = [image, 0 * image, shifted, 0 * image, 0 * image, np.roll(image[::-1, ::-1], (-37, 134), axis=(0, 1))]
    estimates = [tracker(frame, camera) for frame in frames]
    assert [len(frame) for frame in estimates] == [1, 0, 1, 0, 0, 1]
    assert np.linalg.norm(first.cam_from_obj.t - ground_truth.t) < 10 and estimates[0][0].coarse is None
    assert estimates[2][0].box == pytest.approx(box + np.array([90, 0, 90, 0]), abs=8)
    assert compute_geodesic_angle_deg(estimates[5][0].cam_from_obj.R, ground_truth.R) > 150
