"""The thresholds and iteration counts of inference and tracking."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from sdpose.data.model_directory import ModelDirectory
from sdpose.errors import InputError
from sdpose.geometry.objects import RigidObject


@dataclass(frozen=True)
class InferenceConfig:
    """Immutable; change it with `dataclasses.replace`. Lengths in `_px` are pixels of the refiner's crop."""

    # Detection
    min_detection_score: float = 0.08
    max_fallback_score: float = 0.3  # a box up to this score is a fallback detection, which its pose must verify
    max_fallbacks_per_object: int = 2  # and as many again for each copy that is found
    min_second_copy_score: float = 0.3  # of a fallback detection whose object has exactly one confident estimate
    max_detection_count: int = 64
    box_voting_iou: float = 0.7  # boxes that overlap a detection by more are averaged into it
    nms_iou: float = 0.45

    # Coarse poses
    max_hypothesis_count: int = 2  # per detection; 0 leaves every box to the search; `PoseEstimator.hypotheses`
    min_rgb_inlier_ratio: float = 0.8  # below it, the RGB branch is not enough, and all views run
    max_coordinate_deviation: float = 0.29  # of the extent; maps near a uniform distribution's 0.33 give no pose
    early_exit_inlier_ratio: float = 0.85  # above it, the fused branch's pose is the only hypothesis
    duplicate_inlier_ratio: float = 0.5  # a branch with more inliers for an existing hypothesis is skipped
    min_separation_deg: float = 25.0  # closer hypotheses would converge to the same pose
    descriptor_distance_scale: float = 0.25  # correct templates lie under about 0.17, those of false boxes above this

    # Rotation search
    max_search_start_count: int = 96  # initial rotations per box
    search_spacing_deg: float = 25.0  # no further initial rotation is added closer than this to another
    max_search_score: float = 0.95  # the box of an estimate up to this score is searched
    max_search_count: int = 32  # per image, where the search is not the coarse method
    max_failed_search_count: int = 2  # per object and image, plus one for each copy after the first
    max_resting_search_count: int = 8  # per image, among the poses that can rest on a support plane

    # Refinement
    max_iteration_count: int = 7  # 0 returns the coarse poses; `PoseEstimator.rounds`
    selection_iteration_count: int = 2  # iterations per hypothesis before the best one is selected
    min_aligned_fraction: float = 0.07  # a selected hypothesis with less gets no further iteration
    convergence_threshold_px: float = 0.7  # mean displacement of a pose update
    max_flip_count: int = 5  # poses with the same silhouette that are compared with a refined pose
    uncertainty_scale_px: float = 0.2  # the pose standard deviation that halves the quality

    # Confidence
    min_score: float = 0.25  # `PoseEstimator.min_score`
    log_odds_margin: float = 3.0  # subtracted for a refined SD-Pose pose; 0 only if the score fits the networks
    confident_score: float = 0.4  # false poses seldom reach it
    redundant_fallback_iou: float = 0.7  # with the box of a confident estimate
    max_silhouette_overlap: float = 0.55  # the fraction of a refined estimate that a better one may cover
    same_object_duplicate_iou: float = 0.6  # of the boxes, if an estimate is not refined
    other_object_duplicate_iou: float = 0.85

    # Tracking
    tracking_iteration_count: int = 3  # per frame
    min_track_score: float = 0.2  # a track must exceed both this and `min_score`
    confirmed_track_score: float = 0.7  # a weaker track may be false, so its loss triggers no detection
    degraded_score_ratio: float = 0.6  # a confirmed track whose score falls below this ratio triggers detection
    tracked_detection_iou: float = 0.6  # a detection that overlaps a confirmed track by more is skipped
    detection_interval: int = 30  # frames, while no object is missing
    recovery_detection_interval: int = 3  # frames, while one object is missing and others are tracked
    # Velocity smoothing gains, 0 to 1. Rotation and depth are noisier than translation across the image.
    rotation_velocity_gain: float = 0.25
    lateral_velocity_gain: float = 0.8
    depth_velocity_gain: float = 0.15

    @classmethod
    def from_model(cls, model: ModelDirectory, detector_model: ModelDirectory | None = None) -> InferenceConfig:
        """Apply the detector's `config.export.spare_scores`, then `model`'s `networks.inference`, to the defaults.

        `detector_model` is the directory that holds the detector, by default `model`.
        """
        values = asdict(cls())
        if fallback_scores := (detector_model or model).config["export"].get("spare_scores"):
            values["min_detection_score"], values["max_fallback_score"] = fallback_scores
        if model.networks.get("method") == "retrieval":  # its poses are its own
            values |= {"max_search_count": 0, "max_flip_count": 0}
        overrides = model.networks.get("inference", {})
        _validate_overrides(overrides, f"networks.inference in {model.path / 'model.json'}")
        return cls(**values | overrides)

    def should_refine(self, obj: RigidObject) -> bool:
        """Return whether poses of `obj` are refined, which takes a mesh and at least one iteration."""
        return self.max_iteration_count > 0 and obj.mesh is not None


def _validate_overrides(overrides: Any, source: str) -> None:
    if not isinstance(overrides, dict):
        raise InputError(f"{source} is {overrides!r}; give a JSON object with fields of InferenceConfig")
    defaults = asdict(InferenceConfig())
    for key, value in overrides.items():
        if key not in defaults:
            raise InputError(f"{source} has the unknown key {key}; use a field of InferenceConfig")
        expected_type = type(defaults[key])
        if type(value) not in (int, expected_type) or not value >= 0:
            raise InputError(f"{source} sets {key} to {value!r}; give a non-negative {expected_type.__name__}")
