"""The three networks of an SD-Pose model: their initialization, stages and exported files."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch

from sdpose.data.model_directory import ModelDirectory
from sdpose.detection.maskrcnn import Detector
from sdpose.geometry.objects import RigidObject
from sdpose.models.graphs import Graph, PoseGraph, RgbPoseGraph
from sdpose.models.posenet import PoseNet
from sdpose.models.refiner import RefinerNet
from sdpose.models.weights import load_pretrained_weights
from sdpose.training.config import TrainingConfig
from sdpose.training.data.batches import Source
from sdpose.training.data.sources import Sources
from sdpose.training.export import (
    Inputs,
    export_onnx,
    name_inputs,
    quantize_graph,
    reference_weights,
    serialize_networks,
)
from sdpose.training.run_directory import TrainingRun
from sdpose.training.stages.base import Stage
from sdpose.training.stages.detector import DetectorStage
from sdpose.training.stages.pose import PoseStage
from sdpose.training.stages.refiner import RefinerStage
from sdpose.training.stages.translator import TranslatorStage

# Substrings of the names of the ONNX nodes to quantize. Node names derive from module attribute names.
INT8_SCOPES = {
    "detector": ("/backbone/",),
    "pose": ("/trunk/", "/lateral.", "/top/", "/decoder/"),
    # The refiner's last layers stay in float: int8 costs two points of ADD there.
    "refiner": ("/photo/", "/render.1/", "/compare.1/", "/context.0/"),
}


@dataclass
class SdPoseNetworks:
    """The networks of a run. Their field names are the names of their files in the model directory."""

    detector: Detector
    pose: PoseNet
    refiner: RefinerNet
    refiner_calibration: dict[str, float]  # corrects this refiner's output at inference

    @classmethod
    def from_run(cls, run: TrainingRun) -> Self:
        """Initialize from the model that `run.config.init` names.

        With `imagenet`, only the backbones are pretrained, and a refiner that is not trained is the pretrained one.
        """
        config = run.config
        torch.manual_seed(config.seed)
        parent = ModelDirectory.open(config.init_directory, "sdpose")
        from_imagenet = config.init == "imagenet"
        detector = initialize_detector(config, run.objects, None if from_imagenet else parent)
        same_backbone = not from_imagenet and parent.config["net"]["trunk"] == config.net.trunk
        pose = PoseNet(config.net, len(run.objects), pretrained=not same_backbone)
        refiner = RefinerNet()
        if same_backbone:
            # Other heads or views reuse the tensors that match. The input size changes no tensor.
            same_architecture = parent.config["net"] | {"size": config.net.size} == asdict(config.net)
            load_pretrained_weights(pose, "pose", parent, run.objects, strict=same_architecture)
        trains_refiner = "refiner" in config.schedules
        if not (from_imagenet and trains_refiner):
            load_pretrained_weights(refiner, "refiner", parent, run.objects)
        calibration = config.export.refiner_calibration
        if not trains_refiner:
            calibration = {key: parent.networks[key] for key in calibration}
        return cls(detector, pose, refiner, calibration)

    def make_stage(self, name: str, run: TrainingRun, sources: Sources) -> Stage:
        """Return the stage `name` of `run`, which samples from `sources`."""
        config = run.config
        if name == "translator" and self.pose.translator is not None:
            return TranslatorStage(self.pose.translator, sources.mixed, run.objects, config.net.size, config.translator)
        if name == "detector":
            return DetectorStage(self.detector, sources.mixed, config.detector)
        if name == "refiner":
            return RefinerStage(self.refiner, sources.composite, config.refiner, sources.split)
        return PoseStage(self.pose, sources.mixed, run.objects, all_views=name == "fusion")

    def describe_networks(self, run: TrainingRun) -> dict[str, Any]:
        """Return the `networks` entry of model.json."""
        return {
            "method": "sdpose",
            "detector_side": self.detector.longer_side,
            "crop_size": run.config.net.size,
            "views": run.config.net.views,
            "branches": run.config.net.branches,
            **self.refiner_calibration,
        }

    def export_files(self, run: TrainingRun, sources: Sources) -> dict[str, bytes]:
        """Return the network files by name. `sources` supplies the int8 calibration samples."""
        int8 = run.config.export.int8
        rng = np.random.default_rng(0)
        torch.manual_seed(0)
        label_batches = np.arange(64).reshape(8, 8) % len(run.objects)
        crops = [sources.mixed.sample_crops(labels, self.pose.config.size, rng) for labels in label_batches]
        pose_samples = [name_inputs("pose", batch.image, batch.label) for batch in crops]
        refiner_stage = RefinerStage(self.refiner, sources.composite, run.config.refiner)
        refiner_samples = [name_inputs("refiner", *refiner_stage.sample_inputs(8, rng)) for _ in range(12)]
        graphs = {
            "detector": export_detector(self.detector, sources.mixed, int8),
            "pose": export_onnx(PoseGraph(self.pose), pose_samples[0], (0,)),
            "refiner": export_onnx(Graph(self.refiner, 1), refiner_samples[0], (0,)),
        }
        if int8:
            graphs["pose"] = quantize_graph(graphs["pose"], INT8_SCOPES["pose"], pose_samples)
            graphs["refiner"] = quantize_graph(graphs["refiner"], INT8_SCOPES["refiner"], refiner_samples)
        files = serialize_networks(vars(self), graphs)
        if len(views := self.pose.config.views) > 1 and "rgb" in views:
            files["pose_rgb.onnx"] = export_rgb_branch(self.pose, graphs["pose"], pose_samples, int8)
        return files


def initialize_detector(config: TrainingConfig, objects: list[RigidObject], parent: ModelDirectory | None) -> Detector:
    """Return a detector of `objects` with `parent`'s weights, or an ImageNet backbone if the architectures differ."""
    if parent is None or parent.config["detector"]["config"] != config.detector.config:
        return Detector(config.detector.config, len(objects), pretrained=True)
    detector = Detector(config.detector.config, len(objects))
    load_pretrained_weights(detector, "detector", parent, objects)
    return detector


def export_rgb_branch(pose: PoseNet, pose_graph: bytes, samples: list[Inputs], int8: bool) -> bytes:
    """Return the RGB branch of `pose` as an ONNX graph that uses the weights in its exported `pose_graph`."""
    graph = export_onnx(RgbPoseGraph(pose), samples[0], (0,))
    graph = quantize_graph(graph, INT8_SCOPES["pose"], samples) if int8 else graph
    return reference_weights(graph, "pose.onnx", pose_graph)


def export_detector(detector: Detector, source: Source, int8: bool) -> bytes:
    """Return `detector` as an ONNX graph for any image size, calibrated on windows of `source` if `int8`."""
    windows = source.sample_windows(24, detector.longer_side // 64 * 32, np.random.default_rng(0))
    samples = [name_inputs("detector", window.image[None]) for window in windows]
    graph = export_onnx(Graph(detector, 2), samples[0], (2, 3))
    return quantize_graph(graph, INT8_SCOPES["detector"], samples) if int8 else graph
