"""ONNX export, int8 quantization, and writing the model directory."""

import copy
import io
import logging
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import safetensors.torch
import torch
from onnxruntime import disable_telemetry_events, quantization
from torch import Tensor, nn

from sdpose.data.meshes import write_mesh
from sdpose.data.model_directory import ModelDirectory, compute_sha256
from sdpose.data.network_spec import ONNX_INPUT_NAMES
from sdpose.io.files import write_atomically
from sdpose.models.weights import fold_batch_norms, read_onnx_weights
from sdpose.training.checkpoint import Progress
from sdpose.training.data.sources import Sources
from sdpose.training.run_directory import TrainingRun

disable_telemetry_events()  # for a program that imported ONNX Runtime before sdpose

type Inputs = dict[str, Tensor]

QUANTIZED_OP_TYPES = ["Conv", "Add", "Relu", "MaxPool", "Resize"]
MIN_EXTERNAL_BYTES = 4096  # shape inference reads small tensors, which must stay in the graph


def name_inputs(network_name: str, *tensors: Tensor) -> Inputs:
    """Return `tensors`, on the CPU, keyed by the ONNX input names of the network `network_name`."""
    return {name: tensor.cpu() for name, tensor in zip(ONNX_INPUT_NAMES[network_name], tensors, strict=True)}


def export_onnx(graph: nn.Module, example: Inputs, dynamic_axes: tuple[int, ...]) -> bytes:
    """Return `graph` as ONNX, traced on the named inputs `example`, whose `dynamic_axes` may have any size."""
    graph = copy.deepcopy(graph).cpu().eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    fold_batch_norms(graph)  # folding here preserves the weights' names; the exporter would replace them
    content = io.BytesIO()
    axes = {name: {axis: f"axis{axis}" for axis in dynamic_axes} for name in example}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        inputs, names = tuple(example.values()), list(example)
        torch.onnx.export(graph, inputs, content, input_names=names, dynamic_axes=axes, opset_version=18, dynamo=False)  # type: ignore[arg-type]
    model = onnx.load_from_string(content.getvalue())
    for output in model.graph.output:  # the exporter declares the example's output shapes as fixed
        for dimension in output.type.tensor_type.shape.dim:
            dimension.Clear()
    return model.SerializeToString()


def quantize_graph(content: bytes, scopes: tuple[str, ...], samples: list[Inputs]) -> bytes:
    """Return the ONNX graph `content` in int8 for the nodes whose names contain one of `scopes`.

    Activation ranges are calibrated on `samples`.
    """

    class CalibrationReader(quantization.CalibrationDataReader):
        remaining = iter(samples)

        def get_next(self) -> dict | None:
            """Return the next sample, or None after the last."""
            return next(({name: x.numpy() for name, x in sample.items()} for sample in self.remaining), None)

    model = onnx.load_from_string(content)
    nodes = [
        node.name
        for node in model.graph.node
        if node.op_type in QUANTIZED_OP_TYPES and any(scope in node.name for scope in scopes)
    ]
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as directory:
            float_path, int8_path = Path(directory) / "float.onnx", Path(directory) / "int8.onnx"
            float_path.write_bytes(content)
            quantization.quantize_static(
                float_path,
                int8_path,
                CalibrationReader(),
                op_types_to_quantize=QUANTIZED_OP_TYPES,
                nodes_to_quantize=nodes,
                per_channel=True,
                reduce_range=True,  # 7-bit weights: CPUs without VNNI overflow on 8
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1},
            )
            return int8_path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def reference_weights(content: bytes, source_name: str, source: bytes) -> bytes:
    """Return the ONNX graph `content`, with each weight that the file `source_name` holds too as external data.

    `source` is the content of that file.
    """
    model = onnx.load_from_string(content)
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) >= MIN_EXTERNAL_BYTES and (offset := source.find(tensor.raw_data)) >= 0:
            onnx.external_data_helper.set_external_data(tensor, source_name, offset, len(tensor.raw_data))
            tensor.ClearField("raw_data")
    return model.SerializeToString()


def serialize_networks(nets: dict[str, nn.Module], graphs: dict[str, bytes]) -> dict[str, bytes]:
    """Return file contents by name: each of `graphs`, and the tensors of its network that it does not hold."""
    files: dict[str, bytes] = {}
    for name, graph in graphs.items():
        onnx_weights = read_onnx_weights(graph)
        other_tensors = {
            key: tensor.cpu().contiguous() for key, tensor in nets[name].state_dict().items() if key not in onnx_weights
        }
        files |= {f"{name}.onnx": graph, f"{name}.safetensors": safetensors.torch.save(other_tensors)}
    return files


def describe_training(run: TrainingRun, sources: Sources, progress: dict[str, list[Progress]]) -> dict[str, Any]:
    """Return model.json's record of the data of `run`, and of each stage's `progress` in each phase."""
    return {
        "data": {
            "rendered_scenes": 0 if run.config.split.folder else run.config.split.scenes,
            "views_per_object": run.view_cache_config.views,
            "other_meshes": [obj.name for obj in run.distractors],
            "generated_shapes": run.view_cache_config.shapes,
            "backgrounds": "generated" if run.backgrounds is None else "photographs and generated",
            "split": f"model-labelled real images of {run.unlabeled}" if run.unlabeled else run.config.split.folder,
            "split_objects": [run.objects[label].name for label in sources.split.available_labels]
            if sources.split
            else [],
        },
        "stages": {
            name: {
                "samples": sum(phase.samples for phase in phases),
                "seconds": round(sum(phase.seconds for phase in phases), 1),
                "hardware": phases[-1].hardware,
            }
            for name, phases in progress.items()
        },
        "camera_source": run.camera_source,
        "phase_count": len(run.read_phase_minutes()),
    }


def write_model_directory(
    run: TrainingRun, networks: dict[str, Any], files: dict[str, bytes], history: dict[str, Any]
) -> None:
    """Write `files`, the meshes, and then model.json, with the entries `networks` and `training` (`history`)."""
    directory = run.output_directory
    export = run.config.export
    offsets = {obj.obj_id: export.scan_offset for obj in run.dataset_objects}
    model = ModelDirectory(directory, run.objects, offsets, run.camera, networks, asdict(run.config), history, {})
    for name, content in files.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)
        model.files[name] = compute_sha256(content)
    for obj in run.objects:
        if export.dataset_meshes or obj not in run.dataset_objects:
            for path in write_mesh(directory / model.get_mesh_name(obj), obj.require_mesh()):
                model.files[path.relative_to(directory).as_posix()] = compute_sha256(path.read_bytes())
    model.save()
