import json
import shutil

import numpy as np
import pytest

from sdpose import InputError, PoseEstimator, read_image, train_model
from sdpose.data.bop import read_split
from sdpose.io.images import write_image
from sdpose.training.self_training import list_unlabeled_files


@pytest.fixture
def unlabeled_directory(demo_directory, tmp_path):
    directory = tmp_path / "images"
    write_image(directory / "empty.png", 0 * read_image(demo_directory / "widget.jpg"))
    for name in ("widget.jpg", "camera.json"):
        shutil.copy(demo_directory / name, directory)
    return directory


def test_self_training_labels_only_verified_poses_and_records_the_source(unlabeled_directory, demo_directory, tmp_path):
    overrides = ["export.check_pictures=0", "export.int8=false", "refiner.schedule.samples=0"]
    model = train_model([], tmp_path / "model", unlabeled=unlabeled_directory, preset="tiny", overrides=overrides)
    (frame,) = read_split(model / "work" / "pseudo_labels" / "train")
    expected = np.array(json.loads((demo_directory / "truth.json").read_text())["cam_from_obj"])
    assert [np.linalg.norm(item.cam_from_obj.t - expected[:3, 3]) < 10 for item in frame.instances] == [True]
    estimator = PoseEstimator.load(model)
    assert [obj.name for obj in estimator.objects] == ["widget"]
    assert estimator.config == PoseEstimator.load().config
    assert "model-labelled real images" in estimator.model.training["data"]["split"]


@pytest.mark.parametrize(
    ("removed_name", "message"), [("camera.json", "no known camera"), ("widget.jpg", "no pose in 1")]
)
def test_self_training_explains_why_it_has_no_labels(removed_name, message, unlabeled_directory, tmp_path):
    (unlabeled_directory / removed_name).unlink()
    with pytest.raises(InputError, match=message):
        train_model([], tmp_path / "model", unlabeled=unlabeled_directory, preset="tiny")


def test_unlabeled_files_include_subdirectories_but_no_depth_or_masks(tmp_path):
    for name in ("1/rgb/a.png", "1/depth/a.png", "1/mask/a.png", "clip.MP4", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert list_unlabeled_files(tmp_path) == [tmp_path / "1/rgb/a.png", tmp_path / "clip.MP4"]
