import os
import subprocess
import sys

from sdpose.data.model_directory import ModelDirectory
from sdpose.inference.backends import onnx


def run_python(script):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True).stdout


def test_telemetry_is_disabled_before_onnx_runtime_is_imported():
    # The finder stops the process, so ONNX Runtime never starts with telemetry on.
    script = """
import os, sys
class Finder:
    def find_spec(name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))
            sys.exit()
sys.meta_path.insert(0, Finder)
import sdpose.inference.backends.onnx
"""
    assert run_python(script) == "1\n"


def test_telemetry_events_are_disabled_if_onnx_runtime_was_imported_first():
    script = """
import sys, unittest.mock
onnxruntime = sys.modules["onnxruntime"] = unittest.mock.Mock()
import sdpose.inference.backends.onnx
print(onnxruntime.disable_telemetry_events.call_count)
"""
    assert run_python(script) == "1\n"


def test_session_has_one_thread_per_usable_cpu(monkeypatch):
    monkeypatch.setattr(onnx, "count_usable_cpus", lambda: 3)
    network = onnx.OnnxNetwork(ModelDirectory.open().read("refiner.onnx"))
    assert network.session.get_session_options().intra_op_num_threads == 3
