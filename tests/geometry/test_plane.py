import numpy as np
import pytest

from sdpose import InputError
from sdpose.geometry.plane import Plane


def test_plane_normalizes_coefficients_and_faces_camera():
    plane = Plane([0, 6, 8], -6500)
    assert plane.normal == pytest.approx([0, -0.6, -0.8]) and plane.offset == pytest.approx(650)
    axes = np.vstack([plane.tangents, plane.normal])
    assert np.allclose(axes @ axes.T, np.eye(3))


def test_from_points_recovers_plane_of_projected_points(rng):
    expected = Plane([1, -2, -3], 900)
    plane = Plane.from_points(expected.project_points(rng.normal(0, 100, (10, 3))))
    assert plane.normal == pytest.approx(expected.normal) and plane.offset == pytest.approx(expected.offset)


@pytest.mark.parametrize("arguments", [([0, 0, 0], 1), ([0, 1], 1), ([0, 0, 1], 0), ([0, np.nan, 1], 1), ("z", 1)])
def test_plane_rejects_invalid_coefficients(arguments):
    with pytest.raises(InputError, match="normal"):
        Plane(*arguments)
