import pytest
import torch

from sdpose.models.ccnet import decode_coordinates, make_bin_centers


def test_decode_coordinates_returns_mean_and_std_of_gaussian_logits():
    mean = torch.tensor([-0.2, 0.03, 0.25])
    bin_logits = -0.5 * ((make_bin_centers(32, mean.device) - mean[:, None]) / 0.05).square()
    logits = torch.cat([bin_logits.flatten(), torch.zeros(2)]).view(1, -1, 1, 1)
    coordinates, std = decode_coordinates(logits)
    assert coordinates.flatten() == pytest.approx(mean, abs=1e-3)
    assert std.flatten() == pytest.approx([0.05] * 3, abs=1e-3)
