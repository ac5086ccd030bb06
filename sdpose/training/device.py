"""Selection of the training device and its precision."""

import ctypes
import os
import platform
from datetime import timedelta

import torch
import torch.distributed as dist

from sdpose.cpus import count_usable_cpus, limit_opencv_threads
from sdpose.training.distributed import get_world_size


def set_up_device() -> torch.device:
    """Return a CUDA device if available, else the CPU. Under `torchrun`, also join the process group."""
    torch.set_num_threads(min(torch.get_num_threads(), count_usable_cpus()))  # PyTorch ignores the cgroup quota
    limit_opencv_threads()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "WORLD_SIZE" in os.environ and not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=2))
    if platform.libc_ver()[0] == "glibc":  # by default, malloc maps new pages for every large tensor
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
    return device


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, else float32, which is faster than emulation."""
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    """Return an autocast context for the compute dtype of `device`."""
    return torch.autocast(device.type, torch.bfloat16, enabled=select_compute_dtype(device) == torch.bfloat16)


def get_cache_budget_bytes(device: torch.device) -> int:
    """Return how much memory of `device` cached training data may use: 0 on a CPU."""
    return torch.cuda.get_device_properties(device).total_memory // 6 if device.type == "cuda" else 0


def describe_hardware(device: torch.device) -> str:
    """Return the process count, the name of `device` and its compute dtype."""
    thread_count = torch.get_num_threads()
    name = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{thread_count} {platform.machine()} core(s)"
    )
    return f"{get_world_size()} × {name}, {str(select_compute_dtype(device)).removeprefix('torch.')}"
