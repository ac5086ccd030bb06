from pathlib import Path

import pytest

from sdpose import InputError
from sdpose.data.bop_layout import find_split_directory, find_vsd_delta_mm, infer_split_name


@pytest.fixture
def root(tmp_path):
    for name in ("test_primesense", "test_kinect", "val_kinect", "train_pbr", "train_render_reconst"):
        (tmp_path / name).mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ("name", "expected_name", "expected_directory"),
    [
        ("val_kinect", "val-kinect", "val_kinect"),
        ("val-kinect", "val-kinect", "val_kinect"),
        ("val", "val-kinect", "val_kinect"),
        ("test", "test", "test_primesense"),
        ("test_kinect", "test-kinect", "test_kinect"),
    ],
)
def test_split_is_found_and_named_as_in_result_files(name, expected_name, expected_directory, root):
    assert find_split_directory(root, name) == (expected_name, root / expected_directory)


@pytest.mark.parametrize(("name", "message"), [("train", "train_pbr, train_render_reconst"), ("tset", "no directory")])
def test_ambiguous_or_unknown_split_is_rejected(name, message, root):
    with pytest.raises(InputError, match=message):
        find_split_directory(root, name)


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("a-b_hb-val-kinect.csv", "val-kinect"),
        ("method_hb-val-kinect_f1a3e861-761d.csv", "val-kinect"),
        ("method_hb-test.csv", "test"),
        ("my_poses-final.csv", None),
        ("poses.csv", None),
    ],
)
def test_split_name_is_inferred_from_result_file_name(file_name, expected, root):
    assert infer_split_name(root, Path(file_name)) == expected


def test_vsd_delta_is_5_mm_for_itodd_only(tmp_path):
    root = tmp_path / "renamed"
    root.mkdir()
    assert (find_vsd_delta_mm(root), find_vsd_delta_mm(tmp_path / "itodd")) == (15, 5)
    (root / "dataset_info.md").write_text("# BOP DATASET: MVTec ITODD [1]\n")
    assert find_vsd_delta_mm(root) == 5
