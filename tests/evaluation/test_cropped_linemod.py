import numpy as np
import pytest

from sdpose.evaluation.cropped_linemod import summarize_rotation_errors


def test_misclassified_crop_fails_every_threshold_and_is_excluded_from_statistics():
    summary = summarize_rotation_errors([2, 5, 20, np.inf])
    assert [summary["angular_accuracy"][threshold] for threshold in ("5", "10", "45")] == [25, 50, 75]
    assert (summary["angular_error"]["mean"], summary["angular_error"]["median"]) == pytest.approx((9, 5))
    assert summary["classification_accuracy"] == 75
