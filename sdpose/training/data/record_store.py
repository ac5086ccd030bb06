"""Memory-mapped files of fixed-size records, written by worker processes and sampled at random."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from sdpose.io.files import write_atomically
from sdpose.synthesis.tensors import to_device
from sdpose.training.data.workers import run_in_workers
from sdpose.training.device import get_cache_budget_bytes


class RecordStore:
    """Structured arrays of one dtype, in the `.npy` files `paths`."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self._device_copy: torch.Tensor | None = None

    def sample_records(
        self, file_indices: np.ndarray, rng: np.random.Generator, device: torch.device
    ) -> dict[str, torch.Tensor]:
        """Sample one record from each file in `file_indices`; return one batched tensor on `device` per field."""
        counts = np.array([len(array) for array in self._arrays])
        row_indices = rng.integers(counts[file_indices])
        device_copy = self._get_device_copy(device)
        if device_copy is None:
            pairs = zip(file_indices, row_indices, strict=True)
            rows = [self._arrays[file_index][row_index, None].view(np.uint8) for file_index, row_index in pairs]
            records = torch.from_numpy(np.stack(rows)).to(device)
        else:
            records = device_copy[to_device((counts.cumsum() - counts)[file_indices] + row_indices, device, np.int64)]
        fields = {}
        for name, (dtype, offset, *_) in (self._arrays[0].dtype.fields or {}).items():
            field_bytes = records[:, offset : offset + dtype.itemsize]
            fields[name] = field_bytes.view(getattr(torch, dtype.base.name)).view(-1, *dtype.shape)
        return fields

    @cached_property
    def _arrays(self) -> list[np.memmap]:
        return [np.load(path, mmap_mode="c") for path in self.paths]

    def _get_device_copy(self, device: torch.device) -> torch.Tensor | None:
        """All records as bytes, if they fit in the device's cache budget; a GPU would otherwise wait for each batch."""
        if self._device_copy is None and sum(array.nbytes for array in self._arrays) < get_cache_budget_bytes(device):
            counts = [len(array) for array in self._arrays]
            self._device_copy = torch.empty(sum(counts), self._arrays[0].itemsize, dtype=torch.uint8, device=device)
            for rows, array in zip(self._device_copy.split(counts), self._arrays, strict=True):
                rows.copy_(torch.from_numpy(array.view(np.uint8)).view_as(rows))
        return self._device_copy


def write_missing_files(paths: Sequence[Path], factories: Sequence[Callable[[], np.ndarray]], title: str) -> None:
    """Write the array of each factory whose path does not exist, in parallel. `title` labels the progress bar."""
    pairs = zip(paths, factories, strict=True)
    run_in_workers([partial(_write_array, path, factory) for path, factory in pairs if not path.exists()], title)


def _write_array(path: Path, factory: Callable[[], np.ndarray]) -> None:
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, factory())
