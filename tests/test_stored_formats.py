"""Stored weights and checkpoints keep loading: no attribute, key, file name or parameter order may change.

fixtures/released_formats.tar.xz was written by commit a19c15f, from the box.stl and config.yaml that it contains. For
each method it holds a model directory, and a run directory with every stage interrupted after the first of two
steps. Entry `i` (from 1) of each state dict is filled with `i / 10000`, or `i` if it is an integer tensor, and a
parameter's optimizer state with that parameter's value. Never regenerate it with newer code.
"""

import shutil
import tarfile
from pathlib import Path

import onnx
import pytest
import torch

from sdpose import PoseEstimator, train_model
from sdpose.data.model_directory import ModelDirectory
from sdpose.data.network_spec import TEMPLATE_SIZE
from sdpose.detection.maskrcnn import Detector
from sdpose.io.files import read_json
from sdpose.models.config import PoseNetConfig
from sdpose.models.descriptor import Descriptor
from sdpose.models.graphs import Graph, PoseGraph
from sdpose.models.posenet import PoseNet
from sdpose.models.refiner import RefinerNet
from sdpose.models.translator import Translator
from sdpose.models.weights import load_pretrained_weights, read_network_state
from sdpose.training import loop
from sdpose.training.config import TrainingConfig
from sdpose.training.export import export_onnx, name_inputs
from sdpose.training.methods.sdpose import INT8_SCOPES
from sdpose.training.run_directory import TrainingRun

NETWORK_NAMES = {"sdpose": ["detector", "pose", "refiner"], "retrieval": ["translator", "descriptor"]}
NETWORKS = [(method, name) for method, names in NETWORK_NAMES.items() for name in names]
STAGES = {
    "sdpose": ["translator", "pose", "fusion", "detector", "refiner"],
    "retrieval": ["translator", "descriptor", "detector"],
}


@pytest.fixture(scope="module")
def released_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / "fixtures" / "released_formats.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    yield directory
    shutil.rmtree(directory)


def make_network(name, model):
    config = model.config
    match name:
        case "detector":
            return Detector(config["detector"]["config"], len(model.objects))
        case "pose":
            return PoseNet(PoseNetConfig(**config["net"]), len(model.objects))
        case "refiner":
            return RefinerNet()
        case "translator":
            return Translator(0)
        case "descriptor":
            return Descriptor(3, TEMPLATE_SIZE, config["descriptor"]["filters"], config["descriptor"]["length"])


def assert_fill_values(net):
    for index, (key, tensor) in enumerate(net.state_dict().items(), 1):
        values = tensor * 10_000 if tensor.is_floating_point() else tensor
        assert (values - index).abs().max() < 0.1, key


@pytest.mark.parametrize(("method", "name"), NETWORKS)
def test_pretrained_network_has_exactly_the_stored_tensors(method, name):
    model = ModelDirectory.open(method=method)
    net = make_network(name, model)
    stored_shapes = {key: tensor.shape for key, tensor in read_network_state(net, name, model).items()}
    assert stored_shapes == {key: tensor.shape for key, tensor in net.state_dict().items()}


@pytest.mark.parametrize(("method", "name"), [*NETWORKS, ("retrieval", "detector")])
def test_released_model_directory_loads_every_tensor(method, name, released_directory):
    model = ModelDirectory.open(released_directory / f"{method}_model")
    net = make_network(name, model)
    load_pretrained_weights(net, name, model, model.objects)
    assert_fill_values(net)
    assert read_network_state(net, name, model).keys() == net.state_dict().keys()


@pytest.mark.parametrize("method", STAGES)
def test_released_model_directory_opens_for_inference(method, released_directory):
    estimator = PoseEstimator.load(released_directory / f"{method}_model")
    assert [obj.name for obj in estimator.objects if obj.mesh] == ["box"]
    assert estimator.refiner.flow_gain == 1.4 or method == "retrieval"  # retrieval uses the pretrained refiner


@pytest.mark.parametrize("method", STAGES)
def test_released_run_directory_resumes_every_stage(method, released_directory, monkeypatch):
    load_checkpoint = loop.load_checkpoint
    progress_by_stage = {}

    def load_and_verify_checkpoint(path, stage, optimizers):
        progress = progress_by_stage[path.stem] = load_checkpoint(path, stage, optimizers)
        assert progress.steps == 1
        assert_fill_values(stage)
        for optimizer, keys in zip(optimizers, [{"momentum", "size"}, {"exp_avg", "exp_avg_sq"}], strict=True):
            assert optimizer.state
            for parameter, state in optimizer.state.items():
                assert all((state[key] == parameter.flatten()[0]).all() for key in keys)
        return progress

    monkeypatch.setattr(loop, "load_checkpoint", load_and_verify_checkpoint)
    monkeypatch.chdir(released_directory)
    train_model(
        "box.stl", f"{method}_run", method=method, preset="config.yaml", init=f"{method}_model", stages=STAGES[method]
    )
    assert {name: progress.steps for name, progress in progress_by_stage.items()} == dict.fromkeys(STAGES[method], 2)


def test_job_json_keeps_every_released_key(released_directory, widget, tmp_path):
    # A key that only one side has is not compared, so a renamed key would let a changed run resume.
    TrainingRun(tmp_path, TrainingConfig(), [widget]).initialize_directory()
    released, current = (
        read_json(path / "work" / "job.json") for path in (released_directory / "sdpose_run", tmp_path)
    )
    assert released.keys() <= current.keys()


@pytest.mark.parametrize("name", INT8_SCOPES)
def test_every_int8_scope_matches_a_convolution_node(name, released_directory):
    net = make_network(name, ModelDirectory.open(released_directory / "sdpose_model"))
    image = torch.zeros(1, 3, 96, 96)
    other_inputs = {"pose": [torch.tensor([0])], "refiner": [torch.zeros(1, 7, 96, 96)], "detector": []}[name]
    graph = PoseGraph(net) if name == "pose" else Graph(net, 1)
    nodes = onnx.load_from_string(export_onnx(graph, name_inputs(name, image, *other_inputs), ())).graph.node
    for scope in INT8_SCOPES[name]:
        assert any(scope in node.name for node in nodes if node.op_type == "Conv"), scope
