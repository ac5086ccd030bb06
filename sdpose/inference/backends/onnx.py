"""The CPU back end: networks on ONNX Runtime, crops in OpenCV, and rendering and optimization in Numba."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import onnxruntime
from threadpoolctl import ThreadpoolController

from sdpose.cpus import count_usable_cpus, limit_opencv_threads
from sdpose.data.model_directory import ModelDirectory
from sdpose.data.network_spec import REFINER_INPUT_CHANNEL_COUNT, WEIGHT_SOURCES
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.pose_optimization import solve_pose_update
from sdpose.inference.backends.interface import Network
from sdpose.inference.flow import FlowCorrespondences, FlowFit, FlowQuery
from sdpose.inference.types import Observation
from sdpose.render.rasterizer import render_gbuffer
from sdpose.render.reference import average_cells

# `import sdpose` disables the uploader. This covers a program that imported ONNX Runtime before that.
onnxruntime.disable_telemetry_events()
_THREAD_POOLS = ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread: the matrices are small, and its idle threads would compete with the networks."""
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        yield


class OnnxNetwork:
    """An ONNX graph as a callable."""

    def __init__(self, content: bytes, external_files: dict[str, bytes] | None = None) -> None:
        """Keep the serialized graph `content`, and by name the contents of the `external_files` that it references."""
        self._sources = content, external_files or {}
        limit_opencv_threads()  # every network's input is warped by OpenCV

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        """The session. It is created on first use, because that is slow and some graphs are seldom run."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Several sessions alternate with NumPy, so idle threads must not spin.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # By default, the pool is sized and pinned by the host's cores, whatever this process may use.
        options.intra_op_num_threads = count_usable_cpus()
        content, external_files = self._sources
        for name, data in external_files.items():
            options.add_external_initializers_from_files_in_memory([name], [data], [len(data)])
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    def __call__(self, **inputs: np.ndarray) -> list[np.ndarray]:
        """Return the graph's outputs in order; `inputs` that it does not declare are ignored."""
        return self.session.run(None, {node.name: inputs[node.name] for node in self.session.get_inputs()})


class OnnxBackend:
    """A `Backend` that needs no PyTorch."""

    description = "cpu (onnx)"
    max_batch_size = 16

    def load_network(self, model: ModelDirectory, name: str) -> Network:
        """See `Backend`."""
        external_names = [f"{WEIGHT_SOURCES[name]}.onnx"] if name in WEIGHT_SOURCES else []
        return OnnxNetwork(
            model.read(f"{name}.onnx"), {file_name: model.read(file_name) for file_name in external_names}
        )

    def warp_crops(self, observation: Observation, crop_cameras: Sequence[CropCamera]) -> np.ndarray:
        """See `Backend`."""
        return make_image_batch([crop.warp_image(observation.image, observation.camera) for crop in crop_cameras])

    def fit_flows(
        self, network: Network, flow_gain: float, observation: Observation, queries: Sequence[FlowQuery]
    ) -> list[FlowFit]:
        """See `Backend`."""
        gbuffers = [render_gbuffer(query.mesh, query.crop_from_obj, query.crop_camera.camera) for query in queries]
        renders = np.stack([gbuffer[..., :REFINER_INPUT_CHANNEL_COUNT].transpose(2, 0, 1) for gbuffer in gbuffers])
        crops = self.warp_crops(observation, [query.crop_camera for query in queries])
        fits = []
        for query, gbuffer, output in zip(queries, gbuffers, network(photo=crops, render=renders)[0], strict=True):
            cells = average_cells(gbuffer, float(query.center_crop[2]))
            correspondences = FlowCorrespondences.decode(query, cells, output.transpose(1, 2, 0), flow_gain)
            fits.append(FlowFit(correspondences, *solve_pose_update([correspondences.residuals], query.center_crop)))
        return fits


def make_image_batch(images: list[np.ndarray]) -> np.ndarray:
    """Stack RGB uint8 `images` `(H, W, 3)` into float32 `(B, 3, H, W)` in [0, 1]."""
    return np.ascontiguousarray(np.stack(images).transpose(0, 3, 1, 2)) / np.float32(255)
