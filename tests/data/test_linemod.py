import json

import numpy as np
import pytest
import trimesh

from sdpose import InputError, RigidObject
from sdpose.data import linemod
from sdpose.data.objects import read_models

EGGBOX_DIAMETER_MM = 164.6
EGGBOX_EXTENT_MM = (150.2, 107.1, 69.2)


def read_box_object(directory, obj_id, diameter, extent):
    trimesh.creation.box(extent).export(directory / f"obj_{obj_id:06d}.ply")
    (directory / "models_info.json").write_text(json.dumps({obj_id: {"diameter": diameter}}))
    return read_models(directory)[0]


def test_eggbox_receives_name_and_symmetry_that_models_info_lacks(tmp_path):
    obj = read_box_object(tmp_path, 10, EGGBOX_DIAMETER_MM, EGGBOX_EXTENT_MM)
    assert obj.name == "eggbox"
    assert np.allclose(obj.symmetries, [np.eye(4), np.diag([-1, -1, 1, 1])])


@pytest.mark.parametrize(
    ("obj_id", "diameter", "extent"),
    [
        (10, EGGBOX_DIAMETER_MM, (145, 107.1, 69.2)),
        (10, EGGBOX_DIAMETER_MM, (150.2, 102, 69.2)),
        (10, EGGBOX_DIAMETER_MM, (150.2, 107.1, 74)),
        (10, 170, EGGBOX_EXTENT_MM),
        (9, EGGBOX_DIAMETER_MM, EGGBOX_EXTENT_MM),
        (99, EGGBOX_DIAMETER_MM, EGGBOX_EXTENT_MM),
    ],
)
def test_object_is_not_eggbox_if_id_diameter_or_one_side_differs(obj_id, diameter, extent, tmp_path):
    obj = read_box_object(tmp_path, obj_id, diameter, extent)
    assert obj.name == f"obj_{obj_id:06d}"
    assert not obj.symmetric


@pytest.mark.parametrize("subdirectory", ["lm/models", "lmo/models_eval"])
def test_identify_object_recognizes_every_published_object(subdirectory, linemod_root):
    models_info = json.loads((linemod_root / "bop" / subdirectory / "models_info.json").read_text())
    for key, entry in models_info.items():
        bounds = np.array([np.zeros(3), [entry[f"size_{axis}"] for axis in "xyz"]])
        obj = RigidObject(int(key), key, entry["diameter"], bounds)
        assert linemod.identify_object(obj) == linemod.OBJECTS[int(key)].name


def test_read_split_lists_accepts_names_aliases_and_scene_directories(tmp_path):
    (tmp_path / "ape.txt").write_text("3\n\n5\n")
    (tmp_path / "cam_test.txt").write_text("JPEGImages/000007.jpg\n")
    (tmp_path / "cat_train.txt").write_text("1\n")
    (tmp_path / "09").mkdir()
    (tmp_path / "09" / "test.txt").write_text("0011\n")
    assert linemod.read_split_lists(tmp_path, "test") == {1: {3, 5}, 4: {7}, 9: {11}}


def test_read_split_lists_rejects_directory_without_lists(tmp_path):
    with pytest.raises(InputError, match="no split list"):
        linemod.read_split_lists(tmp_path, "test")


@pytest.mark.parametrize(("split", "expected_frames"), [("test", [1]), (None, [0, 1])])
def test_read_preprocessed_scene_keeps_own_object_and_listed_frames(split, expected_frames, tmp_path):
    scene_directory = tmp_path / "02"
    scene_directory.mkdir()
    (scene_directory / "gt.yml").write_text("0: [{obj_id: 2}]\n1: [{obj_id: 1}, {obj_id: 2}]\n")
    (scene_directory / "info.yml").write_text("0: {}\n1: {}\n")
    (scene_directory / "test.txt").write_text("0001\n")
    annotations, _ = linemod.read_preprocessed_scene(scene_directory, split)
    assert annotations == {frame: [{"obj_id": 2}] for frame in expected_frames}


@pytest.mark.parametrize(
    "line",
    [
        "12",
        "0012\r",
        '"12",',
        "12.0",
        "color12.jpg",
        "data\\01\\rgb\\0012.PNG",
        "my set 2/ape_000012.jp2",
        "000012-color.png",
        "12  # 15%",
    ],
)
def test_split_list_entry_gives_frame_number(line, tmp_path):
    (tmp_path / "ape.txt").write_text(f"# split of 2012\n{line}\n")
    assert linemod.read_split_lists(tmp_path, "test") == {1: {12}}


@pytest.mark.parametrize("text", ["Test split 2012\n3\n", "3 5\n", "3,5\n", "1.5\n", "-3\n", "3-5\n", "\n"])
def test_split_list_with_ambiguous_line_or_no_frame_is_rejected(text, tmp_path):
    (tmp_path / "ape.txt").write_text(text)
    with pytest.raises(InputError, match="ape.txt"):
        linemod.read_split_lists(tmp_path, "test")


def test_read_preprocessed_scene_rejects_listed_frame_without_annotation(tmp_path):
    for name, text in (("gt.yml", "0: []"), ("info.yml", "0: {}"), ("test.txt", "0\n1\n")):
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="test.txt lists frame 1"):
        linemod.read_preprocessed_scene(tmp_path, "test")


def test_read_preprocessed_scene_accepts_camera_alias_in_every_frame(tmp_path):
    scene_directory = tmp_path / "01"
    scene_directory.mkdir()
    first_entry = f"0: {{cam_K: &id001 [{', '.join(['572.41140000'] * 9)}]}}\n"
    (scene_directory / "info.yml").write_text(
        first_entry + "".join(f"{i}: {{cam_K: *id001}}\n" for i in range(1, 1300))
    )
    (scene_directory / "gt.yml").write_text("0: []")
    assert len(linemod.read_preprocessed_scene(scene_directory, None)[1]) == 1300
