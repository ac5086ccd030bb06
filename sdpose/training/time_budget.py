"""Dividing a run's time budget among its stages."""

from sdpose.training.config import TrainingConfig

EXPORT_RESERVE_SECONDS = 60  # for export and validation
MAX_EXTRA_DETECTOR_FRACTION = 0.6


def compute_stage_fractions(config: TrainingConfig, minutes: float, spent_minutes: float = 0) -> dict[str, float]:
    """Return each stage's fraction of the time that extends a run from `spent_minutes` to `minutes`."""
    before, after = (_compute_extra_detector_minutes(config, total) for total in (spent_minutes, minutes))
    extra_fraction = (after - before) / (minutes - spent_minutes)
    total_share = sum(schedule.share for schedule in config.schedules.values())
    return {
        name: (1 - extra_fraction) * schedule.share / total_share + (extra_fraction if name == "detector" else 0)
        for name, schedule in config.schedules.items()
    }


def allocate_stage_seconds(
    config: TrainingConfig, minutes: float, spent_minutes: float, preparation_seconds: float
) -> dict[str, float]:
    """Return each stage's seconds between `spent_minutes` and `minutes`, less `preparation_seconds` and the export."""
    budget = 60 * (minutes - spent_minutes)
    remaining = max(budget - preparation_seconds - EXPORT_RESERVE_SECONDS, 0.1 * budget)
    fractions = compute_stage_fractions(config, minutes, spent_minutes)
    return {name: remaining * fraction for name, fraction in fractions.items()}


def _compute_extra_detector_minutes(config: TrainingConfig, minutes: float) -> float:
    if "detector" not in config.schedules:
        return 0
    return max(min(config.detector.extra_minutes, MAX_EXTRA_DETECTOR_FRACTION * minutes), 0)
