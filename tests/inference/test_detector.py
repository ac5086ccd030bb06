from dataclasses import replace

import cv2
import numpy as np
import pytest

from sdpose import InferenceConfig
from sdpose.geometry.boxes import compute_iou, project_bounding_box
from sdpose.geometry.crop_camera import CropCamera
from sdpose.inference.detector import has_contrast, preprocess_image, select_detections


def test_overlapping_boxes_are_averaged_by_score(widget):
    boxes = np.array([[0.0, 0, 100, 100], [3, 0, 103, 100], [200, 0, 300, 100]])
    first, second = select_detections(widget, boxes, np.array([0.8, 0.4, 0.5]), InferenceConfig())
    assert first.score == 0.8 and first.box == pytest.approx([1, 0, 101, 100])
    assert second.score == 0.5 and second.box == pytest.approx(boxes[2])


@pytest.mark.parametrize("max_fallback_count", [0, 2])
def test_fallback_count_is_limited_per_object(widget, max_fallback_count):
    boxes = np.array([0.0, 0, 10, 10]) + 20 * np.arange(4)[:, None]
    config = InferenceConfig(max_fallbacks_per_object=max_fallback_count)
    detections = select_detections(widget, boxes, np.array([0.2, 0.9, 0.1, 0.25]), config)
    expected = [(0.9, False), (0.25, True), (0.2, True)][: 1 + max_fallback_count]
    assert [(detection.score, detection.spare) for detection in detections] == expected


def test_detector_applies_configured_score_range(estimator, demo_sample):
    def detect(min_score, max_fallback_score):
        config = replace(estimator.config, min_detection_score=min_score, max_fallback_score=max_fallback_score)
        return estimator.detector.detect_objects(demo_sample[0], estimator.objects, config)

    permissive, strict = detect(0.08, 0.3), detect(0.5, 1.0)
    assert not permissive[0].spare and all(detection.spare == (detection.score <= 0.3) for detection in permissive)
    assert 0 < len(strict) < len(permissive) and all(detection.spare and detection.score > 0.5 for detection in strict)


@pytest.mark.parametrize(("margin_px", "expected_size"), [(0, (128, 224)), (32, (192, 288))])
def test_preprocessing_resizes_and_repeats_edges_to_multiple_of_32(margin_px, expected_size):
    image = np.full((500, 1000, 3), 255, np.uint8)
    image[:, :500] = 0
    network_input, box_scale = preprocess_image(image, 200, margin_px=margin_px)
    assert network_input.shape == (1, 3, *expected_size) and box_scale == pytest.approx([0.2] * 4)
    assert network_input[..., : 100 + margin_px].max() == 0 and network_input[..., 100 + margin_px :].min() == 1


def test_preprocessing_makes_pixels_square():
    _, box_scale = preprocess_image(np.zeros((400, 400, 3), np.uint8), 200, pixel_aspect_ratio=1.25)
    assert box_scale == pytest.approx([0.5, 0.4] * 2)


@pytest.mark.parametrize(("copy_count", "expected_fallback_count"), [(2, 0), (4, 1)])
def test_overlapped_box_is_fallback_only_in_pile(widget, copy_count, expected_fallback_count):
    boxes = np.array([0.0, 0, 100, 100]) + np.array([30, *range(0, 200 * copy_count, 200)])[:, None] * [1, 0, 1, 0]
    detections = select_detections(widget, boxes, np.array([0.8] + [0.9] * copy_count), InferenceConfig())
    assert [d.box[0] for d in detections if d.spare] == pytest.approx([30] * expected_fallback_count)


@pytest.mark.parametrize(("image_fraction", "pixel_aspect_ratio"), [(0.05, 1), (1.0, 1), (0.3, 2)])
def test_detector_finds_object_at_any_size_and_pixel_shape(
    estimator, demo_sample, widget, image_fraction, pixel_aspect_ratio
):
    image, camera, ground_truth = demo_sample
    points_cam = ground_truth.apply(widget.mesh.vertices)
    crop_camera = CropCamera.from_points(points_cam, 960, 1 / image_fraction)
    stretched_camera = crop_camera.camera.resize(960 // pixel_aspect_ratio, 960)
    crop = cv2.resize(crop_camera.warp_image(image, camera), (stretched_camera.width, 960))
    targets = [obj for obj in estimator.objects if obj.name == "widget"]
    best = replace(estimator, target_objects=targets).detect(crop, stretched_camera)[0]
    assert (
        compute_iou(best.box, project_bounding_box(crop_camera.crop_from_cam.apply(points_cam), stretched_camera))
        > 0.75
    )


def test_only_box_with_an_edge_has_contrast(rng):
    image = rng.integers(2, 5, (100, 100, 3), np.uint8)
    image[60:, 60:] += 8
    assert not has_contrast(image, np.array([0.0, 0, 40, 40])) and has_contrast(image, np.array([40.0, 40, 80, 80]))
