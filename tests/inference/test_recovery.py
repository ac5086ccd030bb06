import numpy as np

from sdpose import Detection, InferenceConfig, Observation, Pose
from sdpose.geometry.boxes import project_bounding_box
from sdpose.geometry.rotations import rotvec_to_matrix
from sdpose.inference.recovery import LostObject


def test_last_pose_is_recovered_one_box_away_and_slightly_rotated(estimator, widget, demo_sample):
    image, camera, ground_truth = demo_sample
    last_pose = Pose(t=np.array([-130.0, 60, 0])) @ ground_truth @ Pose(rotvec_to_matrix([0, 0.1, 0.1]))
    lost = LostObject(Detection(widget, project_bounding_box(last_pose.apply(widget.mesh.vertices), camera)), last_pose)
    best = lost.match_last_pose(estimator.refiner, Observation(image, camera), estimator.config)[0]
    assert np.linalg.norm(best.cam_from_obj.t - ground_truth.t) < 10


def test_search_alternates_between_last_box_and_offsets_at_recovery_interval(widget):
    detection, config = Detection(widget, [100, 100, 200, 150]), InferenceConfig(recovery_detection_interval=2)
    boxes = [LostObject(detection, frame_count=count).select_search_boxes(config) for count in range(8)]
    assert [len(frame) for frame in boxes] == [1, 0] * 4
    shifts = [tuple(frame[0].box[:2] - 100) for frame in boxes[::2]]
    assert shifts[0] == shifts[2] == (0, 0) and len(set(shifts)) == 3
