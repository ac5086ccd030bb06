from dataclasses import replace

import pytest

from sdpose import InferenceConfig, InputError
from sdpose.data.model_directory import ModelDirectory


def make_model(export=None, **networks):
    return replace(ModelDirectory.open(), config={"export": export or {}}, networks=networks)


def test_config_has_defaults_when_model_overrides_nothing():
    assert InferenceConfig.from_model(make_model()) == InferenceConfig()


def test_fallback_scores_come_from_detector_model():
    model, detector_model = make_model({"spare_scores": [0.1, 0.2]}), make_model({"spare_scores": [0.5, 0.9]})
    config = InferenceConfig.from_model(model, detector_model)
    assert (config.min_detection_score, config.max_fallback_score) == (0.5, 0.9)


def test_inference_section_overrides_defaults_and_fallback_scores():
    model = make_model({"spare_scores": [0.5, 0.9]}, inference={"max_fallback_score": 1, "detection_interval": 5})
    expected = InferenceConfig(min_detection_score=0.5, max_fallback_score=1.0, detection_interval=5)
    assert InferenceConfig.from_model(model) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"min_scor": 0.5}, "unknown key min_scor"),
        ({"min_score": "high"}, "non-negative float"),
        ({"min_score": -1}, "non-negative float"),
        ({"max_iteration_count": 2.5}, "non-negative int"),
        ([0.5], "JSON object"),
    ],
)
def test_invalid_override_raises_input_error(overrides, message):
    with pytest.raises(InputError, match=rf"model\.json.*{message}"):
        InferenceConfig.from_model(make_model(inference=overrides))
