"""6D object pose estimation in real images, trained from a mesh without labeled images."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sdpose.errors import InputError
    from sdpose.geometry.camera import Camera
    from sdpose.geometry.objects import RigidObject
    from sdpose.geometry.plane import Plane
    from sdpose.geometry.pose import Pose
    from sdpose.inference.config import InferenceConfig
    from sdpose.inference.retrieval import Retriever
    from sdpose.inference.types import Detection, Estimate, Observation
    from sdpose.io.images import read_image
    from sdpose.pipeline import PoseEstimator
    from sdpose.tracking import Tracker
    from sdpose.training.api import train_model as train_model

# ONNX Runtime uploads telemetry unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Omits `train_model`, so that `from sdpose import *` works without the training libraries.
__all__ = [
    "Camera",
    "Detection",
    "Estimate",
    "InferenceConfig",
    "InputError",
    "Observation",
    "Plane",
    "Pose",
    "PoseEstimator",
    "Retriever",
    "RigidObject",
    "Tracker",
    "read_image",
]

# Names are imported on first use, so that `--help` loads none of their dependencies.
_MODULE_BY_NAME = {
    "Camera": "geometry.camera",
    "Detection": "inference.types",
    "Estimate": "inference.types",
    "InferenceConfig": "inference.config",
    "InputError": "errors",
    "Observation": "inference.types",
    "Plane": "geometry.plane",
    "Pose": "geometry.pose",
    "PoseEstimator": "pipeline",
    "Retriever": "inference.retrieval",
    "RigidObject": "geometry.objects",
    "Tracker": "tracking",
    "read_image": "io.images",
    "train_model": "training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'sdpose' has no attribute '{name}'")
    return getattr(import_module(f"sdpose.{_MODULE_BY_NAME[name]}"), name)
