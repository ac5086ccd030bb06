"""The PyTorch back end. The image is uploaded once, and crops, renders and flow fits are computed on the device."""

from collections.abc import Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sdpose.cpus import count_usable_cpus, limit_opencv_threads
from sdpose.data import network_spec
from sdpose.data.model_directory import ModelDirectory
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.pose import Pose
from sdpose.inference.backends.interface import Network
from sdpose.inference.backends.onnx import OnnxBackend
from sdpose.inference.backends.pytorch_optimizer import solve_flow_updates
from sdpose.inference.flow import FlowCorrespondences, FlowFit, FlowQuery, decode_refiner_output
from sdpose.inference.types import Observation
from sdpose.models.box_detector import BUILT_IN_CONFIGS
from sdpose.models.graphs import load_graph
from sdpose.render.rasterizer_torch import average_cells, render_gbuffers, upload_mesh

CUDA_BATCH_SIZE = 128
WARP_GRID_SIZE = 25  # points per side of a crop that the lens model projects; the others are interpolated


def is_cuda_available() -> bool:
    """Return whether PyTorch can use a GPU."""
    return torch.cuda.is_available()


class TorchNetwork:
    """The module `graph` of the network `name` as a callable on `device`, in half precision on a GPU."""

    def __init__(self, graph: nn.Module, name: str, device: torch.device) -> None:
        self.graph = graph.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.input_names = network_spec.ONNX_INPUT_NAMES[name]
        self.device = device
        self.uses_half_precision = device.type == "cuda"

    def __call__(self, **inputs: Any) -> list[np.ndarray]:
        """Return the outputs for `inputs`, which are arrays or tensors, as NumPy arrays."""
        tensors = (torch.as_tensor(inputs[name], device=self.device) for name in self.input_names)
        return [output.cpu().numpy() for output in self.run(*tensors)]

    @torch.inference_mode()
    def run(self, *inputs: Tensor) -> list[Tensor]:
        """Return the float32 outputs for `inputs` on the device."""
        with torch.autocast(self.device.type, torch.float16, enabled=self.uses_half_precision):
            return [output.float() for output in self.graph(*inputs)]


class TorchBackend:
    """A `Backend` on `device`: `cpu` or `cuda`."""

    def __init__(self, device: str) -> None:
        torch.set_num_threads(min(torch.get_num_threads(), count_usable_cpus()))  # PyTorch ignores the cgroup quota
        limit_opencv_threads()
        self.device = torch.device(device)
        self.description = f"cuda: {torch.cuda.get_device_name()} (torch)" if device == "cuda" else "cpu (torch)"
        self.max_batch_size = CUDA_BATCH_SIZE if device == "cuda" else OnnxBackend.max_batch_size
        self._images: WeakKeyDictionary[Observation, Tensor] = WeakKeyDictionary()

    def load_network(self, model: ModelDirectory, name: str) -> Network:
        """See `Backend`. Only its ONNX file describes a detector with a custom config, so that one runs on the CPU."""
        if name == "detector" and model.config["detector"]["config"] not in BUILT_IN_CONFIGS:
            return OnnxBackend().load_network(model, name)
        return TorchNetwork(load_graph(model, name), name, self.device)

    @torch.inference_mode()
    def warp_crops(self, observation: Observation, crop_cameras: Sequence[CropCamera]) -> Tensor:
        """See `Backend`. The filter is that of `CropCamera.warp_image`."""
        if observation not in self._images:
            pixels = torch.tensor(np.ascontiguousarray(observation.image), device=self.device)
            self._images[observation] = pixels.permute(2, 0, 1)[None] / 255
        camera, size = observation.camera, crop_cameras[0].camera.width
        uv = np.stack([crop.project_grid(camera, WARP_GRID_SIZE) for crop in crop_cameras])
        grids = self._upload(2 * (uv + 0.5) / (camera.width, camera.height) - 1).permute(0, 3, 1, 2)
        factors = np.array([crop.compute_supersampling_factor(camera) for crop in crop_cameras])
        crops = torch.empty(len(crop_cameras), 3, size, size, device=self.device)
        for factor in np.unique(factors).tolist():
            indices, side = torch.tensor(np.flatnonzero(factors == factor), device=self.device), factor * size
            # The grid spans the crop's edges, so the odd points of this one are the centers of the samples.
            grid = F.interpolate(grids[indices], 2 * side + 1, mode="bilinear", align_corners=True)[..., 1::2, 1::2]
            stacked = grid.permute(0, 2, 3, 1).flatten(0, 1)[None]
            samples = F.grid_sample(self._images[observation], stacked, align_corners=False)
            crops[indices] = F.avg_pool2d(samples, factor)[0].unflatten(1, (-1, size)).transpose(0, 1)
        return crops

    @torch.inference_mode()
    def fit_flows(
        self, network: Network, flow_gain: float, observation: Observation, queries: Sequence[FlowQuery]
    ) -> list[FlowFit]:
        """See `Backend`."""
        poses = self._upload([query.crop_from_obj.as_matrix()[:3] for query in queries])
        K = self._upload([query.crop_camera.camera.K for query in queries])
        centers = self._upload([query.center_crop for query in queries], torch.float64)
        crops = self.warp_crops(observation, [query.crop_camera for query in queries])
        meshes = [upload_mesh(query.mesh, self.device) for query in queries]
        gbuffers = render_gbuffers(meshes, poses, K, network_spec.REFINER_CROP_SIZE)
        (output,) = cast(TorchNetwork, network).run(crops, gbuffers[:, : network_spec.REFINER_INPUT_CHANNEL_COUNT])

        cells, output = (x.permute(0, 2, 3, 1) for x in (average_cells(gbuffers, centers[:, 2].float()), output))
        flow, whitening, visible, _ = decode_refiner_output(output.flatten(1, 2).double(), flow_gain, torch)
        points = cells[..., network_spec.GBUFFER_POINT].flatten(1, 2).double()
        weights = visible * (cells[..., network_spec.GBUFFER_COVERAGE].flatten(1) > 0)
        solutions = solve_flow_updates(points, flow, whitening, weights, K[:, 0, 0].double(), centers)
        results = zip(queries, *(x.cpu().numpy() for x in (cells, output, *solutions)), strict=True)
        return [
            FlowFit(FlowCorrespondences.decode(query, cell_means, prediction, flow_gain), Pose(R, t), information)
            for query, cell_means, prediction, R, t, information in results
        ]

    def _upload(self, values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=dtype, device=self.device)
