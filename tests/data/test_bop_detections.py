import json
from pathlib import Path

import numpy as np
import pytest

from sdpose import InputError, RigidObject
from sdpose.data.bop_detections import DetectionFile

APE, CAT = (RigidObject(obj_id, name, 1, np.eye(2, 3)) for obj_id, name in ((1, "ape"), (6, "cat")))


def make_row(**fields):
    return {"image_id": 3, "category_id": 6, "bbox": [10, 20, 30, 40], "score": 0.5} | fields


@pytest.fixture
def read_detections(tmp_path):
    def read(content, objects=(APE, CAT)):
        (tmp_path / "boxes.json").write_text(json.dumps(content))
        return DetectionFile.read(tmp_path / "boxes.json", objects)

    return read


def test_bop_boxes_are_matched_by_scene_and_image_and_sorted_by_score(read_detections):
    rows = [make_row(scene_id=2), make_row(scene_id=2, category_id=1, score=0.9), make_row(scene_id=2, category_id=9)]
    file = read_detections([*rows, make_row(scene_id=4)])
    boxes = file.find_boxes(Path("test/000002/rgb/000003.png"))
    assert [(obj, box.tolist(), score) for obj, box, score in boxes] == [
        (APE, [10, 20, 40, 60], 0.9),
        (CAT, [10, 20, 40, 60], 0.5),
    ]
    assert file.find_boxes(Path("test/000002/rgb/000004.png")) == file.find_boxes(Path("test/000005/rgb/3.png")) == []
    with pytest.raises(InputError, match="2 images that match"):
        file.find_boxes(Path("/images/000003.png"))


def test_coco_dataset_is_matched_by_file_name_and_category_name(read_detections):
    file = read_detections(
        {
            "images": [{"id": 3, "file_name": "left\\a.jpg"}, {"id": 4, "file_name": "right/a.jpg"}],
            "categories": [{"id": 1, "name": "Cat"}, {"id": 6, "name": "person"}],
            "annotations": [
                make_row(category_id="1", iscrowd="0"),
                make_row(category_id=6),
                make_row(category_id=1, iscrowd=1),
            ],
        }
    )
    assert [box.obj for box in file.find_boxes(Path("data/left/a.png"))] == [CAT]
    assert file.find_boxes(Path("data/right/a.jpg")) == []
    with pytest.raises(InputError, match="does not list"):
        file.find_boxes(Path("b.jpg"))


def test_named_category_matches_by_id_only_if_object_is_unnamed(read_detections):
    content = {"categories": [{"id": 1, "name": "person"}, {"id": 6, "name": "mug"}], "annotations": [make_row()]}
    with pytest.raises(InputError, match="no category"):
        read_detections(content)
    unnamed = RigidObject(6, "obj_000006", 1, np.eye(2, 3))
    assert [box.obj for box in read_detections(content, [APE, unnamed]).find_boxes(Path("3.png"))] == [unnamed]


def test_string_image_id_is_matched_to_file_stem(read_detections):
    file = read_detections([make_row(image_id="IMG_7"), make_row(image_id=12, category_id=1)])
    assert [box.obj for box in file.find_boxes(Path("IMG_7.jpg"))] == [CAT]
    assert [box.obj for box in file.find_boxes(Path("0012.jpg"))] == [APE]
    assert file.find_boxes(Path("IMG_8.jpg")) == []


def test_only_category_and_image_match_only_object_and_image(read_detections):
    file = read_detections([make_row(category_id=0)], [CAT])
    assert [box.obj for box in file.find_boxes(Path("photo.jpg"), is_only_image=True)] == [CAT]
    with pytest.raises(InputError, match="photo.jpg has none"):
        file.find_boxes(Path("photo.jpg"))


def test_video_frame_is_matched_by_index(read_detections):
    file = read_detections([make_row()])
    assert [len(file.find_boxes(Path("a.mp4"), frame_index)) for frame_index in (2, 3)] == [0, 1]


@pytest.mark.parametrize(
    ("row", "scene_ids", "message"),
    [(make_row(), (1, 2), "add scene_id"), (make_row(scene_id=9), (1, 2), "none of the dataset's images")],
)
def test_file_that_does_not_identify_dataset_images_is_rejected(row, scene_ids, message, read_detections):
    images = [Path(f"test/{scene_id:06d}/rgb/000003.png") for scene_id in scene_ids]
    with pytest.raises(InputError, match=message):
        read_detections([row]).find_dataset_boxes(images)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([make_row(bbox=[0.1, 0.2, 0.3, 0.4])], "normalized"),
        ([make_row(bbox=[1, 2, 3])], "detection 0, has the bbox"),
        ([make_row(bbox=[10, 20, -3, 4])], "has the bbox"),
        ([make_row(bbox=[10, 20, None, 4])], "has the bbox"),
        ([make_row(score=87)], "score 87"),
        ([make_row(category_id=9)], r"1 \(ape\), 6 \(cat\)"),
        ([{"image_id": 1, "category_id": 1}], "lacks 'bbox'"),
        ({"boxes": []}, "lacks 'annotations'"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(content, message, read_detections):
    with pytest.raises(InputError, match=f"boxes.json.*{message}"):
        read_detections(content)
