from contextlib import nullcontext

import torch

from sdpose.detection.maskrcnn import Detector


def test_r50_fpn_detector_returns_five_positive_finite_losses():
    torch.manual_seed(0)
    masks = torch.zeros(1, 64, 64, dtype=torch.bool)
    masks[:, 16:48, 16:48] = True
    target = torch.tensor([[15.0, 15, 49, 49]]), masks, torch.tensor([0])
    losses = Detector("r50_fpn", 1).compute_losses(torch.rand(2, 3, 64, 64), [target] * 2, nullcontext())
    assert set(losses) == {"rpn_cls", "rpn_loc", "cls", "box_reg", "mask"}
    assert all(0 < loss < torch.inf for loss in losses.values())
