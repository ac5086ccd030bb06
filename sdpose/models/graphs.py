"""The networks as inference calls them: with the inputs and outputs of their ONNX files."""

import torch
from torch import Tensor, nn

from sdpose.data.model_directory import ModelDirectory
from sdpose.data.network_spec import TEMPLATE_SIZE, WEIGHT_SOURCES
from sdpose.models.box_detector import BoxDetector
from sdpose.models.ccnet import decode_coordinates
from sdpose.models.config import PoseNetConfig
from sdpose.models.descriptor import Descriptor
from sdpose.models.posenet import PoseNet
from sdpose.models.refiner import RefinerNet
from sdpose.models.translator import Translator
from sdpose.models.weights import fold_batch_norms, read_network_state


class PoseGraph(nn.Module):
    """Semantic decomposition, `net` and coordinate decoding as one graph."""

    def __init__(self, net: PoseNet) -> None:
        super().__init__()
        self.net = net

    def forward(self, rgb: Tensor, label: Tensor) -> tuple[Tensor, ...]:
        """Map crops `rgb` `(B, 3, S, S)` of objects `label` `(B,)` to the outputs of pose.onnx.

        These are the views `(B, V, 3, S, S)`, their weights `(B, V)`, and for each of N branches the coordinates
        `(B, N, 3, h, w)`, their standard deviation `(B, N, h, w)` and the visible and amodal masks `(B, N, 2, h, w)`.
        """
        with torch.autocast(rgb.device.type, enabled=False):  # half precision would change Canny's maxima
            views = self.net.decompose(rgb, label)
        logits, weights = self.net(views, label)
        return views, weights, *_decode_branches(logits)


class RgbPoseGraph(PoseGraph):
    """The RGB branch alone, which takes under a fifth of the time."""

    def forward(self, rgb: Tensor, label: Tensor) -> tuple[Tensor, ...]:
        """Like `PoseGraph.forward`, with one view and one branch."""
        logits = self.net.cnet(self.net.fnet(rgb), label)
        return rgb[:, None], torch.ones_like(rgb[:, :1, 0, 0]), *_decode_branches(logits[:, None])


class Graph(nn.Module):
    """Wraps `net` so that its weights have the prefix `net.`, which `read_onnx_weights` expects."""

    def __init__(self, net: nn.Module, output_count: int) -> None:
        super().__init__()
        self.net = net
        self.output_count = output_count

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the first `output_count` outputs of `net` for `inputs`."""
        outputs = self.net(*inputs)
        return outputs[: self.output_count] if isinstance(outputs, tuple) else (outputs,)


def load_graph(model: ModelDirectory, name: str) -> nn.Module:
    """Return the network `name` of `model` in float32, with batch normalization folded."""
    with torch.random.fork_rng(devices=[]):  # the initial weights must not advance the caller's random state
        graph = _build_graph(model, name).eval().requires_grad_(False)
    state = read_network_state(graph.net, WEIGHT_SOURCES.get(name, name), model)
    graph.net.load_state_dict({key: tensor for key, tensor in state.items() if ".mask_head." not in key})
    fold_batch_norms(graph)
    return graph


def _build_graph(model: ModelDirectory, name: str) -> Graph | PoseGraph:
    config = model.config
    match name:
        case "detector":
            return Graph(BoxDetector(config["detector"]["config"], len(model.objects)), 2)
        case "pose" | "pose_rgb":
            graph_type = PoseGraph if name == "pose" else RgbPoseGraph
            return graph_type(PoseNet(PoseNetConfig(**config["net"]), len(model.objects)))
        case "translator":
            return Graph(Translator(0, model.networks["channels"]), 1)
        case "descriptor":
            filters, length = config["descriptor"]["filters"], config["descriptor"]["length"]
            return Graph(Descriptor(model.networks["channels"], TEMPLATE_SIZE, filters, length), 1)
    return Graph(RefinerNet(), 1)


def _decode_branches(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    coordinates, std = (x.unflatten(0, (-1, logits.shape[1])) for x in decode_coordinates(logits.flatten(0, 1)))
    return coordinates, std.mean(2), logits[:, :, -2:].sigmoid()
