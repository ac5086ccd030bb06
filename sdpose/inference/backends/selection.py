"""Selects the back end for a device."""

import ctypes
from contextlib import suppress
from importlib.util import find_spec

from sdpose.errors import InputError
from sdpose.inference.backends.interface import Backend
from sdpose.inference.backends.onnx import OnnxBackend

DEVICES = ("auto", "cpu", "cuda")
BACKENDS = ("auto", "onnx", "torch")
TORCH_BACKEND_PACKAGES = ("torch", "torchvision", "kornia", "timm", "onnx", "safetensors")


def select_backend(device: str = "auto", backend: str = "auto") -> Backend:
    """Return `backend` on `device`. By default that is PyTorch if it finds a GPU, else ONNX Runtime on the CPU."""
    for name, value, choices in (("device", device, DEVICES), ("backend", backend, BACKENDS)):
        if value not in choices:
            raise InputError(f"{name} is {value!r}; choose from {', '.join(choices)}")
    if (device, backend) == ("cuda", "onnx"):
        raise InputError("the onnx back end runs only on the CPU; choose the torch back end for the device cuda")
    if device == "cuda" and not _has_cuda_driver():
        raise InputError("the device is cuda, but no NVIDIA driver is installed; choose the device cpu")
    missing_packages = [name for name in TORCH_BACKEND_PACKAGES if find_spec(name) is None]
    if missing_packages and (device == "cuda" or backend == "torch"):
        raise InputError(f"the torch back end needs {', '.join(missing_packages)}; run `pip install '.[torch]'`")

    # Importing PyTorch takes seconds, so it is asked for a GPU only where there is a driver.
    may_use_cuda = device != "cpu" and backend != "onnx" and not missing_packages and _has_cuda_driver()
    if not may_use_cuda and backend != "torch":
        return OnnxBackend()
    from sdpose.inference.backends.pytorch import TorchBackend, is_cuda_available

    if may_use_cuda and is_cuda_available():
        return TorchBackend("cuda")
    if device == "cuda":
        raise InputError(
            "the device is cuda, but PyTorch finds no GPU; install its CUDA build, or choose the device cpu"
        )
    return TorchBackend("cpu") if backend == "torch" else OnnxBackend()


def _has_cuda_driver() -> bool:
    for library in ("libcuda.so.1", "nvcuda.dll"):
        with suppress(OSError):
            ctypes.CDLL(library)
            return True
    return False
