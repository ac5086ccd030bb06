import pytest

from sdpose import Pose
from sdpose.data.bop import read_frames
from sdpose.data.bop_results import Result


@pytest.fixture
def noisy_results(synthetic_dataset, rng):
    """Results for `synthetic_dataset` with translation noise, so that some pass ADD and some fail."""
    results = []
    for frame in read_frames(synthetic_dataset):
        for target in frame.targets:
            pose = Pose(t=rng.normal(0, 8, 3)) @ target.cam_from_obj
            results.append(Result(frame.scene_id, frame.im_id, target.obj_id, 1, pose))
    return results
