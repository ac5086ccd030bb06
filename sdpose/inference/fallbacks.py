"""Which weak detections are worth a pose, and which failed ones a search. Both budgets grow with the copies found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sdpose.geometry.boxes import compute_iou
from sdpose.geometry.objects import RigidObject
from sdpose.inference.confidence import suppress_duplicates
from sdpose.inference.config import InferenceConfig
from sdpose.inference.detector import is_pile
from sdpose.inference.types import CoarseEstimate, Detection, Estimate

PILE_EXTRA_COPY_COUNT = 4


@dataclass
class FallbackScheduler:
    """The `detections` of one image, its `estimates` so far, and the work spent on fallbacks and on searches."""

    detections: Sequence[Detection]
    config: InferenceConfig
    estimates: list[Estimate] = field(default_factory=list)
    confident_estimates: list[Estimate] = field(default_factory=list)  # without duplicates
    _evaluated_fallbacks: list[Detection] = field(default_factory=list)
    _search_results: list[tuple[RigidObject, bool]] = field(default_factory=list)  # whether each one succeeded

    def add_estimates(self, estimates: Sequence[Estimate]) -> None:
        """Record `estimates`, whatever their scores."""
        self.estimates += estimates
        if confident := [estimate for estimate in estimates if estimate.score > self.config.confident_score]:
            self.confident_estimates = suppress_duplicates([*self.confident_estimates, *confident], self.config)

    def add_search_result(self, obj: RigidObject, estimates: Sequence[Estimate]) -> None:
        """Record the `estimates` of one search for `obj`, and charge it to the budget."""
        self.add_estimates(estimates)
        self._search_results.append((obj, any(estimate in self.confident_estimates for estimate in estimates)))

    def take_fallbacks(self) -> list[Detection]:
        """Return each object's best fallback detection that is still needed, and charge it to the budget."""
        pending = [d for d in self.detections if d.spare and d not in self._evaluated_fallbacks and self._is_needed(d)]
        batch = list({detection.obj: detection for detection in sorted(pending, key=lambda d: d.score)}.values())
        self._evaluated_fallbacks += batch
        return batch

    def should_search(self, detection: Detection) -> bool:
        """Return whether the budget allows a search in the box of `detection`, and no good estimate occupies it."""
        config, obj = self.config, detection.obj
        failure_count = self._search_results.count((obj, False))
        return (
            config.should_refine(obj)
            and len(self._search_results) < config.max_search_count
            and failure_count < config.max_failed_search_count + max(self._estimate_copy_count(obj) - 1, 0)
            and not self.is_occupied(detection, config.max_search_score)
        )

    def iterate_unresolved(self) -> Iterator[Detection]:
        """Yield the refinable detections with no confident estimate, best first; fallbacks of missing objects."""
        evaluated = [d for d in self.detections if not d.spare or d in self._evaluated_fallbacks]
        for detection in sorted(evaluated, key=lambda detection: -detection.score):
            is_needed = not (self.is_occupied(detection) or (detection.spare and self.count_copies(detection.obj)))
            if is_needed and self.config.should_refine(detection.obj):
                yield detection

    def find_coarse_estimate(self, detection: Detection) -> CoarseEstimate | None:
        """Return the coarse estimate behind the first estimate of `detection`, or None if it has none."""
        return next((e.coarse for e in self.estimates if e.coarse and e.coarse.detection is detection), None)

    def count_copies(self, obj: RigidObject) -> int:
        """Return the number of distinct confident estimates of `obj`."""
        return sum(estimate.obj is obj for estimate in self.confident_estimates)

    def is_occupied(self, detection: Detection, min_score: float = 0.0) -> bool:
        """Return whether a confident estimate above `min_score` fills the box of `detection`, or came from it."""
        return any(
            compute_iou(estimate.box, detection.box) > self.config.redundant_fallback_iou
            or (estimate.coarse is not None and estimate.coarse.detection is detection)
            for estimate in self.confident_estimates
            if estimate.score > min_score
        )

    def _estimate_copy_count(self, obj: RigidObject) -> int:
        """Return the copies of `obj` found so far; in a pile, some more, as none may have been found yet."""
        has_pile = is_pile((detection for detection in self.detections if detection.obj is obj), self.config)
        return self.count_copies(obj) + has_pile * PILE_EXTRA_COPY_COUNT

    def _is_needed(self, fallback: Detection) -> bool:
        copy_count = self._estimate_copy_count(fallback.obj)
        evaluated_count = sum(detection.obj is fallback.obj for detection in self._evaluated_fallbacks)
        return (
            evaluated_count < self.config.max_fallbacks_per_object * (copy_count + 1)
            and (copy_count != 1 or fallback.score > self.config.min_second_copy_score)
            and not self.is_occupied(fallback)
        )
