import pytest

from sdpose import InputError
from sdpose.data.planes import read_plane

VALID_FILES = {
    "meters": "0 -0.6 -0.8 0.65",
    "scaled_mm": "[0, 6, 8, -6500]",
    "shape_msgs": "coef:\n- 0.0\n- 0.6\n- 0.8\n- -0.65\n---",
    "named_coefficients": "{a: 0, b: 0.6, c: 0.8, d: -65, units: cm}",
    "json_record": '{"support_plane": {"normal": [0, -0.6, -0.8], "offset_mm": 650}}',
    "hesse_form": "{normal: [0, 0.6, 0.8], distance: 0.65}",
    "normal_and_point": "{normal: {x: 0, y: 3, z: 4}, point: [0, 0, 0.8125]}",
    "point_rows": "0 0 812.5\n100 0 812.5\n0 100 737.5\n100 100 737.5",
    "point_list": "points_m: [[0, 0, 0.8125], [0.1, 0, 0.8125], [0, 0.1, 0.7375]]",
    "board_pose": "rvec: [-0.64350111, 0, 0]\ntvec: [0, 0, 812.5]",
    "board_matrix": "1 0 0 0\n0 0.8 0.6 0\n0 -0.6 0.8 0.8125\n0 0 0 1",
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_read_plane_returns_mm_for_format(name, tmp_path):
    (tmp_path / name).write_text(VALID_FILES[name])
    plane = read_plane(tmp_path / name)
    assert [*plane.normal, plane.offset] == pytest.approx([0, -0.6, -0.8, 650], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 0 1 0.8", "behind the camera"),
        ("0 0 0 1", "nonzero"),
        ("0 0 1", "no coefficients"),
        ("normal: [0, 0, 1]", "needs a `point`"),
        ("0 0 1\n0 0 2\n0 0 3", "collinear"),
    ],
)
def test_read_plane_names_file_and_cause_for_invalid_content(text, message, tmp_path):
    (tmp_path / "table.txt").write_text(text)
    with pytest.raises(InputError, match=f"table.txt.*{message}"):
        read_plane(tmp_path / "table.txt")
