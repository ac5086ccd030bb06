import numpy as np
import pytest

from sdpose import InputError
from sdpose.geometry.boxes import compute_iou, fit_translations, project_bounding_box, validate_box


def test_compute_iou_for_equal_overlapping_and_disjoint_boxes():
    box = np.array([0.0, 0, 2, 2])
    assert compute_iou(np.array([box, box + [1, 0, 1, 0], box + 5]), box) == pytest.approx([1, 1 / 3, 0])


@pytest.mark.parametrize("box", [[1, 2, 3, 4], (1.0, 2, 3, 4), np.array([1, 2, 3, 4], np.uint8)])
def test_box_is_accepted_as_sequence_or_array(box):
    assert validate_box(box).tolist() == [1, 2, 3, 4] and validate_box(box).dtype == float


@pytest.mark.parametrize(
    "box", [None, "1,2,3,4", list("1234"), [1, 2, 3], [1, [2], 3, 4], [1, 2, np.nan, 4], [3, 2, 1, 4]]
)
def test_invalid_box_raises_input_error(box):
    with pytest.raises(InputError, match="x0, y0, x1, y1"):
        validate_box(box)


@pytest.mark.parametrize("x0", [0, 430], ids=["whole", "truncated"])
def test_fitted_translation_is_exact_only_for_correct_rotation(anisotropic_camera, rng, x0):
    camera = anisotropic_camera.crop(x0, 0, 640 - x0, 480)
    points, translation = rng.uniform(-1, 1, (50, 3)) * [60, 20, 20], np.array([130.0, -60, 600])
    box = project_bounding_box(points + translation, camera)
    translations, residuals = fit_translations(np.stack([points, points[:, [1, 0, 2]] * [0.5, 1, 1]]), box, camera)
    assert translations[0] == pytest.approx(translation, abs=10 if x0 else 1e-6)
    assert residuals[0] < 0.03 and residuals[1] > 0.1
