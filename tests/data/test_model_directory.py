import json
import shutil

import pytest

from sdpose import InputError, PoseEstimator
from sdpose.data.meshes import write_mesh
from sdpose.data.model_directory import PRETRAINED_DIRECTORIES, ModelDirectory


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(PRETRAINED_DIRECTORIES["sdpose"], tmp_path / "model")


def test_load_names_truncated_network_file(model_directory):
    (model_directory / "refiner.onnx").write_bytes((model_directory / "refiner.onnx").read_bytes()[:-100])
    with pytest.raises(InputError, match="refiner.onnx is truncated"):
        PoseEstimator.load(model_directory)


def test_load_rejects_newer_format(model_directory):
    (model_directory / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="upgrade"):
        PoseEstimator.load(model_directory)


def test_load_objects_ignores_mesh_with_same_id_and_other_bounds(widget, tmp_path):
    write_mesh(tmp_path / "obj_000001.ply", widget.mesh)
    assert [obj.name for obj in ModelDirectory.open().load_objects([tmp_path]) if obj.mesh] == ["widget"]


def copy_metadata(method, directory, edit):
    content = json.loads((PRETRAINED_DIRECTORIES[method] / "model.json").read_text())
    edit(content)
    (directory / "model.json").write_text(json.dumps(content))
    return content


def remove_optional_keys(content):
    content["networks"].pop("method", None)
    content["networks"].pop("flow_gain", None)
    content["networks"].pop("covariance_scale", None)
    content["camera"].pop("skew", None)
    content["config"]["export"].pop("spare_scores", None)


def set_optional_keys(content):
    content["networks"]["flow_gain"] = 1.1
    content["networks"]["covariance_scale"] = 2.0
    content["camera"]["skew"] = 0.5
    content["config"]["export"]["spare_scores"] = [0.1, 0.5]


def test_open_fills_in_format_1_defaults(tmp_path):
    copy_metadata("sdpose", tmp_path, remove_optional_keys)
    model = ModelDirectory.open(tmp_path)
    assert model.networks["method"] == "sdpose"
    assert model.networks["flow_gain"] == 1.4
    assert model.networks["covariance_scale"] > 0 and model.camera.skew == 0
    assert model.config["export"]["spare_scores"] == [0.08, 0.3]


def test_open_adds_no_flow_gain_without_refiner():
    assert "flow_gain" not in ModelDirectory.open(method="retrieval").networks


@pytest.mark.parametrize("method", PRETRAINED_DIRECTORIES)
def test_open_and_save_preserve_stored_values(method, tmp_path):
    expected = copy_metadata(method, tmp_path, set_optional_keys)
    model = ModelDirectory.open(tmp_path)
    (tmp_path / "model.json").unlink()
    model.save()
    assert json.loads((tmp_path / "model.json").read_text()) == expected


def test_model_loads_without_home_directory(monkeypatch):
    def fail_home_lookup():
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.delenv("SDPOSE_DATASETS")
    monkeypatch.setattr("pathlib.Path.home", fail_home_lookup)
    assert any(obj.mesh for obj in ModelDirectory.open().load_objects())


def test_model_loads_after_downloaded_meshes_are_deleted(monkeypatch, tmp_path):
    (tmp_path / "lmo" / "models").mkdir(parents=True)
    monkeypatch.setenv("SDPOSE_DATASETS", str(tmp_path))
    assert any(obj.mesh for obj in ModelDirectory.open().load_objects())
