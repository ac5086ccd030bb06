from itertools import combinations

import numpy as np
import trimesh

from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.synthesis.layout import arrange_in_bin


def test_piled_copies_stay_in_the_bin_and_do_not_intersect(rng):
    sphere = trimesh.creation.icosphere(2, 20)
    ball = RigidObject.from_mesh(1, "ball", Mesh(sphere.vertices + 300, np.array(sphere.faces)))
    world_from_objs, walls = arrange_in_bin(ball, 15, rng)
    centers = np.array([pose.apply(ball.center) for pose in world_from_objs])
    assert min(np.linalg.norm(a - b) for a, b in combinations(centers, 2)) > 37
    assert np.abs(centers[:, :2]).max() < walls.bounds[1, 0] - 19
    assert 19 < centers[:, 2].min() < 21 and 35 < centers[:, 2].max() < 110
