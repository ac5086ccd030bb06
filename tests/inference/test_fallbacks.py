from dataclasses import replace

import numpy as np
import pytest

from sdpose import Detection, Estimate, InferenceConfig, Pose
from sdpose.inference.fallbacks import FallbackScheduler


def make_box(index):
    return np.array([0.0, 0, 50, 50]) + 100 * index


def make_estimate(obj, index, score=0.95):
    return Estimate(obj, Pose(t=np.array([0, 0, 500.0])), score, make_box(index), refined=False)


def make_scheduler(obj, copy_count, detections=(), **config):
    scheduler = FallbackScheduler(detections, InferenceConfig(**config))
    scheduler.add_estimates([make_estimate(obj, -1 - index) for index in range(copy_count)])
    return scheduler


def take_all_fallbacks(scheduler):
    return [detection for batch in iter(scheduler.take_fallbacks, []) for detection in batch]


@pytest.mark.parametrize(
    ("copy_count", "score", "expected_count"), [(0, 0.2, 2), (1, 0.2, 0), (1, 0.35, 4), (3, 0.2, 8), (0, 0.6, 9)]
)
def test_fallback_budget_grows_with_copy_count(widget, copy_count, score, expected_count):
    fallbacks = [Detection(widget, make_box(index), score - index / 1000, spare=True) for index in range(9)]
    assert take_all_fallbacks(make_scheduler(widget, copy_count, fallbacks[::-1])) == fallbacks[:expected_count]


@pytest.mark.parametrize(("score", "is_taken"), [(0.9, False), (0.3, True)])
def test_fallback_is_skipped_if_confident_estimate_occupies_its_box(widget, score, is_taken):
    scheduler = make_scheduler(widget, 0, [Detection(widget, make_box(0), 0.2, spare=True)])
    scheduler.add_estimates([make_estimate(replace(widget, obj_id=1), 0, score)])
    assert bool(scheduler.take_fallbacks()) == is_taken


@pytest.mark.parametrize(
    ("copy_count", "max_failed_count", "is_successful", "expected_count"),
    [(0, 2, False, 2), (1, 0, False, 0), (4, 0, False, 3), (0, 2, True, 6)],
)
def test_searches_stop_at_failure_budget_or_total_budget(
    widget, copy_count, max_failed_count, is_successful, expected_count
):
    scheduler = make_scheduler(widget, copy_count, max_failed_search_count=max_failed_count, max_search_count=6)
    search_count = 0
    for index in range(10):
        if scheduler.should_search(Detection(widget, make_box(index))):
            scheduler.add_search_result(widget, [make_estimate(widget, index, 0.95 if is_successful else 0.1)])
            search_count += 1
    assert search_count == expected_count


@pytest.mark.parametrize(("score", "expected"), [(0.99, False), (0.5, True)])
def test_box_is_searched_unless_its_estimate_scores_high(widget, score, expected):
    scheduler = make_scheduler(widget, 0)
    scheduler.add_estimates([make_estimate(widget, 0, score)])
    assert scheduler.should_search(Detection(widget, make_box(0))) is expected
    assert not scheduler.should_search(Detection(replace(widget, mesh=None), make_box(1)))
