import json
import shutil

import pytest
import yaml

from sdpose import InputError, Pose
from sdpose.data.bop import read_frames
from sdpose.data.bop_results import Result, read_results
from sdpose.evaluation.benchmark import Benchmark

METRICS = ("add", "proj2d", "5cm5deg", "ar_mssd", "ar_mspd")


def compute_scores(dataset_root, results, **options):
    return Benchmark.read(dataset_root, **options).score_results(results, "test").scores


@pytest.mark.parametrize(
    ("method", "expected"),
    [("megapose", (44.44, 50.32, 34.12, 48.42, 58.70)), ("keypoints", (43.05, 67.89, 42.71, 58.59, 79.25))],
)
def test_published_results_reproduce_known_scores(method, expected, linemod_root):
    results = read_results(linemod_root / "peers" / f"{method}_lmo-test.csv")
    scores = compute_scores(linemod_root / "bop" / "lmo", results)
    assert [scores[metric] for metric in METRICS] == pytest.approx(expected, abs=0.01)
    assert scores["targets"] == 717


def test_match_counts_are_unchanged_without_optional_dataset_files(synthetic_dataset, noisy_results, tmp_path):
    optional_files = shutil.ignore_patterns("mask*", "depth", "xyz", "*_info.json")
    minimal_dataset = shutil.copytree(synthetic_dataset, tmp_path / "minimal", ignore=optional_files)
    expected = compute_scores(synthetic_dataset, noisy_results)
    scores = compute_scores(minimal_dataset, noisy_results)
    assert 0 < expected["add"] < 100 and expected["ar_vsd"] > 0
    assert scores["ar_vsd"] is None
    for metric in METRICS:
        assert scores[metric] * scores["targets"] == pytest.approx(expected[metric] * expected["targets"])


def test_linemod_preprocessed_scores_equal_bop_scores(linemod_root, tmp_path, rng):
    bop_root, preprocessed_root = linemod_root / "bop" / "lm", tmp_path / "Linemod_preprocessed"
    bop_scene, preprocessed_scene = bop_root / "test" / "000001", preprocessed_root / "data" / "01"
    frames = read_frames(bop_root)[:20]
    shutil.copytree(bop_scene / "rgb", preprocessed_scene / "rgb")
    annotations = json.loads((bop_scene / "scene_gt.json").read_text())
    cameras = json.loads((bop_scene / "scene_camera.json").read_text())
    # Annotations of other objects, as in LineMOD's scene 2, must be ignored.
    annotations = {int(im_id): [{**rows[0], "obj_id": 5}, *rows] for im_id, rows in annotations.items()}
    (preprocessed_scene / "gt.yml").write_text(yaml.dump(annotations))
    (preprocessed_scene / "info.yml").write_text(yaml.dump({int(im_id): row for im_id, row in cameras.items()}))
    (preprocessed_scene / "test.txt").write_text("".join(f"{frame.im_id:04d}\r\n" for frame in frames))
    (preprocessed_root / "models").mkdir()
    shutil.copy(bop_root / "models" / "obj_000001.ply", preprocessed_root / "models" / "obj_01.ply")
    list_directory = tmp_path / "lists"
    list_directory.mkdir()
    (list_directory / "ape_test.txt").write_text(
        "".join(f"LINEMOD/ape/JPEGImages/{frame.im_id:06d}.jpg\n" for frame in frames)
    )
    results = [
        Result(1, frame.im_id, 1, 1, Pose(t=rng.normal(0, 6, 3)) @ frame.instances[0].cam_from_obj) for frame in frames
    ]

    scores = compute_scores(preprocessed_root, results)

    expected = compute_scores(bop_root, results, list_directory=list_directory)
    assert scores["targets"] == 20 and 0 < scores["add"] < 100
    assert [scores[metric] for metric in METRICS] == [expected[metric] for metric in METRICS]


@pytest.mark.parametrize("value", [None, float("nan"), float("inf")])
def test_non_finite_ground_truth_pose_is_rejected(value, synthetic_dataset, tmp_path):
    dataset_root = shutil.copytree(synthetic_dataset, tmp_path / "copy")
    path = dataset_root / "test" / "000000" / "scene_gt.json"
    annotations = json.loads(path.read_text())
    annotations["0"][0]["cam_t_m2c"][2] = value
    path.write_text(json.dumps(annotations))
    with pytest.raises(InputError, match="000000.*NaN"):
        Benchmark.read(dataset_root)


def test_models_eval_is_scored_without_its_texture(make_bop_dataset):
    root = make_bop_dataset(mesh_directory="models_eval")
    path = root / "models_eval" / "obj_000001.ply"
    path.write_bytes(
        path.read_bytes().replace(b"element vertex", b"comment TextureFile obj_000001.png\nelement vertex")
    )
    assert compute_scores(root, [])["targets"] == 2
