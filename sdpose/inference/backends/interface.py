"""What the pipeline requires of a back end."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from sdpose.data.model_directory import ModelDirectory
from sdpose.geometry.crop_camera import CropCamera
from sdpose.inference.flow import FlowFit, FlowQuery
from sdpose.inference.types import Observation

# Takes NumPy arrays, or results of `Backend.warp_crops`, by the names in `ONNX_INPUT_NAMES`.
type Network = Callable[..., list[np.ndarray]]


class Backend(Protocol):
    """The batched operations of inference. Every decision on their results is made above this interface."""

    @property
    def description(self) -> str:
        """The device and the library, such as `cpu (onnx)`."""

    @property
    def max_batch_size(self) -> int:
        """The number of crops per network call that bounds memory."""

    def load_network(self, model: ModelDirectory, name: str) -> Network:
        """Return the network `name` of `model`."""

    def warp_crops(self, observation: Observation, crop_cameras: Sequence[CropCamera]) -> Any:
        """Return the crops `(B, 3, S, S)` of the image of `observation` in [0, 1], as an input for a network."""

    def fit_flows(
        self, network: Network, flow_gain: float, observation: Observation, queries: Sequence[FlowQuery]
    ) -> list[FlowFit]:
        """Render `queries`, compare them with `observation` by the refiner `network`, and solve for pose updates."""
