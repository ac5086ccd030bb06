import pytest
import torch

from sdpose.detection.maskrcnn import Detector
from sdpose.models.box_detector import BUILT_IN_CONFIGS, BoxDetector


@pytest.mark.parametrize("config", BUILT_IN_CONFIGS)
def test_boxes_and_scores_equal_those_of_detectron2(config):
    torch.manual_seed(0)
    reference, detector = Detector(config, 3).eval(), BoxDetector(config, 3).eval()
    for head in (reference.rcnn.proposal_generator.rpn_head, reference.rcnn.roi_heads.box_predictor):
        for parameter in head.parameters():  # the initial weights barely move a box
            torch.nn.init.normal_(parameter, std=0.04)
    detector.load_state_dict({key: x for key, x in reference.state_dict().items() if ".mask_head." not in key})
    image = torch.rand(1, 3, 96, 160)
    with torch.no_grad():
        (boxes, scores), (expected_boxes, expected_scores) = detector(image), reference(image)
    assert len(boxes) > 50
    torch.testing.assert_close(boxes, expected_boxes, atol=0.01, rtol=1e-4)
    torch.testing.assert_close(scores, expected_scores, atol=1e-4, rtol=1e-4)
