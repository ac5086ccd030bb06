import pytest
import torch
from scipy.spatial.transform import Rotation

from sdpose.synthesis.augmentation import sample_hue_matrix, simulate_camera


def test_hue_rotation_preserves_gray_and_saturation():
    torch.manual_seed(0)
    matrices = sample_hue_matrix(torch.zeros(200), 0.2)
    assert torch.allclose(matrices.sum(2), torch.ones(200, 3), atol=1e-5)
    assert torch.allclose(matrices @ matrices.mT, torch.eye(3), atol=1e-5)
    assert Rotation.from_matrix(matrices).magnitude().mean() == pytest.approx(0.16, abs=0.03)


def test_some_simulated_cameras_are_monochrome():
    torch.manual_seed(0)
    images = simulate_camera(torch.tensor([0.5, 0.1, 0.02]).view(1, 3, 1, 1).repeat(200, 1, 16, 16), 1)
    is_gray = (images - images.mean(1, keepdim=True)).abs().amax((1, 2, 3)) < 0.02
    assert 0.07 < is_gray.float().mean() < 0.22 and images.min() >= 0 and images.max() <= 1
