from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from sdpose.data.model_directory import ModelDirectory
from sdpose.inference.backends.onnx import OnnxNetwork
from sdpose.models.graphs import Graph, PoseGraph
from sdpose.training.config import RefinerStageConfig, TrainingConfig, load_training_config
from sdpose.training.export import export_onnx, name_inputs, quantize_graph
from sdpose.training.methods.sdpose import INT8_SCOPES, SdPoseNetworks, export_rgb_branch
from sdpose.training.run_directory import TrainingRun
from sdpose.training.stages.refiner import RefinerStage


@pytest.fixture(scope="module")
def networks(widget):
    return SdPoseNetworks.from_run(TrainingRun(Path(), TrainingConfig(), [widget]))


@pytest.fixture(autouse=True)
def _seed_and_disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def run_onnx(content, inputs):
    return OnnxNetwork(content)(**{name: tensor.numpy() for name, tensor in inputs.items()})


def test_pose_exports_match_pytorch_in_float_and_int8(networks, composite_source, rng):
    calibration_crops, crops = (composite_source.sample_crops(np.zeros(count, int), 96, rng) for count in (4, 3))
    calibration = name_inputs("pose", calibration_crops.image, calibration_crops.label)
    inputs = name_inputs("pose", crops.image, crops.label)
    graph = PoseGraph(networks.pose).eval()
    expected = graph(**inputs)[2].numpy()
    content = export_onnx(graph, calibration, (0,))
    assert np.quantile(np.abs(run_onnx(content, inputs)[2] - expected), 0.99) < 1e-3

    int8_content = quantize_graph(content, INT8_SCOPES["pose"], [calibration])
    error = np.abs(run_onnx(int8_content, inputs)[2] - expected)[:, -1].mean(1)
    assert len(int8_content) < 0.4 * len(content)
    is_visible = crops.visible_mask[:, 0, 2::4, 2::4].numpy() > 0.9
    assert np.median(error[is_visible]) < 0.01

    rgb_content = export_rgb_branch(networks.pose, int8_content, [calibration], int8=True)
    rgb_network = OnnxNetwork(rgb_content, {"pose.onnx": int8_content})
    rgb_coordinates = rgb_network(**{name: tensor.numpy() for name, tensor in inputs.items()})[2]
    assert len(rgb_content) < 0.02 * len(int8_content)
    assert np.median(np.abs(rgb_coordinates - expected[:, :1])[:, 0].mean(1)[is_visible]) < 0.01


def test_detector_exports_match_pytorch_at_another_image_size(networks, composite_source, rng):
    calibration = [
        name_inputs("detector", window.image[None]) for window in composite_source.sample_windows(4, 128, rng)
    ]
    inputs = name_inputs("detector", composite_source.sample_windows(1, 256, rng)[0].image[None, :, :192])
    graph = Graph(networks.detector, 2).eval()
    expected_boxes, expected_scores = (output.numpy() for output in graph(*inputs.values()))
    content = export_onnx(graph, calibration[0], (2, 3))
    boxes, scores = run_onnx(content, inputs)
    assert np.allclose(boxes[scores.argmax()], expected_boxes[expected_scores.argmax()], atol=0.05)
    assert scores.max() == pytest.approx(expected_scores.max(), abs=1e-3)

    boxes, scores = run_onnx(quantize_graph(content, INT8_SCOPES["detector"], calibration), inputs)
    nearest = np.abs(boxes - expected_boxes[expected_scores.argmax()]).max(1) < 4  # pixels
    assert scores[nearest].max() == pytest.approx(expected_scores.max(), abs=0.1)


def test_refiner_exports_match_pytorch_in_float_and_int8(networks, composite_source, rng):
    stage = RefinerStage(networks.refiner, composite_source, RefinerStageConfig())
    calibration, inputs = (name_inputs("refiner", *stage.sample_inputs(count, rng)) for count in (8, 6))
    graph = Graph(networks.refiner, 1).eval()
    expected = graph(*inputs.values())[0].numpy()
    content = export_onnx(graph, calibration, (0,))
    assert np.allclose(run_onnx(content, inputs)[0], expected, atol=2e-3)

    int8_content = quantize_graph(content, INT8_SCOPES["refiner"], [calibration])
    flow_error_px = np.abs(run_onnx(int8_content, inputs)[0] - expected)[:, :2].mean(1)
    assert len(int8_content) < 0.5 * len(content)
    assert np.median(flow_error_px[inputs["render"][:, 6, 2::4, 2::4].numpy() > 0.9]) < 0.1


@pytest.mark.parametrize(("sample_count", "expected_gain"), [(0, 1.1), (8, 1.7)])
def test_flow_gain_is_inherited_unless_the_refiner_is_trained(sample_count, expected_gain, widget, monkeypatch):
    parent = ModelDirectory.open()
    monkeypatch.setattr(
        ModelDirectory, "open", lambda *_: replace(parent, networks={"flow_gain": 1.1, "covariance_scale": 1})
    )
    config = load_training_config(overrides=["export.flow_gain=1.7", f"refiner.schedule.samples={sample_count}"])
    run = TrainingRun(Path(), config, [widget])
    assert SdPoseNetworks.from_run(run).describe_networks(run)["flow_gain"] == expected_gain
