"""BOP's matching of results to targets, and the recalls computed from it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdpose.data.bop import Frame, Instance
from sdpose.data.bop_results import Result
from sdpose.evaluation.pose_errors import BOP_THRESHOLDS, PoseErrorCalculator, PoseErrors, compute_vsd
from sdpose.geometry.objects import RigidObject

ADD_THRESHOLD_DIAMETERS = 0.1
PROJECTION_THRESHOLD_PX = 5
# Each metric's key in scores.json, with its field of PoseErrors and its thresholds.
SINGLE_THRESHOLD_METRICS: dict[str, tuple[str, list[float]]] = {
    "add": ("add", [ADD_THRESHOLD_DIAMETERS]),
    "proj2d": ("proj2d", [PROJECTION_THRESHOLD_PX]),
    "5cm5deg": ("cm_degree", [5]),
}
AVERAGE_RECALL_METRICS: dict[str, tuple[str, list[float]]] = {
    "ar_mssd": ("mssd", BOP_THRESHOLDS.tolist()),
    "ar_mspd": ("mspd", (100 * BOP_THRESHOLDS).tolist()),
}

FAILURE_KINDS = ("missed", "rotation", "depth", "other")
MISS_MSPD_PX = 100
MISS_MSSD_DIAMETERS = 1
ROTATION_FAILURE_DEG = 20
DEPTH_FAILURE_DIAMETERS = 0.07
MAX_DEPTH_SAMPLE_ERROR_PX = 10  # poses with a larger 2D projection error are excluded from the median depth error


@dataclass(frozen=True)
class TargetMatch:
    """One target, the result assigned to it (None if there is none), and that result's errors."""

    frame: Frame
    obj: RigidObject
    target: Instance
    result: Result | None
    errors: PoseErrors

    @property
    def outcome(self) -> str:
        """The string "correct" if ADD(-S) is under its threshold, else one of `FAILURE_KINDS`."""
        errors = self.errors
        if errors.add < ADD_THRESHOLD_DIAMETERS:
            return "correct"
        if self.result is None or (errors.mspd > MISS_MSPD_PX and errors.mssd > MISS_MSSD_DIAMETERS):
            return "missed"
        if errors.degrees > ROTATION_FAILURE_DEG:
            return "rotation"
        return "depth" if abs(errors.depth_mm) > DEPTH_FAILURE_DIAMETERS * self.obj.diameter else "other"


@dataclass(frozen=True)
class ErrorMatrix:
    """The errors between a frame's n targets of one object and its n highest-scoring results."""

    frame: Frame
    obj: RigidObject
    targets: list[Instance]
    results: list[Result]
    errors: list[list[PoseErrors]]  # indexed [result][target]
    vsd: np.ndarray | None  # (results, targets, tolerances); None if VSD was not computed

    def get_values(self, error_name: str) -> list[list[float]]:
        """Return the field `error_name` of `PoseErrors`, indexed `[result][target]`."""
        return [[getattr(errors, error_name) for errors in row] for row in self.errors]

    def match_targets(self) -> Iterator[TargetMatch]:
        """Yield one match per target, for failure analysis.

        Pairs are assigned by increasing ADD(-S), so that a false positive cannot take a correct result's target.
        """
        pairs = sorted(
            (add, result_index, target_index)
            for result_index, row in enumerate(self.get_values("add"))
            for target_index, add in enumerate(row)
        )
        assignments: dict[int, int] = {}
        for _, result_index, target_index in pairs:
            if target_index not in assignments and result_index not in assignments.values():
                assignments[target_index] = result_index
        for target_index, target in enumerate(self.targets):
            if (index := assignments.get(target_index)) is None:
                yield TargetMatch(self.frame, self.obj, target, None, PoseErrors())
            else:
                yield TargetMatch(self.frame, self.obj, target, self.results[index], self.errors[index][target_index])


def compute_error_matrices(
    frames: Iterable[Frame], objects: Sequence[RigidObject], results: Iterable[Result], with_vsd: bool = True
) -> list[ErrorMatrix]:
    """Return one matrix for each of `objects` that is a target in each of `frames`.

    `results` for other frames or objects are ignored. With `with_vsd`, VSD is computed for frames that have depth.
    """
    ranked_results = defaultdict(list)
    for result in sorted(results, key=lambda result: -np.nan_to_num(result.score, nan=-np.inf)):
        ranked_results[result.scene_id, result.im_id, result.obj_id].append(result)
    calculators = {obj: PoseErrorCalculator(obj) for obj in objects}
    matrices = []
    for frame in frames:
        depth_mm = frame.read_depth() if with_vsd and frame.depth else None
        for obj, calculator in calculators.items():
            if not (targets := [target for target in frame.targets if target.obj_id == obj.obj_id]):
                continue
            top_results = ranked_results[frame.scene_id, frame.im_id, obj.obj_id][: len(targets)]
            pose_pairs = [[(result.cam_from_obj, target.cam_from_obj) for target in targets] for result in top_results]
            errors = [[calculator.compute_errors(*pair, frame.camera) for pair in row] for row in pose_pairs]
            vsd = None
            if depth_mm is not None:
                vsd_rows = [
                    compute_vsd(obj, *pair, frame.camera, depth_mm, frame.vsd_delta_mm)
                    for row in pose_pairs
                    for pair in row
                ]
                vsd = np.reshape(vsd_rows, (-1, len(targets), len(BOP_THRESHOLDS)))
            matrices.append(ErrorMatrix(frame, obj, targets, top_results, errors, vsd))
    return matrices


def count_matches(errors: Iterable[Sequence[float]], threshold: float) -> int:
    """Count the targets that greedy matching assigns, given `errors[result][target]` in decreasing order of score.

    Each result takes the unmatched target with the lowest error, if that is strictly less than `threshold`.
    """
    matched_indices: set[int] = set()
    for row in errors:
        candidates = [
            (error, index) for index, error in enumerate(row) if error < threshold and index not in matched_indices
        ]
        if candidates:
            matched_indices.add(min(candidates)[1])
    return len(matched_indices)


def compute_recalls(matrices: Sequence[ErrorMatrix], error_name: str, thresholds: Iterable[float]) -> np.ndarray:
    """Return the recall in percent of the field `error_name` at each of `thresholds`, pooled over all targets."""
    values = [matrix.get_values(error_name) for matrix in matrices]
    single_errors = np.array([errors[0][0] for errors in values if errors and len(errors[0]) == 1])  # need no matching
    multiple = [errors for errors in values if errors and len(errors[0]) > 1]
    match_counts = [
        (single_errors < threshold).sum() + sum(count_matches(errors, threshold) for errors in multiple)
        for threshold in thresholds
    ]
    return 100 * np.array(match_counts) / count_targets(matrices)


def count_targets(matrices: Iterable[ErrorMatrix]) -> int:
    """Return the total number of targets in `matrices`."""
    return sum(len(matrix.targets) for matrix in matrices)


def summarize_scores(matrices: Sequence[ErrorMatrix]) -> dict[str, Any]:
    """Return the metrics of `matrices`, overall and by object name under "objects".

    Overall, `SINGLE_THRESHOLD_METRICS` are means over objects, and the other metrics are pooled over targets.
    """
    matrices_by_object = defaultdict(list)
    for matrix in sorted(matrices, key=lambda matrix: matrix.obj.obj_id):
        matrices_by_object[matrix.obj].append(matrix)
    object_scores = {obj.name: _compute_pooled_scores(subset) for obj, subset in matrices_by_object.items()}
    means = {
        metric: float(np.mean([scores[metric] for scores in object_scores.values()]))
        for metric in SINGLE_THRESHOLD_METRICS
    }
    return _compute_pooled_scores(matrices) | means | {"objects": object_scores}


def auroc(scores: Sequence[float], is_correct: Sequence[bool]) -> float | None:
    """Return the area under the ROC curve of `scores` as a predictor of `is_correct`; None if there is one class.

    This is the probability that a correct pose outscores an incorrect one.
    """
    values, labels = np.nan_to_num(np.array(scores, float), nan=np.inf), np.array(is_correct, bool)
    positives, negatives = values[labels], values[~labels]
    if not len(positives) or not len(negatives):
        return None
    negatives.sort()
    ranks = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")  # a tie counts half
    return float(ranks.mean() / 2 / len(negatives))


def _compute_pooled_scores(matrices: Sequence[ErrorMatrix]) -> dict[str, Any]:
    recalls = {
        metric: float(compute_recalls(matrices, error_name, thresholds).mean())
        for metric, (error_name, thresholds) in (SINGLE_THRESHOLD_METRICS | AVERAGE_RECALL_METRICS).items()
    }
    matches = [match for matrix in matrices for match in matrix.match_targets()]
    result_scores = [match.result.score for match in matches if match.result]
    result_errors = [match.errors for match in matches if match.result]
    depth_errors_mm = [errors.depth_mm for errors in result_errors if errors.proj2d < MAX_DEPTH_SAMPLE_ERROR_PX]
    outcomes = [match.outcome for match in matches]
    return {
        **recalls,
        "ar_vsd": _compute_vsd_recall(matrices),
        "depth_error_mm": float(np.median(depth_errors_mm)) if depth_errors_mm else None,
        "score_auroc": auroc(result_scores, [errors.proj2d < PROJECTION_THRESHOLD_PX for errors in result_errors]),
        "targets": len(matches),
        "failures": {kind: outcomes.count(kind) for kind in FAILURE_KINDS},
    }


def _compute_vsd_recall(matrices: Sequence[ErrorMatrix]) -> float | None:
    """Return None unless every matrix has VSD, since a recall over a subset of the targets is not comparable."""
    values = []
    for matrix in matrices:
        if matrix.vsd is None:
            return None
        values += matrix.vsd.transpose(2, 0, 1).tolist()
    match_count = sum(count_matches(errors, threshold) for errors in values for threshold in BOP_THRESHOLDS.tolist())
    return 100 * match_count / len(BOP_THRESHOLDS) ** 2 / count_targets(matrices)
