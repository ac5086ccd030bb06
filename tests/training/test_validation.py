from types import SimpleNamespace

from sdpose.evaluation.benchmark import Benchmark
from sdpose.training.validation import describe_shortfall

MODEL = SimpleNamespace(training={"stages": {"pose": {"samples": 10800}, "detector": {"samples": 900}}})


def test_low_accuracy_is_reported_with_sample_counts_and_the_next_step():
    scores = {"objects": {"part": {"add": 1.5, "detector_recall": 31, "targets": 67}}}
    warning = describe_shortfall(scores, MODEL, 20)
    assert all(text in warning for text in ("'part' has 2%", "67 synthetic", "pose 10,800", "--minutes 60"))


def test_high_accuracy_gives_no_warning():
    assert describe_shortfall({"objects": {"part": {"add": 80, "detector_recall": 95}}}, MODEL, 20) is None


def test_timeout_scores_only_the_processed_frames(estimator, synthetic_dataset):
    benchmark = Benchmark.read(synthetic_dataset)
    scores = benchmark.score_model(estimator, timeout_seconds=0).scores
    assert scores["targets"] == len(benchmark.frames[0].targets) and scores["protocol"]["frames"] == 1
