"""Runs the script of docs/robotics.md."""

import json
import re
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from sdpose.render.rasterizer import render_depth

DOCUMENT_PATH = Path(__file__).parents[1] / "docs" / "robotics.md"


@pytest.mark.parametrize(("tolerance_mm", "expected_pick_count"), [(8, 1), (0.1, 0)])
def test_script_lists_picks_within_tolerance_in_world_frame(
    tolerance_mm, expected_pick_count, demo_directory, demo_sample, widget, tmp_path, monkeypatch, capsys
):
    _, camera, ground_truth = demo_sample
    cv2.imwrite(tmp_path / "depth.png", render_depth(widget.mesh, ground_truth, camera).round().astype(np.uint16))
    (tmp_path / "world.txt").write_text("0.5 0 1 1 0 0 0")  # 1 m high, and rotated by 180° about x to face down
    paths = (
        demo_directory / "widget.jpg",
        tmp_path / "depth.png",
        demo_directory / "camera.json",
        tmp_path / "world.txt",
    )
    monkeypatch.setattr(sys, "argv", ["picks.py", *map(str, paths), str(tolerance_mm)])

    exec(re.search(r"```python\n(.*?)```", DOCUMENT_PATH.read_text(), re.DOTALL)[1], {})

    picks = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [pick["name"] for pick in picks] == ["widget"] * expected_pick_count
    for pick in picks:
        assert pick["position_m"] == pytest.approx([0.5, 0, 1] + ground_truth.t * [1, -1, -1] / 1000, abs=0.002)
