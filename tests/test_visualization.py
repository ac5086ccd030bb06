from dataclasses import replace

import numpy as np
import pytest

from sdpose import Estimate, InputError, Plane, PoseEstimator
from sdpose.geometry.boxes import compute_iou, project_bounding_box
from sdpose.render.rasterizer import render_depth
from sdpose.visualization import CAPTION_HEIGHT_PX, CYAN, MAGENTA, PANEL_SIZE_PX, draw_diagnostics, draw_overlay


@pytest.fixture(scope="module", params=["sdpose", "retrieval"])
def method(request):
    return request.param


@pytest.fixture(scope="module")
def estimate(method, demo_sample):
    return PoseEstimator.load(method=method)(*demo_sample[:2])[0]


@pytest.mark.parametrize("has_mesh", [True, False])
def test_overlay_contour_encloses_object(estimate, demo_sample, widget, has_mesh):
    image, camera, ground_truth = demo_sample
    estimate = estimate if has_mesh else replace(estimate, obj=replace(estimate.obj, mesh=None))
    black_image = np.zeros_like(image)
    red, green, blue = draw_overlay(black_image, camera, [estimate]).transpose(2, 0, 1)
    rows, columns = np.nonzero((red > 100) & (green > 100) & (blue < 10))
    contour_box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    assert compute_iou(contour_box, project_bounding_box(ground_truth.apply(widget.mesh.vertices), camera)) > 0.75
    assert not black_image.any()


def test_diagnostics_have_one_cell_per_panel(estimate, method, demo_sample):
    grid = draw_diagnostics(*demo_sample[:2], estimate)
    cells = grid.reshape(2, CAPTION_HEIGHT_PX + PANEL_SIZE_PX, -1, PANEL_SIZE_PX, 3)[:, CAPTION_HEIGHT_PX:]
    assert cells.any((1, 3, 4)).sum(1).tolist() == {"sdpose": [5, 5], "retrieval": [7, 2]}[method]


def test_diagnostics_reject_tracked_estimate(estimate, demo_sample):
    with pytest.raises(InputError, match="tracked"):
        draw_diagnostics(*demo_sample[:2], replace(estimate, coarse=None))


def test_overlay_draws_plane_around_object_and_uncertainty_on_request(widget, demo_sample):
    image, camera, ground_truth = demo_sample
    normal = ground_truth.R[:, 2]
    plane = Plane(normal, -normal @ ground_truth.apply(widget.bounds[0]))
    estimate = Estimate(widget, ground_truth, 1.0, np.zeros(4), True, covariance=100 * np.eye(6), support_plane=plane)

    def find_color(color, **options):
        overlay = draw_overlay(np.zeros_like(image), camera, [estimate], **options)
        return np.abs(overlay - np.array(color)).max(2) < 50

    grid_mask, object_depth = find_color(CYAN), render_depth(widget.mesh, ground_truth, camera)
    assert grid_mask.sum() > 300 and np.mean(object_depth[grid_mask] > 0) < 0.01
    expected_width_px = 2 * 25 * camera.fx / estimate.center[2]
    assert np.ptp(np.nonzero(find_color(MAGENTA))[1]) == pytest.approx(expected_width_px, rel=0.1)
    assert not find_color(MAGENTA, show_uncertainty=False).any()
