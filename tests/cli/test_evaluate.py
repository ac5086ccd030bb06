import json
import shutil

import numpy as np
import pytest
from PIL import Image

from sdpose import Pose
from sdpose.data.bop_results import Result, read_results, write_results
from sdpose.data.bop_writer import SceneWriter
from sdpose.data.objects import write_missing_models
from sdpose.render.rasterizer import render_depth


@pytest.fixture
def demo_dataset(demo_directory, demo_sample, widget, tmp_path):
    """The demo image as a BOP dataset with depth, and its ground-truth box in `boxes.json`."""
    image, camera, pose = demo_sample
    root = tmp_path / "demo"
    write_missing_models(root / "models", [widget])
    writer, depth_mm = SceneWriter(root / "test" / "000001"), render_depth(widget.mesh, pose, camera)
    writer.add_image(0, image, camera, depth_mm)
    writer.add_instance(0, widget.obj_id, pose, depth_mm > 0, depth_mm > 0, int((depth_mm > 0).sum()), None)
    writer.finish()
    row = {"scene_id": 1, "image_id": 0, "category_id": widget.obj_id, "bbox": writer.info[0][0]["bbox_obj"]}
    (tmp_path / "boxes.json").write_text(json.dumps([row]))
    return root


def write_box_results(path, distance=500, scene_id=1):
    """Write the exact result for image 0 of `make_bop_dataset`, and none for image 1."""
    write_results(path, [Result(scene_id, 0, 1, 1, Pose(t=np.array([0, 0, distance])))])
    return path


def read_scores(directory):
    return json.loads((directory / "scores.json").read_text())


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_written_results_reproduce_model_scores(run_cli, synthetic_dataset, tmp_path):
    status, stdout, _ = run_cli("evaluate", synthetic_dataset, "--out", "model", "--branches")
    assert status == 0 and "boxes: the model's detector" in stdout and "ensemble" in stdout
    assert "AR MSSD: BOP average recall" in stdout

    results_path = tmp_path / "model" / "sdpose_scenes-test.csv"
    assert run_cli("evaluate", synthetic_dataset, "--results", results_path, "--out", "csv")[0] == 0
    model_scores, csv_scores = (json.loads((tmp_path / name / "scores.json").read_text()) for name in ("model", "csv"))
    for metric in ("add", "ar_mspd", "ar_vsd"):
        assert model_scores[metric] == csv_scores[metric]
    assert "unfiltered_auroc" in model_scores and "unfiltered_auroc" not in csv_scores
    assert min(result.score for result in read_results(results_path)) >= model_scores["protocol"]["lowest score kept"]


def test_ground_truth_boxes_are_disclosed_and_never_replace_real_results(run_cli, demo_dataset, tmp_path):
    directory = tmp_path / "out" / "demo"
    assert "boxes: GROUND-TRUTH boxes" in run_cli("evaluate", demo_dataset, "--gt-boxes")[1]
    assert run_cli("evaluate", demo_dataset)[0] == 0
    files = read_files(directory)
    assert {"scores.json", "report.html", "sdpose_demo-test.csv"} < files.keys()
    assert run_cli("evaluate", demo_dataset, "--gt-boxes", "--out", directory)[0] == 0
    assert run_cli("evaluate", demo_dataset, "--results", directory / "sdpose_demo-test.csv")[0] == 0
    assert read_files(directory) == files
    assert "GROUND-TRUTH" in read_scores(directory / "gt-boxes")["protocol"]["boxes"]
    assert read_scores(directory / "results-sdpose_demo-test")["add"] == read_scores(directory)["add"] == 100


@pytest.mark.parametrize(
    ("options", "expected_protocol"),
    [
        (
            "--method search --gt-boxes --up z",
            {"method": "search", "up axis": "z", "meshes that the refiner trained on": "widget", "depth": "not used"},
        ),
        ("--method search --detections boxes.json", {"method": "search", "boxes": "as in boxes.json"}),
        ("--detections boxes.json", {"method": "sdpose", "boxes": "as in boxes.json", "support plane": "not used"}),
        ("--depth --support-plane auto", {"depth": "the dataset's depth images", "support plane": "auto"}),
    ],
)
def test_assisted_run_finds_pose_and_is_named_in_protocol(options, expected_protocol, run_cli, demo_dataset, tmp_path):
    assert run_cli("evaluate", demo_dataset, *options.split(), "--out", "run")[0] == 0
    scores = read_scores(tmp_path / "run")
    assert scores["add"] == 100 and scores["position_coverage"] is not None
    assert expected_protocol.items() <= scores["protocol"].items()


def test_detections_file_replaces_detector(run_cli, demo_dataset, tmp_path):
    (tmp_path / "boxes.json").write_text("[]")
    assert run_cli("evaluate", demo_dataset, "--detections", "boxes.json", "--out", "run")[0] == 0
    assert read_scores(tmp_path / "run")["add"] == 0


def test_depth_option_reads_depth_images(run_cli, demo_dataset, tmp_path):
    path = demo_dataset / "test/000001/depth/000000.png"
    Image.fromarray(np.asarray(Image.open(path)) // 4 * 5).save(path)  # contradicts the color image
    assert run_cli("evaluate", demo_dataset, "--depth", "--out", "run")[0] == 0
    assert read_scores(tmp_path / "run")["add"] == 0
    path.unlink()
    status, _, errors = run_cli("evaluate", demo_dataset, "--depth")
    assert status == 2 and "has no depth image" in errors


def test_unlabeled_split_gets_result_file_with_bop_name(run_cli, demo_dataset, tmp_path):
    (demo_dataset / "test/000001/scene_gt.json").unlink()
    (demo_dataset / "test").rename(demo_dataset / "val_kinect")
    status, stdout, _ = run_cli("evaluate", demo_dataset, "--split", "val_kinect")
    assert status == 0 and "no labels" in stdout
    results_path = tmp_path / "out/demo/sdpose_demo-val-kinect.csv"
    assert [result.obj_id for result in read_results(results_path)] == [16]
    status, _, errors = run_cli("evaluate", demo_dataset, "--results", results_path)
    assert status == 2 and "val-kinect has no scene_gt.json" in errors


def test_tless_layout_is_scored_in_split_of_result_name(run_cli, make_bop_dataset, tmp_path):
    root = make_bop_dataset("tless", "val_kinect", "models_cad")
    assert run_cli("evaluate", root, "--results", write_box_results(tmp_path / "a_tless-val-kinect.csv"))[0] == 0
    assert read_scores(tmp_path / "out" / "tless")["add"] == 50


def test_target_without_image_is_rejected_unless_its_object_is_not_scored(run_cli, make_bop_dataset, tmp_path):
    root = make_bop_dataset()
    shutil.rmtree(make_bop_dataset(scene_id=2, obj_id=2) / "test/000002/rgb")
    arguments = "evaluate", root, "--results", write_box_results(tmp_path / "a.csv")
    status, _, errors = run_cli(*arguments)
    assert status == 2 and "image 0 of scene 2, which has no image file" in errors
    assert run_cli(*arguments, "--objects", "1")[0] == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"distance": 0.5}, "t in meters"),
        ({"distance": 50}, "t in centimeters"),
        ({"distance": 19.7}, "t in inches"),
        ({"scene_id": 7}, "has no image of dataset's split test"),
    ],
)
def test_results_in_another_unit_or_of_another_dataset_are_rejected(
    fields, message, run_cli, make_bop_dataset, tmp_path
):
    status, _, errors = run_cli(
        "evaluate", make_bop_dataset(), "--results", write_box_results(tmp_path / "a.csv", **fields)
    )
    assert status == 2 and message in errors


def test_lmo_results_in_meters_are_rejected(run_cli, linemod_root):
    results_path = linemod_root / "inputs" / "results-in-metres" / "m_lmo-test.csv"
    status, _, errors = run_cli("evaluate", linemod_root / "bop" / "lmo", "--results", results_path)
    assert status == 2 and "m_lmo-test.csv has t in meters" in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method search", "add --detections FILE or --gt-boxes"),
        ("--results a.csv --depth --min-score 0", "remove --min-score, --depth"),
        ("--gt-boxes --detections a.json", "remove --detections"),
        ("--up z", "remove --up"),
    ],
)
def test_option_that_would_be_ignored_is_rejected(options, message, run_cli):
    status, _, errors = run_cli("evaluate", "dataset", *options.split())
    assert status == 2 and message in errors
