import numpy as np

from sdpose import Pose


def test_pose_composition_and_inverse_match_matrix_algebra(sample_pose, rng):
    for _ in range(20):
        a, b, points = sample_pose(), sample_pose(), rng.normal(0, 50, (5, 3))
        assert np.allclose((a @ b).apply(points), a.apply(b.apply(points)))
        assert np.allclose((a @ a.inverse()).as_matrix(), np.eye(4))
        assert np.allclose(Pose.from_matrix(a.as_matrix() @ b.as_matrix()).t, (a @ b).t)
