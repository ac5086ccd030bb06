import numpy as np
import pytest

from sdpose.geometry.rotations import (
    align_vectors,
    compute_geodesic_angle_deg,
    make_look_at_rotation,
    make_rotation_grid,
    project_to_so3,
    rotvec_to_matrix,
    sample_rotation,
)


@pytest.mark.parametrize("angle", [0, 1e-4, 0.3, 3.1])
def test_geodesic_angle_equals_rotation_vector_norm(angle, sample_pose):
    R = sample_pose().R
    assert compute_geodesic_angle_deg(R, rotvec_to_matrix(angle * R[0]) @ R) == pytest.approx(
        np.degrees(angle), abs=1e-5
    )


def test_align_vectors_maps_source_to_target_even_if_antiparallel(rng):
    a = rng.normal(size=3)
    for b in (rng.normal(size=3), 2 * a, -a):
        assert np.allclose(align_vectors(a, b) @ a / np.linalg.norm(a), b / np.linalg.norm(b))


def test_project_to_so3_returns_proper_rotation(rng):
    for _ in range(10):
        R = project_to_so3(rng.normal(size=(3, 3)))
        assert np.allclose(R @ R.T, np.eye(3)) and np.linalg.det(R) > 0


def test_look_at_rotation_maps_world_up_to_image_up():
    assert np.allclose(make_look_at_rotation(1.0, 0.0) @ [0, 0, 1], [0, -1, 0])
    assert np.allclose(make_look_at_rotation(1.0, np.pi / 2) @ [0, 0, 1], [0, 0, -1])


def test_rotation_grid_covers_so3_evenly(rng):
    grid = make_rotation_grid(512)
    assert np.allclose(grid @ grid.mT, np.eye(3))
    assert max(compute_geodesic_angle_deg(grid, sample_rotation(rng)).min() for _ in range(200)) < 27
    assert np.sort(compute_geodesic_angle_deg(grid[:, None], grid), axis=1)[:, 1].min() > 12
