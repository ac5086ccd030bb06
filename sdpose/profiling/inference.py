"""Profiles the pipeline by stage, and on video."""

import time

import numpy as np

from sdpose.evaluation.pose_errors import PoseErrorCalculator
from sdpose.evaluation.scoring import ADD_THRESHOLD_DIAMETERS
from sdpose.evaluation.tables import Table
from sdpose.inference.backends.onnx import limit_blas_threads
from sdpose.inference.types import Observation
from sdpose.pipeline import PoseEstimator
from sdpose.profiling.scenes import generate_samples, make_widget_generator
from sdpose.profiling.timing import measure_mean_latency_ms
from sdpose.tracking import Tracker

BLACK_FRAME_COUNT = 10


def profile_stages(estimator: PoseEstimator, sample_count: int = 5) -> Table:
    """Return the mean latency of each stage over `sample_count` scenes, for two image sizes and two object counts."""
    legend = {
        "detections": "mean number per image, including fallback detections",
        "detector": "ms for detection",
        "coarse poses": "ms for the coarse poses of all detections",
        "refinement": "the total minus the other two stages, in ms",
        "total ms": "mean latency per image",
    }
    rows = [["image, objects", *legend]]
    estimate_coarse_poses = limit_blas_threads()(estimator.coarse_estimator.estimate_coarse_poses)
    for width, height in ((640, 480), (3840, 2160)):
        for copies in (1, 8):
            samples = generate_samples(copies, (width, height), sample_count)
            detections = [estimator.detect(sample.image) for sample in samples]
            coarse_arguments = [
                (Observation(sample.image, sample.camera), sample_detections, estimator.config)
                for sample, sample_detections in zip(samples, detections, strict=True)
            ]
            detector_ms = measure_mean_latency_ms(estimator.detect, [(sample.image,) for sample in samples])
            coarse_ms = measure_mean_latency_ms(estimate_coarse_poses, coarse_arguments)
            total_ms = measure_mean_latency_ms(estimator, [(sample.image, sample.camera) for sample in samples])
            latencies_ms = detector_ms, coarse_ms, total_ms - detector_ms - coarse_ms, total_ms
            detection_count = sum(map(len, detections)) / len(samples)
            rows.append(
                [f"{width}×{height}, {copies}", f"{detection_count:.1f}", *(f"{ms:.0f}" for ms in latencies_ms)]
            )
    return Table(rows, legend)


def profile_tracking(estimator: PoseEstimator, frame_count: int = 120) -> Table:
    """Return the frame rate and accuracy with and without tracking, on `frame_count` frames that orbit one object.

    `BLACK_FRAME_COUNT` frames from the midpoint on are black. They are timed but not scored.
    """
    generator = make_widget_generator(orbit=1.5)
    black_indices = range(frame_count // 2, frame_count // 2 + BLACK_FRAME_COUNT)
    frames = [generator.render_frame(index) for index in range(frame_count)]
    calculator = PoseErrorCalculator(generator.objects[0])
    legend = {
        "frames per second": "throughput over all frames",
        "ADD %": f"frames with a mean vertex distance under {ADD_THRESHOLD_DIAMETERS:.0%} of the diameter",
        "median ADD error, mm": "median of that distance",
    }
    rows = [[f"{frame_count} frames, one object", *legend]]
    for label, estimate_poses in (("frame by frame", estimator), ("tracking", Tracker(estimator))):
        start_time = time.perf_counter()
        estimates = [
            estimate_poses(np.zeros_like(image) if index in black_indices else image, scene.camera)
            for index, (scene, image) in enumerate(frames)
        ]
        frame_rate = frame_count / (time.perf_counter() - start_time)

        add_errors = np.full(frame_count, np.inf)
        for index, (scene, _) in enumerate(frames):
            if pose := next((item.cam_from_obj for item in estimates[index] if item.name == "widget"), None):
                add_errors[index] = calculator.compute_errors(pose, scene.objects[0].cam_from_obj, scene.camera).add
        scored_errors = add_errors[[index not in black_indices for index in range(frame_count)]]
        accuracy = 100 * (scored_errors < ADD_THRESHOLD_DIAMETERS).mean()
        median_error_mm = np.median(scored_errors) * calculator.obj.diameter
        rows.append([label, f"{frame_rate:.1f}", f"{accuracy:.1f}", f"{median_error_mm:.2f}"])
    return Table(rows, legend)
