import json

import cv2
import numpy as np
import pytest

from sdpose import InputError
from sdpose.io.depth import DepthFiles, read_depth

DEPTH_MM = np.array([[0, 500, 600], [700, 800, 900]], np.float32)


def write_array(path, array):
    np.save(path, array) if path.suffix == ".npy" else cv2.imwrite(str(path), array)
    return path


@pytest.mark.parametrize(
    ("name", "samples", "scale_mm"),
    [
        ("a.png", DEPTH_MM.astype(np.uint16), None),
        ("a.png", np.where(DEPTH_MM, 10 * DEPTH_MM, 65535).astype(np.uint16), 0.1),
        ("a.tif", np.where(DEPTH_MM, DEPTH_MM / 1000, np.nan), 1000),
        ("a.npy", np.where(DEPTH_MM, DEPTH_MM, np.inf)[..., None], None),
    ],
)
def test_read_depth_returns_millimeters_with_zero_for_no_reading(name, samples, scale_mm, tmp_path):
    depth = read_depth(write_array(tmp_path / name, samples), scale_mm, (3, 2))
    assert depth.dtype == np.float32 and np.allclose(depth, DEPTH_MM)


def test_read_depth_defaults_to_depth_scale_of_bop_scene(tmp_path):
    (tmp_path / "depth").mkdir()
    (tmp_path / "scene_camera.json").write_text(json.dumps({"7": {"depth_scale": 0.1}}))
    path = write_array(tmp_path / "depth" / "000007.png", (10 * DEPTH_MM).astype(np.uint16))
    assert np.allclose(read_depth(path), DEPTH_MM)


@pytest.mark.parametrize("samples", [DEPTH_MM, np.rot90(DEPTH_MM, -1)], ids=["stored", "upright"])
def test_read_depth_matches_orientation_of_color_image(samples, tmp_path):
    depth = read_depth(write_array(tmp_path / "a.npy", samples), size=(2, 3), orientation=6)
    assert np.array_equal(depth, np.rot90(DEPTH_MM, -1))


@pytest.mark.parametrize(
    ("samples", "expected_message"),
    [
        (np.ones((4, 6), np.uint16), "6×4 but its color image is 3×2"),
        (np.ones((2, 3), np.uint8), "not one channel of 16-bit"),
        (np.ones((2, 3, 3), np.uint16), "not one channel of 16-bit"),
    ],
)
def test_read_depth_refuses_other_size_and_previews(samples, expected_message, tmp_path):
    with pytest.raises(InputError, match=f"a.png is {expected_message}"):
        read_depth(write_array(tmp_path / "a.png", samples), size=(3, 2))


@pytest.mark.parametrize(
    ("image_name", "depth_name"),
    [
        ("000007.jpg", "7.npy"),
        ("part.jpg", "part.png"),
        ("frame-0007.color.png", "frame-0007.depth.png"),
        ("rgb_7.png", "depth_7.tif"),
        ("7.png", "7_depth.png"),
    ],
)
def test_depth_files_pairs_image_by_name(image_name, depth_name, tmp_path):
    for name in (image_name, depth_name, "8.png", "7_mask.png"):
        (tmp_path / name).touch()
    assert DepthFiles(tmp_path).find_for_image(tmp_path / image_name).name == depth_name


@pytest.mark.parametrize("first_number", [0, 1])
def test_depth_files_pairs_video_frames_by_number(first_number, tmp_path):
    for number in (first_number, first_number + 1):
        (tmp_path / f"depth_{number:04d}.png").touch()
    depth_files = DepthFiles(tmp_path)
    assert depth_files.find_for_frame(1).name == f"depth_{first_number + 1:04d}.png"
    with pytest.raises(InputError, match="no depth image for frame 2"):
        depth_files.find_for_frame(2)
