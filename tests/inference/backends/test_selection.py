import json
import subprocess
import sys

import pytest

from sdpose import InputError
from sdpose.inference.backends import selection


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr(selection, "_has_cuda_driver", lambda: False)


@pytest.mark.parametrize(
    ("device", "backend", "message"),
    [("cuda", "auto", "no NVIDIA driver"), ("cuda", "onnx", "only on the CPU"), ("gpu", "auto", "device is 'gpu'")],
)
def test_unavailable_device_raises_input_error(no_driver, device, backend, message):
    with pytest.raises(InputError, match=message):
        selection.select_backend(device, backend)


def test_missing_package_is_an_error_only_if_torch_is_requested(monkeypatch):
    monkeypatch.setattr(selection, "_has_cuda_driver", lambda: True)
    monkeypatch.setattr(selection, "TORCH_BACKEND_PACKAGES", ("absent_package",))
    assert selection.select_backend().description == "cpu (onnx)"
    with pytest.raises(InputError, match="needs absent_package"):
        selection.select_backend("cpu", "torch")


def test_driver_without_gpu_selects_cpu_unless_cuda_is_requested(monkeypatch):
    monkeypatch.setattr(pytest.importorskip("torch").cuda, "is_available", lambda: False)
    monkeypatch.setattr(selection, "_has_cuda_driver", lambda: True)
    assert selection.select_backend().description == "cpu (onnx)"
    with pytest.raises(InputError, match="finds no GPU"):
        selection.select_backend("cuda")


def test_output_names_device(no_driver, run_cli, demo_directory):
    assert json.loads(run_cli("infer", demo_directory / "widget.jpg", "--json")[1])["device"] == "cpu (onnx)"
    assert run_cli("infer", demo_directory / "widget.jpg", "--device", "cuda")[0] == 2


def test_torch_back_end_needs_no_detectron2(demo_directory):
    pytest.importorskip("torch")
    script = "import sys; sys.modules['detectron2'] = None; from sdpose.cli import main; main(sys.argv[1:])"
    arguments = ["infer", demo_directory / "widget.jpg", "--json", "--device", "cpu", "--backend", "torch"]
    record = json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments]))
    assert record["device"] == "cpu (torch)" and [pose["name"] for pose in record["poses"]] == ["widget"]
