import numpy as np
import pytest
import trimesh

from sdpose.geometry.mesh import Mesh, concatenate_meshes
from sdpose.geometry.rotations import sample_rotation
from sdpose.geometry.stable_poses import compute_stable_poses


def make_box(extents, center=(0, 0, 0)):
    box = trimesh.creation.box(extents)
    return Mesh(box.vertices + center, box.faces)


def test_box_rests_on_every_side_and_mostly_on_the_largest_in_any_frame(rng):
    box, R, t = make_box([100, 60, 20]), sample_rotation(rng), np.array([300, -50, 20])
    stable_poses = compute_stable_poses(Mesh(box.vertices @ R.T + t, box.faces))
    up_axes = stable_poses.up_axes @ R
    assert len(np.unique(up_axes.round(4) + 0, axis=0)) == 6
    assert np.allclose((stable_poses.base_points - t) @ R, -up_axes * [50, 30, 10], atol=1e-3)
    assert abs(up_axes[0, 2]) == pytest.approx(1) and stable_poses.probabilities.sum() == pytest.approx(1)


@pytest.mark.parametrize(("overhang_mm", "is_stable"), [(0, True), (25, False)])
def test_part_stands_on_its_foot_only_if_center_of_mass_is_above_it(overhang_mm, is_stable):
    mesh = concatenate_meshes([make_box([20, 20, 40]), make_box([80, 20, 20], (overhang_mm, 0, 30))])
    assert (compute_stable_poses(mesh).up_axes[:, 2] > 0.999).any() == is_stable


def test_planar_mesh_rests_on_either_side():
    square = Mesh(np.array([[0.0, 0, 0], [50, 0, 0], [50, 50, 0], [0, 50, 0]]), np.array([[0, 1, 2], [0, 2, 3]]))
    assert set(compute_stable_poses(square).up_axes[:, 2].round(3)) == {-1, 1}
