import subprocess
import sys

import pytest

from sdpose import InputError, train_model
from sdpose.cli.train import format_config_help
from sdpose.training.config import load_training_config
from sdpose.training.trainer import select_stages


def test_train_model_runs_in_a_script_without_a_main_guard(demo_directory, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from sdpose import train_model\n"
        f"mesh = {str(demo_directory / 'widget.ply')!r}\n"
        "print(train_model(mesh, 'model', preset='tiny', stages=['translator']).resolve())\n"
    )
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.stdout.splitlines() == [str(tmp_path / "model")], process.stderr
    assert [path.stem for path in tmp_path.glob("model/work/*.safetensors")] == ["translator"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"minutes": 0}, "minutes is 0"),
        ({"up": "w"}, "up"),
        ({"stages": "descriptor"}, "there is no stage descriptor"),
        ({"preset": "huge"}, "there is no preset huge"),
        ({"overrides": ["export.flow_gain=0"]}, "export.flow_gain is 0"),
        ({"objects": ["ape"]}, "there are no objects"),
    ],
)
def test_train_model_rejects_invalid_arguments_before_writing(arguments, message, demo_directory, tmp_path):
    with pytest.raises(InputError, match=message):
        train_model([demo_directory / "widget.ply"], tmp_path / "model", **arguments)
    assert not (tmp_path / "model").exists()


def test_select_stages_adds_dependencies_in_training_order():
    assert select_stages(["translator", "pose", "fusion", "detector"], ["fusion"]) == ["translator", "pose", "fusion"]


def test_config_help_lines_are_valid_overrides_that_give_the_defaults():
    overrides = [line.strip() for line in format_config_help().splitlines()[1:]]
    assert "export.flow_gain=1.4" in overrides
    assert load_training_config(overrides=overrides) == load_training_config()


def test_importing_the_config_does_not_import_pytorch():
    code = "import sys, sdpose.training.config; sys.exit(bool({'torch', 'omegaconf'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
