import configparser
import subprocess
import sys
from pathlib import Path

import pytest

from sdpose.cli import COMMANDS, build_command_parser, build_main_parser, main

REPOSITORY_ROOT = Path(__file__).parents[2]


def run_without_modules(module_names, *arguments, cwd):
    """Run `sdpose *arguments` in a new process in which importing any of `module_names` fails."""
    script = f"import sys; sys.modules |= dict.fromkeys({module_names}); from sdpose.cli import main; sys.exit(main())"
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)


@pytest.mark.parametrize("command", [None, *COMMANDS])
def test_every_option_has_help_text(command):
    parser = build_command_parser(command) if command else build_main_parser()
    assert [action.dest for action in parser._actions if not action.help] == []
    assert parser.description in parser.format_help()


@pytest.mark.parametrize("arguments", [[], *([command] for command in COMMANDS)])
def test_version_option_prints_package_version(arguments, capsys):
    setup = configparser.ConfigParser()
    setup.read(REPOSITORY_ROOT / "setup.cfg")
    with pytest.raises(SystemExit) as exit_info:
        main([*arguments, "--version"])
    assert exit_info.value.code == 0
    assert capsys.readouterr().out == f"sdpose {setup['metadata']['version']}\n"


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("infer nothing.png", "nothing.png does not exist"),
        ("infer nothing.mp4", "be opened"),
        ("infer a.png --model .", "no model.json"),
        ("infer a.png --objects dog", "ape"),
        ("evaluate .", "no directory test"),
        ("evaluate . --results a.csv --gt-boxes", "--results"),
        ("train --out a", "--mesh"),
        ("train --out a --mesh MESH net.sise=3", "net.sise"),
        ("train --out a --mesh MESH net.views=[rgb,hue]", "sketch"),
        ("train --out a --mesh MESH --preset papers", "paper, "),
        ("train --out a --mesh MESH --color rouge", "not a color"),
    ],
)
def test_invalid_input_prints_one_error_line(command_line, expected_message, run_cli, demo_directory, tmp_path):
    arguments = [demo_directory / "widget.ply" if item == "MESH" else item for item in command_line.split()]
    status, stdout, stderr = run_cli(*arguments)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert expected_message in stderr
    assert not any(tmp_path.iterdir())


def test_inference_runs_without_training_libraries_or_scipy_stats(tmp_path):
    module_names = ["torch", "detectron2", "pyrender", "OpenGL", "kornia", "timm", "onnx", "omegaconf", "scipy.stats"]
    process = run_without_modules(module_names, "demo", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert "widget" in process.stdout


def test_help_runs_without_numpy(tmp_path):
    process = run_without_modules(["numpy"], "infer", "--help", cwd=tmp_path)
    assert process.returncode == 0, process.stderr


def test_training_without_detectron2_explains_installation(demo_directory, tmp_path):
    arguments = "train", "--mesh", demo_directory / "widget.ply", "--out", "model"
    process = run_without_modules(["detectron2"], *arguments, cwd=tmp_path)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert "detectron2" in process.stderr and "make env" in process.stderr


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("tools/benchmark.py", "benchmark"),
        ("tools/download.py", "download"),
        ("tools/evaluate.py", "evaluate"),
        ("tools/infer.py", "infer"),
        ("tools/train_net.py", "train"),
        ("render/generate.py", "render"),
    ],
)
def test_script_runs_its_command(script, command):
    process = subprocess.run([REPOSITORY_ROOT / script, "--help"], capture_output=True, text=True, check=True)
    assert f"usage: sdpose {command}" in process.stdout
