import torch

from sdpose.models.refiner import compute_correlation


def test_correlation_channels_are_offsets_in_row_major_order():
    torch.manual_seed(0)
    queries, keys = torch.randn(2, 1, 32, 9, 12)
    dy, dx = -2, 1
    expected = queries[0, :, 4, 5] @ keys[0, :, 4 + dy, 5 + dx] / 32**0.5
    assert torch.isclose(compute_correlation(queries, keys)[0, (3 + dy) * 7 + 3 + dx, 4, 5], expected, atol=1e-5)
