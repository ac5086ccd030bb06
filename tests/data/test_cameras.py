import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from PIL import ExifTags, Image

from sdpose import Camera, InputError, read_image
from sdpose.data.cameras import camera_for, find_image_camera, is_model_camera_known, rescale_to_image
from sdpose.data.model_directory import ModelDirectory
from sdpose.io.orientation import AXIS_MAPS

K = [600.5, 0, 322.25, 0, 610, 241, 0, 0, 1]
PINHOLE = Camera(600.5, 610, 322.25, 241, 640, 480)
DISTORTED = replace(PINHOLE, distortion=(-0.2, 0.05, 1e-05, 0.002, 0.0))
ROS = f"""image_width: 640
image_height: 480
camera_name: head
camera_matrix: {{rows: 3, cols: 3, data: {K}}}
distortion_model: plumb_bob
distortion_coefficients: {{rows: 1, cols: 5, data: [-0.2, 0.05, 1e-05, 0.002, 0]}}
projection_matrix: {{rows: 3, cols: 4, data: {[0] * 12}}}
"""


def test_rescale_to_image_scales_intrinsics_and_rejects_other_aspect_ratio():
    assert rescale_to_image(PINHOLE, (1280, 960)).cx == 2 * 322.75 - 0.5
    with pytest.raises(InputError, match="different aspect ratio"):
        rescale_to_image(PINHOLE, (1280, 720))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_camera_for_matches_image_for_every_exif_orientation(orientation, tmp_path):
    pixels, exif = np.zeros((480, 640, 3), np.uint8), Image.Exif()
    pixels[50, 100], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    (tmp_path / "camera.yaml").write_text(ROS)
    camera, _ = camera_for(tmp_path / "a.png", None, None)
    image = read_image(tmp_path / "a.png")
    assert image.shape[:2] == (camera.height, camera.width)
    before, after = (
        DISTORTED.unproject(np.array([100.0, 50])),
        camera.unproject(np.argwhere(image[..., 0])[0, ::-1].astype(float)),
    )
    assert np.allclose(np.sort(np.abs(before)), np.sort(np.abs(after)), atol=1e-6)


def test_camera_for_prefers_argument_then_sidecar_then_exif_then_default(tmp_path):
    (tmp_path / "rgb").mkdir()
    image_path, exif = tmp_path / "rgb" / "000007.jpg", Image.Exif()
    Image.new("RGB", (640, 480)).save(image_path)
    with pytest.raises(InputError, match="--camera"):
        camera_for(image_path, None, PINHOLE.resize(320, 240))
    assert camera_for(image_path, None, PINHOLE) == (PINHOLE, "the model's default camera")
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 28
    Image.new("RGB", (640, 480)).save(image_path, exif=exif)
    camera, source = camera_for(image_path, None, PINHOLE)
    assert "EXIF" in source and camera.fx == pytest.approx(517.7, abs=0.1)
    (tmp_path / "scene_camera.json").write_text(json.dumps({"3": {"cam_K": [1, *K[1:]]}, "7": {"cam_K": K}}))
    assert camera_for(image_path, None, None) == (PINHOLE, str(tmp_path / "scene_camera.json"))
    assert camera_for(image_path, "500,500,320,240", None)[0].fx == 500


@pytest.mark.parametrize("orientation", range(2, 9))
def test_camera_for_preserves_ray_angles_with_skew_and_thin_prism(orientation, tmp_path, rng):
    distortion = (-0.2, 0.05, 0.01, -0.02, 0, 0, 0, 0, 0.01, -0.02, 0.03, 0.01)
    stored_camera = replace(PINHOLE, distortion=distortion, skew=8)
    (tmp_path / "camera.json").write_text(json.dumps(asdict(stored_camera)))
    write_blank_image(tmp_path / "a.jpg", (640, 480), orientation)
    camera, _ = camera_for(tmp_path / "a.jpg", None, None)

    uv = rng.uniform(0, [640, 480], (20, 2))
    upright_uv = (uv - [319.5, 239.5]) @ AXIS_MAPS[orientation].T + (np.array([camera.width, camera.height]) - 1) / 2
    stored_rays, upright_rays = stored_camera.unproject(uv), camera.unproject(upright_uv)
    assert np.allclose(stored_rays @ stored_rays.T, upright_rays @ upright_rays.T, atol=1e-7)


def write_blank_image(path, size, orientation=1, **settings):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif.get_ifd(ExifTags.IFD.Exif).update({ExifTags.Base[name]: value for name, value in settings.items()})
    Image.new("RGB", size).save(path, exif=exif)


@pytest.mark.parametrize(
    ("size", "recorded_size", "zoom", "expected_is_assumed"),
    [
        ((640, 480), (640, 480), 1, False),
        ((480, 640), (640, 480), 0, False),  # rotated by an editor
        ((320, 240), (640, 480), 1, True),  # cropped or resized
        ((640, 360), (640, 480), 1, True),
        ((500, 420), (500, 420), 1, True),  # cropped by an editor that updates the recorded size
        ((360, 360), (0, 0), 1, True),
        ((640, 480), (640, 480), 2, True),
    ],
)
def test_exif_camera_is_known_only_for_uncropped_image(size, recorded_size, zoom, expected_is_assumed, tmp_path):
    settings = dict(zip(("ExifImageWidth", "ExifImageHeight"), recorded_size, strict=True))
    write_blank_image(tmp_path / "a.jpg", size, FocalLengthIn35mmFilm=28, DigitalZoomRatio=zoom, **settings)
    camera, _, is_assumed = find_image_camera(tmp_path / "a.jpg", None, None, False)
    assert (is_assumed, camera.width, camera.height) == (expected_is_assumed, *size)


@pytest.mark.parametrize(
    ("default", "is_default_known", "expected_is_assumed"),
    [
        (PINHOLE, True, False),
        (replace(PINHOLE, width=0, height=0), True, False),
        (PINHOLE, False, True),
        (PINHOLE.resize(320, 240), True, True),
        (None, False, True),
    ],
)
def test_default_camera_is_known_only_if_given_for_image_size(default, is_default_known, expected_is_assumed, tmp_path):
    write_blank_image(tmp_path / "a.jpg", (640, 480))
    assert find_image_camera(tmp_path / "a.jpg", None, default, is_default_known).is_assumed == expected_is_assumed


@pytest.mark.parametrize("size", [(800, 600), (720, 540), (320, 240), (848, 480), (1280, 720), (480, 640)])
def test_rescale_to_image_names_both_sizes_if_sizeless_camera_implies_another(size):
    with pytest.raises(InputError, match=f"{size[0]}×{size[1]}.*640×480"):
        rescale_to_image(replace(PINHOLE, width=0, height=0), size)


@pytest.mark.parametrize("name", ["scene_camera.json", "info.yml"])
def test_camera_for_accepts_off_center_principal_point_in_dataset_scene(name, tmp_path):
    (tmp_path / "rgb").mkdir()
    write_blank_image(tmp_path / "rgb" / "000000.png", (400, 400))
    (tmp_path / name).write_text(json.dumps({"0": {"cam_K": K}}))
    assert camera_for(tmp_path / "rgb" / "000000.png", None, None)[0] == replace(PINHOLE, width=400, height=400)


@pytest.mark.parametrize(
    ("training", "object_name", "camera", "expected"),
    [
        ({"camera_source": "user"}, "obj_000001", PINHOLE, True),
        ({"camera_source": "dataset"}, "part", PINHOLE, False),
        ({"data": {"other_meshes": []}}, "part", PINHOLE, True),
        ({"data": {"other_meshes": ["lamp"]}}, "part", PINHOLE, False),
        ({"data": {}}, "obj_000001", PINHOLE, False),
        ({"data": {}}, "ape", Camera(572.4114, 573.57043, 325.3, 242.0), False),
        ({"data": {}}, "part", None, False),
    ],
)
def test_model_camera_is_known_only_if_user_gave_it(training, object_name, camera, expected):
    model = ModelDirectory.open()
    model = replace(model, training=training, camera=camera, objects=[replace(model.objects[0], name=object_name)])
    assert is_model_camera_known(model) == expected
