import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from sdpose import InputError
from sdpose.data.bop import INCOMPLETE_MARKER_NAME, Split, read_frames, read_split


def write_targets(root, *rows):
    keys = "scene_id", "im_id", "obj_id", "inst_count"
    (root / "test_targets_bop19.json").write_text(json.dumps([dict(zip(keys, row, strict=True)) for row in rows]))


def write_depth(root, depth):
    (root / "test/000001/depth").mkdir()
    Image.fromarray(depth.astype(np.float32)).save(root / "test/000001/depth/000000.tif")


def test_annotated_frame_without_image_is_rejected_except_for_training(make_bop_dataset):
    root = make_bop_dataset()
    (root / "test/000001/rgb/000001.png").unlink()
    with pytest.raises(InputError, match="image 1 of scene 1, which has no image file"):
        read_frames(root)
    assert [frame.im_id for frame in read_split(root / "test")] == [0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [((1, 7, 1, 1), "no image"), ((2, 0, 1, 1), "no image"), ((1, 1, 2, 1), "poses"), ((1, 1, 1, 2), "poses")],
)
def test_listed_target_without_image_or_pose_is_rejected(row, cause, make_bop_dataset):
    root = make_bop_dataset()
    write_targets(root, (1, 0, 1, 1), row)
    with pytest.raises(InputError, match=f"test_targets_bop19.json lists image {row[1]} of scene {row[0]}.*{cause}"):
        read_frames(root)


def test_unlisted_frame_needs_no_image(make_bop_dataset):
    root = make_bop_dataset()
    write_targets(root, (1, 0, 1, 1))
    (root / "test/000001/rgb/000001.png").unlink()
    assert [frame.im_id for frame in read_frames(root)] == [0]


def test_frame_of_split_list_is_required_unless_its_object_is_ignored(make_bop_dataset, tmp_path):
    (tmp_path / "ape.txt").write_text("1\n")
    (tmp_path / "cat.txt").write_text("4\n")
    split = Split.read(make_bop_dataset(), "test", tmp_path)
    assert [frame.im_id for frame in split.frames] == [1]
    split.require_complete(ignored_obj_ids={6})
    with pytest.raises(InputError, match="image 4 of scene 6"):
        split.require_complete()


def test_scene_without_labels_is_rejected_in_labeled_split(make_bop_dataset):
    root = make_bop_dataset()
    (shutil.copytree(root / "test/000001", root / "test/000002") / "scene_gt.json").unlink()
    with pytest.raises(InputError, match="scene 2, which lacks its ground-truth poses"):
        read_frames(root)


def test_split_without_labels_has_listed_frames_and_objects(make_bop_dataset):
    root = make_bop_dataset()
    (root / "test/000001/scene_gt.json").unlink()
    assert len(read_frames(root)) == 2
    (root / "test_targets_bop24.json").write_text('[{"scene_id": 1, "im_id": 0}]')
    assert [frame.im_id for frame in read_frames(root)] == [0]
    write_targets(root, (1, 1, 3, 2))
    split = Split.read(root)
    assert (split.is_labeled, split.target_obj_ids, [frame.im_id for frame in split.frames]) == (False, {3}, [1])


def test_interrupted_render_is_rejected(make_bop_dataset):
    root = make_bop_dataset()
    (root / "test/000001" / INCOMPLETE_MARKER_NAME).touch()
    with pytest.raises(InputError, match="incomplete"):
        read_frames(root)


def test_image_with_exif_rotation_is_rejected(make_bop_dataset):
    root, exif = make_bop_dataset(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.new("RGB", (64, 48)).save(root / "test/000001/rgb/000000.png", exif=exif)
    with pytest.raises(InputError, match="000000.png has an EXIF rotation"):
        read_frames(root)


def test_ground_truth_in_meters_is_rejected(make_bop_dataset):
    path = make_bop_dataset() / "test/000001/scene_gt.json"
    path.write_text(path.read_text().replace("500", "0.5"))
    with pytest.raises(InputError, match="cam_t_m2c in meters"):
        read_split(path.parents[1])


@pytest.mark.parametrize(("depth", "message"), [(np.full((48, 64), 0.5), "in meters"), (np.ones((24, 32)), "32×24")])
def test_depth_in_meters_or_of_another_size_is_rejected(depth, message, make_bop_dataset):
    root = make_bop_dataset()
    write_depth(root, depth)
    with pytest.raises(InputError, match=f"000000.tif.*{message}"):
        read_frames(root)[0].read_depth()


def test_nan_depth_is_read_as_missing(make_bop_dataset):
    root = make_bop_dataset()
    write_depth(root, np.where(np.eye(48, 64), np.nan, 500))
    assert np.array_equal(read_frames(root)[0].read_depth(), 500 * (1 - np.eye(48, 64)))


@pytest.mark.parametrize(("dataset", "expected_count"), [("lm", 411), ("lmo", 717), ("adapter", 100)])
def test_real_datasets_have_known_target_counts(dataset, expected_count, linemod_root):
    assert sum(len(frame.targets) for frame in read_frames(linemod_root / "bop" / dataset)) == expected_count
