import numpy as np
import pytest
import torch

from sdpose.geometry.objects import RigidObject
from sdpose.geometry.rotations import rotvec_to_matrix, sample_rotation
from sdpose.geometry.symmetries import expand_symmetries, make_rotation_about_point
from sdpose.models.ccnet import decode_coordinates, make_bin_centers
from sdpose.training.stages.losses import (
    compute_coordinate_loss,
    compute_descriptor_losses,
    compute_quaternion_angles,
    compute_quaternion_loss,
    compute_symmetric_quaternions,
    find_nearest_symmetric_target,
    matrix_to_quaternion,
)
from sdpose.training.stages.pose import make_box_transforms

ROTATION_Z_180 = np.diag([-1.0, -1, 1])
BOUNDS = np.array([[10.0, 0, 0], [50, 20, 30]])


@pytest.fixture
def symmetric_object():
    symmetries = expand_symmetries([make_rotation_about_point(ROTATION_Z_180, BOUNDS.mean(0))])
    return RigidObject(1, "", 50, BOUNDS, symmetries)


def test_minimizer_of_coordinate_loss_decodes_to_the_target():
    torch.manual_seed(0)
    target = torch.rand(1, 3, 2, 2) - 0.5
    logits = torch.zeros(1, 1, 3 * 32 + 2, 2, 2, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.1)
    for _ in range(200):
        optimizer.zero_grad()
        compute_coordinate_loss(logits, target, torch.ones(1, 2, 2)).backward()
        optimizer.step()
    centers = make_bin_centers(32, target.device)
    assert (decode_coordinates(logits[:, 0])[0] - target).abs().max() < 0.15 * (centers[1] - centers[0])


def test_symmetric_prediction_has_zero_distance_to_its_nearest_target(symmetric_object):
    torch.manual_seed(0)
    points_box = torch.rand(1, 3, 4, 4) - 0.5
    extent, center = torch.tensor(np.array([symmetric_object.extent, symmetric_object.center])).view(2, 3, 1, 1)
    predicted = points_box * torch.tensor([-1, -1, 1]).view(3, 1, 1)
    box_from_obj = torch.tensor(make_box_transforms([symmetric_object]))
    target, distance = find_nearest_symmetric_target(
        points_box * extent + center, box_from_obj, predicted, torch.ones(1, 4, 4)
    )
    assert torch.allclose(target.float(), predicted, atol=1e-6)
    assert distance < 1e-5


def test_quaternion_errors_are_invariant_to_sign_and_symmetry(symmetric_object, rng):
    R = sample_rotation(rng)
    objects = [symmetric_object, RigidObject(2, "", 50, BOUNDS)]
    targets = compute_symmetric_quaternions(torch.tensor(np.array([R, R])), torch.tensor([0, 1]), objects)
    others = -matrix_to_quaternion(torch.tensor(np.array([R @ ROTATION_Z_180, rotvec_to_matrix([0, 0.3, 0]) @ R])))
    assert np.allclose(compute_quaternion_angles(targets, others), [[0, 0.3], [np.pi, 0.3]], atol=1e-3)
    assert compute_quaternion_loss(others[:1], targets[:1]) < 1e-6 < compute_quaternion_loss(others[:1], targets[1:])


def test_descriptor_losses_match_values_computed_from_table_1():
    queries = torch.tensor([[0.0, 0.3], [2, 0.3]])
    templates = torch.tensor([[0.0, 0], [2, 0]])
    pair_loss, triplet_loss = compute_descriptor_losses(
        queries, templates, torch.full((2, 2), 0.09), torch.eye(2).bool()
    )
    assert pair_loss < 1e-9
    assert triplet_loss == pytest.approx(0.3 / (np.hypot(2, 0.3) + 0.01), rel=1e-3)
