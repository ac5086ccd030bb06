import json
import resource
import subprocess
import sys

import numpy as np
import pytest
import torch
import trimesh
from safetensors.torch import load_file

from sdpose import PoseEstimator
from sdpose.models.refiner import RefinerNet
from sdpose.training import loop
from sdpose.training.config import RefinerStageConfig, Schedule
from sdpose.training.loop import train_stage
from sdpose.training.stages.refiner import RefinerStage

STAGES = ["translator", "pose", "fusion", "detector", "refiner"]
STRICT_DETECTION = "export.spare_scores=[0.95,0.99]"  # searching an untrained detector's boxes is slow
CPU = torch.device("cpu")


@pytest.fixture
def enable_interrupts(monkeypatch):
    """Return a function after which each stage saves at every step, and is interrupted after its first save."""
    save = loop.save_checkpoint
    interrupted_paths = set()

    def save_and_interrupt(path, *arguments):
        save(path, *arguments)
        if path not in interrupted_paths:
            interrupted_paths.add(path)
            raise KeyboardInterrupt

    def enable():
        monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", -1)
        monkeypatch.setattr(loop, "save_checkpoint", save_and_interrupt)

    return enable


def test_resumed_stage_is_bit_identical_to_an_uninterrupted_one(composite_source, enable_interrupts, tmp_path):
    def train(directory_name):
        torch.manual_seed(0)
        path = tmp_path / directory_name / "refiner.safetensors"
        train_stage(
            RefinerStage(RefinerNet(), composite_source, RefinerStageConfig()),
            path,
            Schedule(12, 4, 1e-2, 1),
            None,
            0,
            CPU,
        )
        return load_file(path)

    expected = train("a")
    enable_interrupts()
    with pytest.raises(KeyboardInterrupt):
        train("b")
    assert all(torch.equal(tensor, expected[name]) for name, tensor in train("b").items())


def test_time_budget_replaces_the_sample_count(composite_source, tmp_path):
    stage = RefinerStage(RefinerNet(), composite_source, RefinerStageConfig())
    progress = train_stage(stage, tmp_path / "refiner.safetensors", Schedule(10**9, 2, 1e-3, 1), 0.01, 0, CPU)
    assert progress.fraction == 1 and progress.samples < 100


def test_run_resumes_in_every_stage_and_exports_a_relocatable_model(
    run_cli, enable_interrupts, synthetic_dataset, demo_directory, tmp_path
):
    trimesh.creation.cylinder(0.02, 0.08, sections=32).apply_translation((0.4, 0, 0)).export(tmp_path / "pin.stl")
    arguments = (
        "train",
        "--dataset",
        synthetic_dataset,
        "--mesh",
        "pin.stl",
        "--units",
        "m",
        "--preset",
        "tiny",
        "--out",
        "model",
    )
    arguments += (f"split.folder={synthetic_dataset / 'test'}", "export.flow_gain=1.2", STRICT_DETECTION)
    enable_interrupts()
    for stage in STAGES:
        status, _, log = run_cli(*arguments)
        assert status == 130 and (tmp_path / "model" / "work" / f"{stage}.safetensors").exists()
        assert not (tmp_path / "model" / "model.json").exists()
    assert "pin: 40.0 × 40.0 × 80.0 mm" in log and "continuous about one axis" in log and "random colors" in log
    status, output, log = run_cli(*arguments)
    assert ("Next: sdpose infer" in output) != ("not usable yet" in log)
    assert status == 0 and (tmp_path / "model" / "samples.png").exists()
    stage_records = json.loads((tmp_path / "model" / "model.json").read_text())["training"]["stages"]
    assert {name: stage["samples"] for name, stage in stage_records.items()} == dict(
        zip(STAGES, (8, 27, 4, 4, 8), strict=True)
    )
    assert json.loads((tmp_path / "model" / "model.json").read_text())["networks"]["flow_gain"] == 1.2
    assert len(list((tmp_path / "model" / "work" / "tensorboard").iterdir())) == 5

    status, _, log = run_cli(*arguments, "seed=1")
    assert status == 2 and "differs in seed" in log
    moved_directory = (tmp_path / "model").rename(tmp_path / "moved")
    assert [obj.name for obj in PoseEstimator.load(moved_directory).objects if obj.mesh] == ["widget", "pin"]
    assert run_cli("infer", demo_directory / "widget.jpg", "--model", moved_directory)[0] == 0


def test_more_minutes_continue_a_finished_run(run_cli, demo_directory, tmp_path):
    arguments = ["train", "--mesh", demo_directory / "widget.ply", "--preset", "tiny", "--out", "model"]
    arguments += ["--method", "retrieval", "detector.schedule.samples=0", "export.check_pictures=0"]
    sample_counts = []
    for minutes in (0.01, 0.02, 0.02):
        assert run_cli(*arguments, "--minutes", minutes)[0] == 0
        stages = json.loads((tmp_path / "model" / "model.json").read_text())["training"]["stages"]
        sample_counts.append(stages["translator"]["samples"])
    assert 0 < sample_counts[0] < sample_counts[1] == sample_counts[2]
    first, second = (load_file(tmp_path / f"model/work/translator{suffix}.safetensors") for suffix in ("", "_2"))
    counter = "stage/net.stem.0.1.num_batches_tracked"
    assert second[counter] > first[counter]
    status, _, log = run_cli(*arguments, "--minutes", 0.015)
    assert status == 2 and "differs in --minutes" in log


def test_non_empty_output_directory_is_rejected_and_unchanged(run_cli, demo_directory, tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    status, _, log = run_cli("train", "--mesh", demo_directory / "widget.ply", "--preset", "tiny", "--out", tmp_path)
    assert status == 2 and "not empty" in log and [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_two_ranks_resume_a_single_process_checkpoint(run_cli, enable_interrupts, demo_directory, tmp_path):
    arguments = ["train", "--mesh", str(demo_directory / "widget.ply"), "--preset", "tiny", "--out", "model"]
    arguments += ["translator.schedule.samples=12", "export.check_pictures=0", "export.int8=false", "pose.samples=9"]
    enable_interrupts()
    assert run_cli(*arguments)[0] == 130
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    process = subprocess.run([*torchrun, "-m", "sdpose", *arguments], capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stderr
    stage_records = json.loads((tmp_path / "model" / "model.json").read_text())["training"]["stages"]
    assert stage_records["translator"]["samples"] == 4 + 2 * 4 and all(
        stage["hardware"].startswith("2 ×") for stage in stage_records.values()
    )


def test_failed_write_keeps_the_last_checkpoint(composite_source, enable_interrupts, tmp_path):
    def train():
        train_stage(
            RefinerStage(RefinerNet(), composite_source, RefinerStageConfig()),
            path,
            Schedule(6, 2, 1e-3, 1),
            None,
            0,
            CPU,
        )

    path, limits = tmp_path / "refiner.safetensors", resource.getrlimit(resource.RLIMIT_FSIZE)
    enable_interrupts()
    with pytest.raises(KeyboardInterrupt):
        train()
    original_content = path.read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(original_content) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="refiner.safetensors can't be written"):
            train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == original_content and [file for file in tmp_path.iterdir() if file.is_file()] == [path]


def test_training_is_finite_for_minimal_large_and_dense_meshes(run_cli, tmp_path):
    trimesh.creation.box((30, 50, 80)).export(tmp_path / "box.stl")
    trimesh.creation.cone(400, 1450).export(tmp_path / "mast.stl")
    trimesh.creation.icosphere(8).apply_scale((40, 30, 20)).export(tmp_path / "scan.ply")
    arguments = "--preset", "tiny", "--stages", "pose", "--init", "Shipped", "--out", "model"
    status, _, log = run_cli("train", "--mesh", "box.stl", "mast.stl", "scan.ply", *arguments)
    assert status == 0 and "scan: 80.0 × 60.0 × 40.0 mm, diameter 80.0 mm; symmetry: 4" in log
    for index in range(3):
        views = np.load(tmp_path / "model" / "work" / "sprites" / f"{index:03d}.npy")["maps"]
        assert (views[:, 6] > 127).mean((1, 2)).min() > 0.08
    assert all(x.isfinite().all() for x in load_file(tmp_path / "model" / "work" / "pose.safetensors").values())
