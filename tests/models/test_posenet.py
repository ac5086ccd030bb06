import pytest
import torch

from sdpose.models.posenet import PoseNet
from sdpose.training.config import load_training_config

LABEL = torch.zeros(1, dtype=torch.long)


def make_net(*overrides, preset=None):
    torch.manual_seed(0)
    return PoseNet(load_training_config(preset, ["net.trunk=test_resnet", *overrides]).net, 1).eval()


@pytest.mark.parametrize(
    ("preset", "overrides", "expected_shape"),
    [
        (None, "net.views=[rgb]", (1, 98, 24, 24)),
        (None, "net.views=[rgb,gray,sketch,edge] net.fusion=constant net.ensemble=false", (5, 98, 24, 24)),
        (None, "net.ensemble=false", (6, 98, 24, 24)),
        ("paper", "", (7, 194, 64, 64)),
    ],
)
@torch.no_grad()
def test_logits_have_one_branch_per_name_for_each_table_2_config(preset, overrides, expected_shape):
    net = make_net(*overrides.split(), preset=preset)
    logits, _ = net(net.decompose(torch.rand(1, 3, net.config.size, net.config.size), LABEL), LABEL)
    assert logits.shape[1:] == expected_shape
    assert len(net.config.branches) == expected_shape[0]


@pytest.mark.parametrize("view_index", [0, 1])
@torch.no_grad()
def test_fused_branch_equals_the_view_that_canet_selects(view_index):
    net = make_net("net.views=[rgb,edge]", "net.ensemble=false")
    net.canet.scores.bias[view_index] = 50
    logits, _ = net(net.decompose(torch.rand(1, 3, 64, 64), LABEL), LABEL)
    errors = (logits[0, :2] - logits[0, 2]).abs().amax((1, 2, 3))
    assert errors[view_index] < 0.01 * errors[1 - view_index]
