from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from sdpose import Detection, Observation, Pose, PoseEstimator, Retriever, Tracker
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.pose_optimization import solve_pose_update
from sdpose.geometry.rotations import compute_geodesic_angle_deg, rotvec_to_matrix
from sdpose.inference.backends.onnx import OnnxBackend, OnnxNetwork
from sdpose.inference.flow import FlowQuery

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def torch_estimator(torch_device):
    return PoseEstimator.load(device=torch_device, backend="torch")


def assert_pose_is_accurate(cam_from_obj, ground_truth):
    assert np.linalg.norm(cam_from_obj.t - ground_truth.t) < 8
    assert compute_geodesic_angle_deg(cam_from_obj.R, ground_truth.R) < 3


def run_on_cpu(function):
    def wrapper(*arguments):
        with torch.device("cpu"):
            return function(*arguments)

    return wrapper


def test_pose_matches_onnx_back_end(torch_estimator, demo_sample):
    (estimate,), (expected,) = (e(*demo_sample[:2]) for e in (torch_estimator, PoseEstimator.load(backend="onnx")))
    assert np.allclose(estimate.cam_from_obj.t, expected.cam_from_obj.t, atol=3)
    assert np.allclose(estimate.cam_from_obj.R, expected.cam_from_obj.R, atol=0.02)
    assert estimate.score == pytest.approx(expected.score, abs=0.05)
    assert estimate.position_std_mm == pytest.approx(expected.position_std_mm, rel=0.1)


@pytest.mark.parametrize(
    "lens", [{}, {"skew": 9}, {"distortion": (-0.2, 0.1, 0.01, 0)}, {"distortion": (0.1, 0, 0, 0), "fisheye": True}]
)
def test_crops_equal_those_of_opencv(torch_estimator, demo_sample, lens):
    observation = Observation(demo_sample[0][..., ::-1], replace(demo_sample[1], **lens))
    boxes = np.array([[300, 200, 330, 240], [200, 120, 420, 330], [-60, 300, 200, 520], [0, 0, 640, 480]], float)
    crop_cameras = [CropCamera.from_box(box, observation.camera, 96) for box in boxes]
    crops = torch_estimator.refiner.backend.warp_crops(observation, crop_cameras).cpu().numpy()
    assert np.abs(crops - OnnxBackend().warp_crops(observation, crop_cameras)).mean((1, 2, 3)).max() < 1 / 255


def test_pose_updates_equal_those_of_cpu_optimizer(torch_estimator, demo_sample, widget, rng):
    refiner, ground_truth = torch_estimator.refiner, demo_sample[2]
    poses = [ground_truth @ Pose(rotvec_to_matrix(rng.normal(0, 0.2, 3)), rng.normal(0, 5, 3)) for _ in range(4)]
    queries = [FlowQuery.from_pose(widget, pose) for pose in poses]
    fits = refiner.backend.fit_flows(refiner.network, refiner.flow_gain, Observation(*demo_sample[:2]), queries)
    for query, fit in zip(queries, fits, strict=True):
        update, information = solve_pose_update([fit.correspondences.residuals], query.center_crop)
        assert np.allclose(fit.update.as_matrix(), update.as_matrix(), atol=1e-3)
        assert np.allclose(fit.information, information, rtol=1e-3, atol=1e-3)


def test_search_tracking_and_retrieval_find_demo_object(torch_estimator, torch_device, demo_directory, demo_sample):
    image, camera, ground_truth = demo_sample
    tracker = Tracker(torch_estimator)
    box = tracker(image, camera)[0].box
    assert_pose_is_accurate(tracker(image, camera)[0].cam_from_obj, ground_truth)
    searcher = PoseEstimator.from_meshes(demo_directory / "widget.ply", device=torch_device, backend="torch")
    (estimate,) = searcher.estimate(image, camera, [Detection(searcher.objects[0], box)])
    assert_pose_is_accurate(estimate.cam_from_obj, ground_truth)
    retrievers = Retriever.load(device=torch_device, backend="torch"), Retriever.load(backend="onnx")
    assert np.allclose(*(retriever(image, camera, box)[0].R for retriever in retrievers), atol=0.05)


def test_every_tensor_is_created_on_the_back_end_device(demo_sample, monkeypatch):
    """Under this default, a tensor without an explicit device is on `meta`, and operations that mix it raise."""
    estimator = PoseEstimator.load(device="cpu", backend="torch")
    monkeypatch.setattr(torch, "from_numpy", Mock(side_effect=AssertionError("from_numpy ignores the device")))
    ops = pytest.importorskip("torchvision.ops")
    monkeypatch.setattr(ops, "batched_nms", run_on_cpu(ops.batched_nms))  # it moves a host scalar
    with torch.device("meta"):
        (estimate,) = estimator(*demo_sample[:2])
    assert_pose_is_accurate(estimate.cam_from_obj, demo_sample[2])


def test_image_is_uploaded_once_per_observation(torch_estimator, demo_sample, monkeypatch):
    monkeypatch.setattr(torch, "tensor", upload := Mock(wraps=torch.tensor))
    torch_estimator(*demo_sample[:2])
    assert [np.shape(call.args[0]) for call in upload.call_args_list].count(demo_sample[0].shape) == 1


def test_detector_with_custom_config_runs_on_onnx_runtime(torch_estimator):
    model = torch_estimator.model
    model = replace(model, config=model.config | {"detector": {"config": "custom.yaml"}})
    assert isinstance(torch_estimator.refiner.backend.load_network(model, "detector"), OnnxNetwork)
