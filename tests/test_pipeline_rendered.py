"""The pipeline on generated scenes, which needs the training libraries."""

import numpy as np

from sdpose.evaluation.benchmark import Benchmark
from sdpose.profiling.scenes import make_widget_generator


def test_recall_reaches_minimum_on_synthetic_dataset(estimator, synthetic_dataset):
    scores = Benchmark.read(synthetic_dataset).score_model(estimator).scores
    assert scores["add"] >= 75 and scores["proj2d"] >= 75


def test_estimator_finds_every_instance_of_one_object(estimator):
    scene, image = make_widget_generator(3).render_frame(0)
    estimates = estimator(image, scene.camera)
    assert len(estimates) == 3
    for instance in scene.objects:
        assert min(np.linalg.norm(estimate.cam_from_obj.t - instance.cam_from_obj.t) for estimate in estimates) < 15
