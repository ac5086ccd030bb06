import json

import numpy as np
import pytest

from sdpose import Pose
from sdpose.data.bop_writer import SceneWriter


@pytest.mark.parametrize(("first_u", "expected_box"), [(-0.4, [0, 2, 4, 3]), (-5.4, [-5, 2, 9, 3])])
def test_amodal_box_extends_beyond_image_and_hidden_instance_has_no_visible_box(first_u, expected_box, tmp_path):
    mask = np.zeros((8, 8), bool)
    mask[2:5, :4] = True
    writer = SceneWriter(tmp_path)
    writer.add_instance(0, 1, Pose(), mask, np.zeros_like(mask), 27, None, np.array([[first_u, 1.6], [3.4, 4.4]]))
    writer.finish()
    (info,) = json.loads((tmp_path / "scene_gt_info.json").read_text())["0"]
    assert (info["bbox_obj"], info["bbox_visib"]) == (expected_box, [-1, -1, -1, -1])
