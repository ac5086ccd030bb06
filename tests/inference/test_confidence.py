from dataclasses import replace

import numpy as np
import pytest

from sdpose import Camera, Estimate, InferenceConfig, Pose
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.rotations import make_roll_rotation
from sdpose.inference.confidence import make_refined_estimate, suppress_duplicates
from sdpose.inference.refinement import RefinementState

CAMERA = Camera.from_focal_length(500, 640, 480)


def make_estimate(obj, score, width):
    """The box has an IoU of `width / 100` with that of width 100."""
    return Estimate(obj, Pose(t=np.array([0, 0, 500.0])), score, np.array([0.0, 0, width, 100]), refined=False)


@pytest.mark.parametrize(
    ("same_object", "width", "is_suppressed"),
    [(True, 50, False), (True, 70, True), (False, 70, False), (False, 90, True)],
)
def test_unrefined_estimate_is_suppressed_above_duplicate_iou(widget, same_object, width, is_suppressed):
    best = make_estimate(widget, 0.9, 100)
    other = make_estimate(widget if same_object else replace(widget, obj_id=1), 0.5, width)
    assert suppress_duplicates([other, best], InferenceConfig()) == ([best] if is_suppressed else [best, other])


@pytest.mark.parametrize(("angle_deg", "expected_count"), [(47, 1), (225, 1), (135, 2)])
def test_refined_copies_with_equal_boxes_are_kept_only_if_silhouettes_differ(angle_deg, expected_count):
    vertices = np.array([[-50.0, -6, 0], [50, -6, 0], [50, 6, 0], [-50, 6, 0]])
    bar = RigidObject.from_mesh(1, "bar", Mesh(vertices, np.array([[0, 1, 2], [0, 2, 3]])))
    poses = [Pose(make_roll_rotation(np.radians(angle)), np.array([0, 0, 500.0])) for angle in (45, angle_deg)]
    estimates = [make_refined_estimate(RefinementState(bar, pose), 0.9, CAMERA) for pose in poses]
    assert len(suppress_duplicates(estimates, InferenceConfig())) == expected_count
