import numpy as np
import pytest
import torch

from sdpose.training.data import record_store
from sdpose.training.data.record_store import RecordStore


@pytest.mark.parametrize("cache_budget_bytes", [0, 10**9])
def test_records_come_whole_from_the_requested_files(cache_budget_bytes, tmp_path, monkeypatch, rng):
    monkeypatch.setattr(record_store, "get_cache_budget_bytes", lambda device: cache_budget_bytes)
    paths = [tmp_path / f"{index}.npy" for index in range(3)]
    for index, path in enumerate(paths):
        rows = [((index, row, 0, 0), 10 * index + row) for row in range(index + 2)]
        np.save(path, np.array(rows, [("key", np.uint8, 4), ("value", np.float32)]))
    file_indices = rng.integers(3, size=100)
    fields = RecordStore(paths).sample_records(file_indices, rng, torch.device("cpu"))
    assert fields["key"][:, 0].tolist() == file_indices.tolist()
    assert fields["value"].tolist() == (10 * fields["key"][:, 0] + fields["key"][:, 1]).tolist()
    assert len(fields["value"].unique()) == 9
