import pytest

from sdpose import InputError
from sdpose.io.calibration_fields import CalibrationFields
from sdpose.io.lens_models import parse_lens

STANDARD = [-0.2, 0.05, 0.001, 0.002, 0.01]
NAMED_STANDARD = dict(zip(("k1", "k2", "p1", "p2", "k3"), STANDARD, strict=True))
FISHEYE = [-0.02, 0.04, -0.04, 0.008]
NAMED_FISHEYE = dict(zip(("k1", "k2", "k3", "k4"), FISHEYE, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        {"distCoeffs": [STANDARD]},
        {"distortion_coeffs": STANDARD, "distortion_model": "radial-tangential", "camera_model": "pinhole"},
        {"lens_distortion": STANDARD},
        {"distortion_parameters": NAMED_STANDARD},
        {"distortion": {"type": "plumb_bob", "data": STANDARD}},
        {"distortion": {"model": "opencv", "coefficients": STANDARD}},
        {f"Camera.{name}": value for name, value in NAMED_STANDARD.items()},
        {"RadialDistortion": [-0.2, 0.05, 0.01], "TangentialDistortion": [0.001, 0.002]},
        {"coeffs": STANDARD, "model": "RS2_DISTORTION_MODIFIED_BROWN_CONRADY"},
        {"Coeffs": "-0.2 0.05 0.001 0.002 0.01", "Distortion": "Inverse Brown Conrady"},
        {"coeffs": STANDARD, "model": 2, "ppx": 320},
        {"D": STANDARD, "fisheye_model": 0, **NAMED_STANDARD},
    ],
    ids=str,
)
def test_parse_lens_reads_every_spelling_of_standard_model(content):
    assert parse_lens(CalibrationFields(content)) == (tuple(STANDARD), False)


def test_parse_lens_reads_named_rational_coefficients():
    content = NAMED_STANDARD | {"k4": 0.4, "k5": 0.5, "k6": 0.6}
    assert parse_lens(CalibrationFields(content)) == ((*STANDARD, 0.4, 0.5, 0.6), False)


@pytest.mark.parametrize(
    "content",
    [
        {"D": FISHEYE, "distortion_model": "equidistant", "camera_model": "pinhole"},
        {"D": FISHEYE, "fisheye": True},
        {"D": FISHEYE, "lens_type": "Fisheye"},
        {"coeffs": [*FISHEYE, 0], "model": "distortion.kannala_brandt4"},
        {"Camera.type": "KannalaBrandt8", **NAMED_FISHEYE},
        {"camera_model": "OPENCV_FISHEYE", **NAMED_FISHEYE},
    ],
    ids=str,
)
def test_parse_lens_reads_every_spelling_of_fisheye_model(content):
    assert parse_lens(CalibrationFields(content)) == (tuple(FISHEYE), True)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ({"camera_model": "omni", "distortion_model": "radtan"}, "omni is unknown.*camera_model"),
        ({"type": "double_sphere"}, "double_sphere is unknown"),
        ({"model": 3, "ppx": 320}, "ftheta is unknown"),
        ({"D": FISHEYE}, "fit two lens models"),
        (NAMED_FISHEYE, "fit two lens models"),
        ({"D": STANDARD, "model": "fisheye"}, "D has 5 coefficients"),
        ({"D": STANDARD[:3]}, "D has 3 coefficients"),
        ({"model": "fisheye", **NAMED_STANDARD}, "no p1, p2"),
        ({"D": STANDARD, "model": "none"}, "model is none"),
        ({"D": STANDARD, "k4": 0.1, "k5": 0.1}, "D and k4, k5 contradict"),
    ],
)
def test_parse_lens_refuses_unknown_or_ambiguous_model(content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_lens(CalibrationFields(content))
