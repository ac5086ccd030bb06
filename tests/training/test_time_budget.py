import pytest

from sdpose.training.config import TrainingConfig, load_training_config
from sdpose.training.time_budget import allocate_stage_seconds, compute_stage_fractions


def test_short_run_spends_most_of_its_time_on_the_detector():
    short, long = (compute_stage_fractions(TrainingConfig(), minutes) for minutes in (20, 600))
    assert short["detector"] > 0.6 and long["detector"] < long["pose"]
    assert sum(short.values()) == pytest.approx(1)


def test_extended_run_divides_its_time_like_a_single_run():
    def compute_minutes(minutes, spent_minutes):
        return compute_stage_fractions(TrainingConfig(), minutes, spent_minutes)["detector"] * (minutes - spent_minutes)

    assert compute_minutes(5, 0) + compute_minutes(60, 5) == pytest.approx(compute_minutes(60, 0))


def test_stages_share_the_time_that_preparation_and_export_leave():
    seconds = allocate_stage_seconds(load_training_config(overrides=["detector.schedule.samples=0"]), 10, 0, 40)
    assert "detector" not in seconds and sum(seconds.values()) == pytest.approx(500)
