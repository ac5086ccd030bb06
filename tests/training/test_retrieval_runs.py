import json

import numpy as np

from sdpose import Retriever

TRAIN_ARGUMENTS = "train", "--method", "retrieval", "--out", "model"


def test_retrieval_model_with_trained_detector_can_be_evaluated(run_cli, synthetic_dataset, tmp_path):
    arguments = "--dataset", synthetic_dataset, "--preset", "tiny", f"split.folder={synthetic_dataset / 'test'}"
    status, output, _ = run_cli(
        *TRAIN_ARGUMENTS, *arguments, "descriptor.photographs=0.34", "descriptor.translations=0.34", "export.int8=false"
    )
    assert status == 0 and "unseen synthetic images" in output and (tmp_path / "model" / "detector.onnx").exists()
    assert (
        run_cli("evaluate", synthetic_dataset, "--method", "retrieval", "--model", "model", "--out", "scores")[0] == 0
    )
    scores = json.loads((tmp_path / "scores" / "scores.json").read_text())
    assert list(scores["angular_accuracy"]) == ["5", "10", "15", "20", "30", "40", "45"] and "add" in scores
    assert "nearest template" in (tmp_path / "scores" / "report.html").read_text()


def test_rgbd_retrieval_model_requires_depth_in_training_and_inference(
    run_cli, synthetic_dataset, demo_directory, tmp_path
):
    arguments = (
        "--dataset",
        synthetic_dataset,
        "--preset",
        "tiny",
        "retrieval.depth=true",
        "detector.schedule.samples=0",
    )
    status, _, log = run_cli(*TRAIN_ARGUMENTS, *arguments)
    assert status == 2 and "split.share=1" in log
    status, output, _ = run_cli(
        *TRAIN_ARGUMENTS, *arguments, f"split.folder={synthetic_dataset / 'test'}", "split.share=1"
    )
    assert status == 0 and "nearest template" in output
    assert Retriever.load(tmp_path / "model").match(np.zeros((64, 64, 4))).translated.shape == (64, 64, 4)
    status, _, log = run_cli("infer", demo_directory / "widget.jpg", "--model", "model")
    assert status == 2 and "RGB-D model" in log


def test_templates_preset_reproduces_the_pretrained_templates(run_cli, demo_directory, tmp_path):
    arguments = "--mesh", demo_directory / "widget.ply", "--up", "z", "--preset", "templates", "export.check_pictures=0"
    status, _, log = run_cli(*TRAIN_ARGUMENTS, *arguments, "descriptor.filters=[16,7]")
    assert status == 2 and "has no matching weights" in log
    assert run_cli(*TRAIN_ARGUMENTS, *arguments)[0] == 0
    trained, pretrained = Retriever.load(tmp_path / "model"), Retriever.load()
    assert np.allclose(trained.templates.descriptors[0], pretrained.templates.descriptors[-1], atol=0.02)
    crop = np.random.default_rng(0).random((64, 64, 3))
    assert np.allclose(trained.match(crop).translated, pretrained.match(crop).translated, atol=1e-3)
    # No stage ran, but the record must still list the real images that the inherited networks were trained on.
    assert trained.model.runs[:-1] == pretrained.model.runs and trained.model.runs[-1]["stages"] == {}
