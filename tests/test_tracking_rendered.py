"""The tracker on a generated video, which needs the training libraries."""

from unittest.mock import Mock

from sdpose import Tracker
from sdpose.evaluation.pose_errors import PoseErrorCalculator
from sdpose.profiling.scenes import make_widget_generator


def test_tracker_recovers_after_black_frames(estimator, widget, monkeypatch):
    generator = make_widget_generator(1, 2)
    monkeypatch.setattr(estimator, "detect", Mock(wraps=estimator.detect))
    tracker, calculator = Tracker(estimator), PoseErrorCalculator(widget)
    is_correct = []
    for frame_index in range(24):
        scene, image = generator.render_frame(frame_index)
        estimates = tracker(0 * image if 10 <= frame_index < 14 else image, scene.camera)
        poses = [estimate.cam_from_obj for estimate in estimates if estimate.name == "widget"]
        ground_truth = scene.objects[0].cam_from_obj
        is_correct.append([calculator.compute_errors(pose, ground_truth, scene.camera).add < 0.1 for pose in poses])
    assert is_correct == [[True]] * 10 + [[]] * 4 + [[True]] * 10
    assert estimator.detect.call_count <= 7
