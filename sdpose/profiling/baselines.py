"""Profiles the pipeline against the published networks. Their weights are random, which does not affect latency."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from sdpose.detection.maskrcnn import Detector
from sdpose.evaluation.tables import Table
from sdpose.geometry.camera import Camera
from sdpose.inference.backends.onnx import OnnxNetwork
from sdpose.inference.detector import preprocess_image
from sdpose.models.graphs import Graph, PoseGraph
from sdpose.models.posenet import PoseNet
from sdpose.pipeline import PoseEstimator
from sdpose.profiling.scenes import ProfilingSample
from sdpose.profiling.timing import measure_latency_ms
from sdpose.training.config import load_training_config
from sdpose.training.device import set_up_device
from sdpose.training.export import export_onnx, name_inputs

PIPELINE_LABEL = "sdpose, detector to refined pose"
BASELINE_OBJECT_COUNT = 8

type Baseline = Callable[[np.ndarray, Camera, int], None]


def profile_baselines(estimator: PoseEstimator, samples: Sequence[ProfilingSample]) -> Table:
    """Return the mean latency of `estimator` and of each baseline over `samples`.

    The baselines are given the number of objects, and run no mask head, PnP or refinement.
    """
    methods: dict[str, Callable[..., object]] = {PIPELINE_LABEL: lambda image, camera, _: estimator(image, camera)}
    methods["CDPN's networks, PyTorch"] = _build_torch_baseline("[rgb]")
    methods["CDPN's networks, ONNX Runtime"] = _build_onnx_baseline("[rgb]")
    methods["SD-Pose's networks as published, PyTorch"] = _build_torch_baseline("[rgb,gray,sketch,edge]")
    # The methods are interleaved, so that varying system load affects them equally. The first row is a warm-up.
    latencies_ms = [
        [measure_latency_ms(method, *sample) for method in methods.values()] for sample in (samples[0], *samples)
    ]
    mean_ms = dict(zip(methods, np.mean(latencies_ms[1:], 0), strict=True))
    mean_object_count = np.mean([sample.object_count for sample in samples])
    legend = {"ms": "mean latency per image", "ratio": "latency relative to sdpose's"}
    header = [f"{len(samples)} images, {mean_object_count:.1f} objects each", *legend]
    rows = [[name, f"{ms:.0f}", f"{ms / mean_ms[PIPELINE_LABEL]:.1f}"] for name, ms in mean_ms.items()]
    return Table([header, *rows], legend)


def _build_networks(views: str) -> tuple[Detector, PoseNet]:
    """The `paper` preset with `net.views=views`."""
    config = load_training_config("paper", [f"net.views={views}"])
    torch.manual_seed(0)
    detector = Detector(config.detector.config, BASELINE_OBJECT_COUNT)
    return detector.eval(), PoseNet(config.net, BASELINE_OBJECT_COUNT).eval()


def _build_torch_baseline(views: str) -> Baseline:
    device = set_up_device()
    detector, pose_network = _build_networks(views)
    detector.to(device)
    pose_network.to(device)

    @torch.inference_mode()
    def run_baseline(image: np.ndarray, _: Camera, object_count: int) -> None:
        detector_input = torch.from_numpy(preprocess_image(image, detector.longer_side)[0]).to(device)
        detector(detector_input)
        crop = torch.nn.functional.interpolate(detector_input, pose_network.config.size)
        labels = torch.zeros(object_count, dtype=torch.long, device=device)
        pose_network(pose_network.decompose(crop.expand(object_count, -1, -1, -1), labels), labels)[1].cpu()

    return run_baseline


def _build_onnx_baseline(views: str) -> Baseline:
    """In float32, as published."""
    detector, pose_network = _build_networks(views)
    crop = torch.rand(1, 3, pose_network.config.size, pose_network.config.size)
    detector_graph = export_onnx(Graph(detector, 2), name_inputs("detector", crop), (2, 3))
    pose_graph = export_onnx(PoseGraph(pose_network), name_inputs("pose", crop, torch.zeros(1).long()), (0,))
    run_detector, run_pose_network = OnnxNetwork(detector_graph), OnnxNetwork(pose_graph)

    def run_baseline(image: np.ndarray, _: Camera, object_count: int) -> None:
        run_detector(image=preprocess_image(image, detector.longer_side)[0])
        run_pose_network(rgb=crop.numpy().repeat(object_count, 0), label=np.zeros(object_count, np.int64))

    return run_baseline
