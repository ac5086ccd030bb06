import pytest
import torch

from sdpose import InputError
from sdpose.models.config import PoseNetConfig
from sdpose.models.posenet import PoseNet
from sdpose.models.refiner import RefinerNet
from sdpose.models.weights import load_pretrained_weights, read_network_state


def test_loading_weights_raises_on_a_renamed_attribute(estimator):
    refiner = RefinerNet()
    refiner.renamed = refiner._modules.pop("compare")
    with pytest.raises(InputError, match="no matching tensor for renamed"):
        load_pretrained_weights(refiner, "refiner", estimator.model, [])


def test_known_object_keeps_its_head_under_a_new_label(estimator, widget):
    model = estimator.model
    net = PoseNet(PoseNetConfig(**model.config["net"]), 1)
    load_pretrained_weights(net, "pose", model, [widget])
    parent_label = [obj.name for obj in model.objects].index("widget")
    assert parent_label != 0
    assert torch.equal(net.cnet.weight[0], read_network_state(net, "pose", model)["cnet.weight"][parent_label])
