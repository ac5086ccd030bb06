import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from sdpose import Camera, Detection, InferenceConfig, InputError, Plane, Pose, PoseEstimator, read_image
from sdpose.data.meshes import write_mesh
from sdpose.data.objects import read_object
from sdpose.evaluation.benchmark import Benchmark
from sdpose.evaluation.pose_errors import PoseErrorCalculator
from sdpose.evaluation.predictions import match_dataset_objects
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.rotations import rotvec_to_matrix
from sdpose.inference.coordinates import CoordinateEstimator


@pytest.fixture
def measure_add(estimator, widget):
    """Return a function that gives the ADD error, in diameters, of the best estimate in an image."""

    def measure_add(image, camera, ground_truth):
        best = estimator(image, camera)[0]
        assert best.name == "widget" and best.refined
        return PoseErrorCalculator(widget).compute_errors(best.cam_from_obj, ground_truth, camera).add

    return measure_add


def test_pose_is_accurate_in_demo_image(demo_sample, measure_add):
    assert measure_add(*demo_sample) < 0.03


@pytest.mark.parametrize(("dataset", "stride", "min_add", "min_proj2d"), [("lm", 15, 70, 92), ("lmo", 5, 46, 58)])
def test_recall_reaches_minimum_on_real_images(dataset, stride, min_add, min_proj2d, linemod_root):
    benchmark = Benchmark.read(linemod_root / "bop" / dataset)
    estimator = PoseEstimator.load(meshes=linemod_root / "bop" / dataset)
    estimator.target_objects = list(match_dataset_objects(estimator, benchmark.objects))
    scores = replace(benchmark, frames=benchmark.frames[::stride]).score_model(estimator).scores
    assert scores["add"] >= min_add and scores["proj2d"] >= min_proj2d


@pytest.mark.parametrize("size", [(320, 240), (2560, 1920)])
def test_pose_is_accurate_at_other_resolutions(size, demo_sample, measure_add):
    image, camera, ground_truth = demo_sample
    assert measure_add(cv2.resize(image, size, interpolation=cv2.INTER_AREA), camera, ground_truth) < 0.05


def test_pose_is_accurate_with_lens_distortion_near_corner(demo_sample, measure_add):
    image, camera, ground_truth = demo_sample
    distorted_camera = replace(camera, distortion=(-0.3, 0.1, 0.002, -0.002, 0.0))
    rotation = Pose(rotvec_to_matrix([-0.22, 0.36, 0]))
    rays = distorted_camera.unproject(distorted_camera.make_pixel_grid())
    uv = camera.project(rotation.inverse().apply(rays)).astype(np.float32)
    assert measure_add(cv2.remap(image, uv, None, cv2.INTER_LINEAR), distorted_camera, rotation @ ground_truth) < 0.04


def test_pose_is_accurate_when_object_fills_image(demo_sample, widget, measure_add):
    image, camera, ground_truth = demo_sample
    crop_camera = CropCamera.from_points(ground_truth.apply(widget.mesh.vertices), 600, 1.05)
    crop = crop_camera.warp_image(image, camera)
    assert measure_add(crop, crop_camera.camera, crop_camera.crop_from_cam @ ground_truth) < 0.05


def test_pose_is_accurate_when_object_is_truncated(demo_sample, widget, measure_add):
    image, camera, ground_truth = demo_sample
    x0 = int(camera.project(ground_truth.apply(widget.mesh.vertices))[:, 0].min() + 35)
    assert measure_add(image[:, x0:], camera.crop(x0, 0, 640 - x0, 480), ground_truth) < 0.1


def test_pose_is_invariant_to_mesh_units_and_origin(estimator, demo_sample, widget, tmp_path):
    image, camera, _ = demo_sample
    vertices, offset = widget.mesh.vertices, np.array([-3, 0, -4]) * widget.diameter
    write_mesh(tmp_path / "offset.ply", replace(widget.mesh, vertices=(vertices + offset) / 1000))
    offset_widget = read_object(tmp_path / "offset.ply", widget.obj_id, "m")
    expected = estimator(image, camera)[0].cam_from_obj
    actual = replace(estimator, objects=[offset_widget])(image, camera)[0].cam_from_obj
    assert np.abs(expected.apply(vertices) - actual.apply(vertices + offset)).max() < 1


def test_fallback_detection_is_evaluated_only_while_object_is_missing(estimator, demo_sample, monkeypatch):
    image, camera, _ = demo_sample
    correct = estimator.detect(image)[0]
    incorrect = replace(correct, box=[0, 0, 90, 90])
    fallbacks = [replace(incorrect, score=0.2, spare=True), replace(correct, score=0.1, spare=True)]
    evaluated = []
    estimate_coarse_poses = CoordinateEstimator.estimate_coarse_poses

    def record_detections(self, observation, detections, config):
        evaluated.extend(detections)
        return estimate_coarse_poses(self, observation, detections, config)

    monkeypatch.setattr(CoordinateEstimator, "estimate_coarse_poses", record_detections)
    assert len(estimator.estimate(image, camera, [incorrect, *fallbacks])) == 1
    assert evaluated == [incorrect, *fallbacks]
    evaluated.clear()
    assert len(estimator.estimate(image, camera, [correct, *fallbacks])) == 1
    assert evaluated == [correct]


def test_search_takes_over_when_pose_network_fails(estimator, demo_sample, monkeypatch):
    image, camera, ground_truth = demo_sample
    monkeypatch.setattr("sdpose.inference.coordinate_maps.solve_pnp", lambda *_: None)
    detections = estimator.detect(image)[:1]
    (estimate,) = replace(estimator, config=InferenceConfig()).estimate(image, camera, detections)
    assert np.linalg.norm(estimate.cam_from_obj.t - ground_truth.t) < 10
    assert replace(estimator, config=InferenceConfig(max_search_count=0)).estimate(image, camera, detections) == []


def test_pose_network_is_skipped_for_zero_hypotheses(estimator, demo_sample, monkeypatch):
    monkeypatch.delattr(CoordinateEstimator, "predict_maps")
    skipping = replace(estimator, config=InferenceConfig(max_hypothesis_count=0))
    assert len(skipping.estimate(*demo_sample[:2], estimator.detect(demo_sample[0])[:1])) == 1


def test_support_plane_proposes_pose_when_pose_network_fails(estimator, demo_sample, widget, monkeypatch):
    image, camera, ground_truth = demo_sample
    monkeypatch.setattr("sdpose.inference.coordinate_maps.solve_pnp", lambda *_: None)
    plane = Plane.from_points(ground_truth.apply(widget.corners[widget.corners[:, 2] < widget.center[2]]))
    supported = replace(estimator, config=InferenceConfig(max_search_count=0), support_plane=plane)
    (estimate,) = supported.estimate(image, camera, estimator.detect(image)[:1])
    assert estimate.resting and np.linalg.norm(estimate.cam_from_obj.t - ground_truth.t) < 10


def test_demo_image_gives_only_the_widget(estimator, demo_sample):
    assert [estimate.name for estimate in estimator(*demo_sample[:2])] == ["widget"]


@pytest.mark.parametrize("has_meshes", [False, True])
def test_false_poses_are_rare_in_images_without_objects(estimator, linemod_root, has_meshes):
    estimator = PoseEstimator.load(meshes=linemod_root / "bop" / "lm") if has_meshes else estimator
    images = [read_image(path) for path in sorted((linemod_root / "backgrounds").glob("*.jpg"))[1::120]]
    cameras = [Camera.from_focal_length(max(image.shape), *image.shape[1::-1]) for image in images]
    assert sum(len(estimator(image, camera)) for image, camera in zip(images, cameras, strict=True)) <= 1


@pytest.mark.parametrize("detections", [None, [[0, 0, 9, 9]], np.zeros((1, 4)), "box"])
def test_estimate_rejects_anything_but_detections(estimator, demo_sample, detections):
    with pytest.raises(InputError, match="list of Detection"):
        estimator.estimate(*demo_sample[:2], detections)


def test_estimate_rejects_object_of_another_model(estimator, demo_sample, widget):
    with pytest.raises(InputError, match="not trained on stranger"):
        estimator.estimate(*demo_sample[:2], [Detection(replace(widget, obj_id=99, name="stranger"), [0, 0, 9, 9])])


def test_estimate_is_json_serializable_for_list_box_and_numpy_score(estimator, demo_sample):
    image, camera, _ = demo_sample
    detection = estimator.detect(image)[0]
    (estimate,) = estimator.estimate(image, camera, [Detection(detection.obj, list(detection.box), np.float32(0.9))])
    assert type(estimate.score) is float
    assert json.loads(json.dumps(estimate.as_dict()))["name"] == "widget"


def test_released_attributes_control_the_pipeline(estimator, demo_sample):
    image, camera, _ = demo_sample
    modified = replace(estimator)
    modified.rounds = 0
    modified.hypotheses = 3
    best = modified(image, camera)[0]
    assert not best.refined and best.coarse.poses == [best.cam_from_obj]
    modified.min_score = 1.0
    assert modified(image, camera) == []
    assert (modified.rounds, modified.hypotheses, modified.min_score) == (0, 3, 1.0)
    assert (estimator.rounds, estimator.hypotheses, estimator.min_score) == (7, 2, 0.25)


def test_estimator_returns_nothing_without_object(estimator, demo_sample, rng):
    for image in (np.zeros((480, 640, 3), np.uint8), rng.integers(0, 256, (480, 640, 3), np.uint8)):
        assert estimator(image, demo_sample[1]) == []
    assert estimator(np.zeros((1, 1, 3), np.uint8), Camera.from_focal_length(1, 1, 1)) == []


def test_estimator_rejects_float_image(estimator, demo_sample):
    with pytest.raises(InputError, match="uint8"):
        estimator(demo_sample[0] / 255, demo_sample[1])
