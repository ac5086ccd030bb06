"""Scoring an exported model on unseen synthetic scenes."""

import logging
import math
import shutil
from typing import Any

from sdpose.data.model_directory import ModelDirectory
from sdpose.data.objects import write_missing_models
from sdpose.evaluation.benchmark import Benchmark
from sdpose.io.files import write_json
from sdpose.pipeline import PoseEstimator
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.synthesis.generator import SceneGenerator
from sdpose.synthesis.scene_sampling import SceneConfig
from sdpose.synthesis.shapes import generate_distractors
from sdpose.training.run_directory import TrainingRun

MIN_ADD_PERCENT = 50
MIN_DETECTOR_RECALL_PERCENT = 75
TIME_FRACTION = 0.04  # of the time budget
MIN_TIMEOUT_SECONDS = 20

log = logging.getLogger(__name__)


def validate_model(run: TrainingRun, backgrounds: Backgrounds) -> None:
    """Write synthetic_scores.json, on fully rendered scenes with distractors that training did not use."""
    log.info("Validating")
    root = run.work_directory / "check"
    seed = run.config.seed + 1
    scene_config = SceneConfig()
    scene_config.poses.up = run.config.sprites.poses.up
    scene_config.poses.elevation = run.config.sprites.poses.elevation
    frame_count = run.config.export.check_pictures
    if run.minutes is not None:
        frame_count = min(frame_count, 5 + int(run.minutes))
    shutil.rmtree(root, ignore_errors=True)
    write_missing_models(root / "models", run.objects)
    distractors = generate_distractors(run.objects, 8, seed)
    generator = SceneGenerator(run.objects, distractors, backgrounds, scene_config, seed=seed)
    generator.write_scene(root / "test" / "000000", range(frame_count))

    estimator = PoseEstimator.load(run.output_directory, root / "models")
    estimator.objects = run.objects  # the renders have no surface offset
    benchmark = Benchmark.read(root)
    has_detector = "detector.onnx" in estimator.model.files
    if has_detector:  # a briefly trained model searches many boxes in a cluttered scene, which takes seconds per frame
        timeout_seconds = max(TIME_FRACTION * 60 * (run.minutes or math.inf), MIN_TIMEOUT_SECONDS)
        scores = benchmark.score_model(estimator, timeout_seconds=timeout_seconds).scores
    else:
        scores = benchmark.score_crops(estimator)
    warning = describe_shortfall(scores, estimator.model, run.minutes)
    write_json(run.output_directory / "synthetic_scores.json", scores | {"warning": warning})
    if warning:
        log.warning(warning)


def describe_shortfall(scores: dict[str, Any], model: ModelDirectory, minutes: float | None) -> str | None:
    """Return a warning, with the next step, if any object's `scores` are too low for real use."""
    failed = {name: row for name, row in scores.get("objects", {}).items() if row["add"] < MIN_ADD_PERCENT}
    if not failed:
        return None
    results = "; ".join(
        f"{name!r} has {row['add']:.0f}% ADD(-S) and {row['detector_recall']:.0f}% detector recall "
        f"on {row['targets']} synthetic instances"
        for name, row in failed.items()
    )
    samples = ", ".join(f"{name} {stage['samples']:,}" for name, stage in model.training["stages"].items())
    if minutes is None:
        next_step = "Raise each stage's samples and train into another --out"
    else:
        next_step = f"Repeat the command with --minutes {3 * minutes:g} to continue this run"
    if all(row["detector_recall"] >= MIN_DETECTOR_RECALL_PERCENT for row in failed.values()):
        next_step += "; since the detector works, also check the mesh's symmetry and --up"
    return f"This model is not usable yet: {results}. Training samples: {samples or 'none'}. {next_step}."
