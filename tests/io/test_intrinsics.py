import pytest

from sdpose import InputError
from sdpose.io.intrinsics import Intrinsics, parse_intrinsics

K = [600, 0, 322, 0, 610, 241, 0, 0, 1]
P = [550, 0, 330, -66, 0, 550, 245, 0, 0, 0, 1, 0]
DISTORTION = (-0.2, 0.05, 0.001, 0.002, 0.01)
SIZE = {"width": 640, "height": 480}
PINHOLE = Intrinsics(600, 610, 322, 241, 640, 480)


@pytest.mark.parametrize(
    "size_fields",
    [
        {"image_size": [640, 480]},
        {"imageSize": [480, 640]},
        {"image_shape": [480, 640, 3]},
        {"resolution": "640x480"},
        {"DIM": [640, 480]},
        {"resolution": {"width": 640, "height": 480}},
        {"image": {"size": {"x": 640, "y": 480}}},
        {"w": 640, "h": 480},
        {"cols": 640, "rows": 480},
        {"Camera.width": 640, "Camera.height": 480},
        {"img_width_px": 640.0, "img_height_px": 480.0},
        {"resolution_width": "640", "resolution_height": "480"},
    ],
    ids=str,
)
def test_parse_intrinsics_reads_every_spelling_of_size(size_fields):
    assert parse_intrinsics({"K": K, **size_fields}) == PINHOLE


@pytest.mark.parametrize(
    "pinhole_fields",
    [
        {"mtx": K},
        {"intrinsics": [600, 610, 322, 241]},
        {"intrinsic_matrix": K},
        {"intrinsics": {"fx": 600, "fy": 610, "cx": 322, "cy": 241}},
        {"fl_x": 600, "fl_y": 610, "cx": 322, "cy": 241},
        {"fu": 600, "fv": 610, "u0": 322, "v0": 241},
        {"focal_length": {"x": 600, "y": 610}, "principal_point": [322, 241]},
        {"FocalLength": [600, 610], "PrincipalPoint": [323, 242], "ImageSize": [480, 640]},
        {"K": K, "fx": 600, "focal_length": 4.2},
        {"P": [600, 0, 322, 0, 0, 610, 241, 0, 0, 0, 1, 0]},
    ],
    ids=str,
)
def test_parse_intrinsics_reads_every_spelling_of_camera_matrix(pinhole_fields):
    assert parse_intrinsics(pinhole_fields | SIZE) == PINHOLE


def test_parse_intrinsics_ignores_fields_that_do_not_affect_projection():
    informative_fields = {
        "board_width": 9,
        "square_size": 250,
        "frames": 25,
        "image": "a.png",
        "dist_coeffs_std_dev": [0.1] * 5,
        "avg_reprojection_error": 0.3,
        "depth_scale": 0.1,
        "sensor_width": 4096,
        "pixel_size": 0.003,
        "lens": "Computar 8 mm",
        "working_distance": 500,
        "T_cam_imu": [[1, 0], [0, 1]],
        "flip": False,
        "scale": 1,
        "roi": [0, 0, 640, 480],
    }
    assert parse_intrinsics({"K": K, **SIZE, **informative_fields}) == PINHOLE


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("xi", 0.9),
        ("codx", 0.01),
        ("lens_polynomial", [0.1, 0.2]),
        ("inverse_distortion", [0.1]),
        ("k7", 0.1),
        ("roi", [10, 10, 600, 400]),
        ("roi", {"x_offset": 320, "y_offset": 0, **SIZE}),
        ("offset_x", 16),
        ("flip_horizontal", True),
        ("decimation", 2),
        ("output_size", [320, 240]),
        ("image_size", [800, 600]),
        ("fx", 500),
    ],
)
def test_parse_intrinsics_refuses_unsupported_or_contradictory_field_by_name(name, value):
    with pytest.raises(InputError, match=name):
        parse_intrinsics({"K": K, **SIZE, name: value})


@pytest.mark.parametrize("name", ["width", "native_resolution"])
def test_parse_intrinsics_refuses_incomplete_or_unknown_size(name):
    with pytest.raises(InputError, match=name):
        parse_intrinsics({"K": K, name: 640})


@pytest.mark.parametrize("content", [{"K": [600, 3, *K[2:]]}, {"K": K, "skew": 3}])
def test_parse_intrinsics_uses_skew(content):
    assert parse_intrinsics(content).skew == 3


def test_parse_intrinsics_applies_region_of_interest_before_binning():
    roi = {"x_offset": 100, "y_offset": 40, "width": 400, "height": 400, "do_rectify": False}
    intrinsics = parse_intrinsics({"K": K, **SIZE, "roi": roi, "binning_x": 2, "binning_y": 4})
    assert intrinsics == Intrinsics(300, 152.5, 110.75, 49.875, 200, 100)


@pytest.mark.parametrize("name", ["P", "projection_matrix", "new_camera_matrix"])
def test_parse_intrinsics_requires_choice_if_rectified_camera_differs(name):
    content = {"K": K, "D": list(DISTORTION), name: P, **SIZE}
    with pytest.raises(InputError, match=f"{name} .*#raw or #rectified"):
        parse_intrinsics(content)
    assert parse_intrinsics(content, rectified=False) == PINHOLE._replace(distortion=DISTORTION)
    assert parse_intrinsics(content, rectified=True) == Intrinsics(550, 550, 330, 245, 640, 480)


@pytest.mark.parametrize("extra_fields", [{"roi": {"do_rectify": True}}, {"R": [1, 0.02, 0, -0.02, 1, 0, 0, 0, 1]}])
def test_parse_intrinsics_requires_choice_for_equal_matrices_only_with_rectification(extra_fields):
    content = {"K": K, "D": list(DISTORTION), "P": [600, 0, 322, 0, 0, 610, 241, 0, 0, 0, 1, 0]}
    assert parse_intrinsics(content).distortion == DISTORTION
    with pytest.raises(InputError, match="#raw or #rectified"):
        parse_intrinsics(content | extra_fields)
