"""The networks of a retrieval model: their initialization, stages and exported files."""

from dataclasses import dataclass
from typing import Any, Self

import torch

from sdpose.data.model_directory import ModelDirectory
from sdpose.data.network_spec import TEMPLATE_SIZE
from sdpose.detection.maskrcnn import Detector
from sdpose.errors import InputError
from sdpose.inference.backends.onnx import OnnxNetwork
from sdpose.inference.templates import Templates
from sdpose.models.descriptor import Descriptor
from sdpose.models.graphs import Graph
from sdpose.models.translator import Translator
from sdpose.models.weights import load_pretrained_weights
from sdpose.training.data.sources import Sources
from sdpose.training.export import export_onnx, name_inputs, serialize_networks
from sdpose.training.methods.sdpose import export_detector, initialize_detector
from sdpose.training.run_directory import TrainingRun
from sdpose.training.stages.base import Stage
from sdpose.training.stages.descriptor import DescriptorStage, QuerySource
from sdpose.training.stages.detector import DetectorStage
from sdpose.training.stages.translator import TranslatorStage


@dataclass
class RetrievalNetworks:
    """The networks of a run. Their field names are the names of their files in the model directory."""

    translator: Translator | None
    descriptor: Descriptor
    detector: Detector | None  # if None, inference uses the pretrained detector

    @classmethod
    def from_run(cls, run: TrainingRun) -> Self:
        """Initialize from `run.config.init`. With `imagenet`, the translator and the descriptor are random."""
        config = run.config
        channels = config.channels
        torch.manual_seed(config.seed)
        networks = cls(
            Translator(0, channels) if config.retrieval.translate else None,
            Descriptor(channels, TEMPLATE_SIZE, config.descriptor.filters, config.descriptor.length),
            None,
        )
        if "detector" in config.schedules:
            networks.detector = initialize_detector(
                config, run.objects, None if config.init == "imagenet" else ModelDirectory.open()
            )
        parent = None if config.init == "imagenet" else ModelDirectory.open(config.init_directory, "retrieval")
        for name in ("translator", "descriptor"):
            net = getattr(networks, name)
            incomplete = net is not None and (
                not parent or load_pretrained_weights(net, name, parent, run.objects, strict=False)
            )
            if incomplete and name not in config.schedules:
                raise InputError(
                    f"the {name} is not trained, and {config.init} has no matching weights; set {name}.schedule.samples"
                )
        return networks

    def make_stage(self, name: str, run: TrainingRun, sources: Sources) -> Stage:
        """Return the stage `name` of `run`, which samples from `sources`."""
        config = run.config
        if name == "translator" and self.translator is not None:
            return TranslatorStage(self.translator, sources.mixed, run.objects, TEMPLATE_SIZE, config.translator)
        if name == "detector" and self.detector is not None:
            return DetectorStage(self.detector, sources.mixed, config.detector)
        query_sources = [QuerySource(config.descriptor.photographs, sources.mixed)]
        if config.descriptor.translations and self.translator is not None and config.channels == 3:
            query_sources.append(QuerySource(config.descriptor.translations, sources.composite, self.translator))
        return DescriptorStage(self.descriptor, query_sources, run.objects, config.sprites.poses, config.channels)

    def describe_networks(self, run: TrainingRun) -> dict[str, Any]:
        """Return the `networks` entry of model.json."""
        detector_entry = {"detector_side": self.detector.longer_side} if self.detector else {}
        return {"method": "retrieval", "channels": run.config.channels, **detector_entry}

    def export_files(self, run: TrainingRun, sources: Sources) -> dict[str, bytes]:
        """Return the network files and templates.npz by name. `sources` supplies the int8 calibration samples."""
        config = run.config
        example = torch.rand(2, run.config.channels, TEMPLATE_SIZE, TEMPLATE_SIZE)
        graphs = {"descriptor": export_onnx(Graph(self.descriptor, 1), name_inputs("descriptor", example), (0,))}
        if self.translator is not None:
            graphs["translator"] = export_onnx(Graph(self.translator, 1), name_inputs("translator", example), (0,))
        if self.detector is not None:
            graphs["detector"] = export_detector(self.detector, sources.mixed, config.export.int8)
        poses = config.sprites.poses
        network = OnnxNetwork(graphs["descriptor"])
        templates = Templates(
            poses.make_template_rotations(config.retrieval.subdivisions), poses.get_world_from_obj()[2]
        )
        for obj in run.objects:
            templates = templates.add_object(obj, network, config.channels)
        return serialize_networks(vars(self), graphs) | {"templates.npz": templates.as_bytes()}
