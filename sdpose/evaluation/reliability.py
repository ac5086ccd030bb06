"""How far results can be trusted: false poses, precision against recall, and the calibration of the covariance."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammainc

from sdpose.data.bop import Frame, Instance
from sdpose.data.bop_results import Result
from sdpose.evaluation.pose_errors import is_rigid
from sdpose.geometry.objects import RigidObject

MAX_MSSD_DIAMETERS = 0.5  # BOP's loosest threshold; a result with no instance within it is a false pose
POSITION_CONFIDENCE_LEVEL = 0.9


@dataclass(frozen=True)
class Verdict:
    """The judgment of one result."""

    score: float
    is_reported: bool  # false if it was discarded for its score
    is_correct: bool
    position_level: float | None  # the probability of the smallest ellipsoid of its covariance that holds its error


@dataclass(frozen=True)
class Reliability:
    """The verdicts and the number of targets by object name, and the frames in which each object was judged."""

    verdicts: dict[str, list[Verdict]]
    target_counts: dict[str, int]
    frame_indices: dict[str, set[int]]

    @classmethod
    def from_results(
        cls,
        frames: Sequence[Frame],
        objects: Sequence[RigidObject],
        results: Sequence[Result],
        discarded_results: Sequence[Result] = (),
    ) -> Reliability:
        """Judge `results`, and the `discarded_results` that scored too low, against the annotations of `frames`.

        An object is judged only in scenes that annotate it, since LineMOD's scenes also show unannotated objects.
        """
        ranked_results = defaultdict(list)
        flagged_results = [(result, True) for result in results] + [(result, False) for result in discarded_results]
        for result, is_reported in sorted(flagged_results, key=lambda pair: -np.nan_to_num(pair[0].score)):
            ranked_results[result.scene_id, result.im_id, result.obj_id].append((result, is_reported))
        annotated = {(frame.scene_id, instance.obj_id) for frame in frames for instance in frame.instances}
        reliability = cls(defaultdict(list), defaultdict(int), defaultdict(set))
        for index, frame in enumerate(frames):
            for obj in (obj for obj in objects if (frame.scene_id, obj.obj_id) in annotated):
                instances = [instance for instance in frame.instances if instance.obj_id == obj.obj_id]
                frame_results = ranked_results[frame.scene_id, frame.im_id, obj.obj_id]
                reliability.verdicts[obj.name] += _judge_results(obj, instances, frame_results)
                reliability.target_counts[obj.name] += sum(instance.target for instance in instances)
                reliability.frame_indices[obj.name].add(index)
        return reliability

    def extend_scores(self, scores: dict[str, Any]) -> dict[str, Any]:
        """Return `scores` with `precision`, `false_poses_per_image` and `position_coverage`, overall and by object."""
        objects = {name: row | self._summarize([name]) for name, row in scores["objects"].items()}
        return scores | self._summarize(list(self.verdicts)) | {"objects": objects}

    def compute_precision_recall(self, name: str) -> list[tuple[float, float]]:
        """Return the recall and precision in [0, 1] of the object `name`, at each score threshold from the highest."""
        verdicts = sorted(self.verdicts[name], key=lambda verdict: -verdict.score)
        correct_counts = np.cumsum([verdict.is_correct for verdict in verdicts]).tolist()
        return [
            (count / max(self.target_counts[name], 1), count / (index + 1))
            for index, count in enumerate(correct_counts)
            if index + 1 == len(verdicts) or verdicts[index + 1].score != verdicts[index].score
        ]

    def compute_coverage(self, names: Sequence[str], confidence_level: float) -> float | None:
        """Return the fraction of the correct poses of the objects `names` with a position inside the interval.

        The interval is the ellipsoid of probability `confidence_level`. Returns None if no pose has a covariance.
        """
        levels = [verdict.position_level for verdict in self._select_reported(names)]
        is_inside = [level <= confidence_level for level in levels if level is not None]
        return float(np.mean(is_inside)) if is_inside else None

    def _select_reported(self, names: Sequence[str]) -> list[Verdict]:
        return [verdict for name in names for verdict in self.verdicts[name] if verdict.is_reported]

    def _summarize(self, names: Sequence[str]) -> dict[str, float | None]:
        is_correct = [verdict.is_correct for verdict in self._select_reported(names)]
        frame_count = len({index for name in names for index in self.frame_indices[name]})
        coverage = self.compute_coverage(names, POSITION_CONFIDENCE_LEVEL)
        return {
            "precision": 100 * float(np.mean(is_correct)) if is_correct else None,
            "false_poses_per_image": is_correct.count(False) / max(frame_count, 1),
            "position_coverage": None if coverage is None else 100 * coverage,
        }


def _judge_results(
    obj: RigidObject, instances: Sequence[Instance], ranked_results: Sequence[tuple[Result, bool]]
) -> list[Verdict]:
    """Match results greedily to `instances`. One that matches an instance that is not a target gets no verdict."""
    unmatched, verdicts = list(instances), []
    for result, is_reported in ranked_results:
        errors = [_compute_mssd_diameters(obj, result, instance) for instance in unmatched]
        if not errors or min(errors) >= MAX_MSSD_DIAMETERS:
            verdicts.append(Verdict(result.score, is_reported, False, None))
        elif (instance := unmatched.pop(int(np.argmin(errors)))).target:
            verdicts.append(Verdict(result.score, is_reported, True, _compute_position_level(obj, result, instance)))
    return verdicts


def _compute_mssd_diameters(obj: RigidObject, result: Result, instance: Instance) -> float:
    """The maximum distance is attained on the convex hull, so the support points suffice."""
    if not is_rigid(result.cam_from_obj):
        return np.inf
    points = obj.require_mesh().support_points
    differences = result.cam_from_obj.as_matrix()[:3] - instance.cam_from_obj.as_matrix()[:3] @ obj.symmetries
    distances = np.linalg.norm(differences[..., :3] @ points.T + differences[..., 3:], axis=1)
    return float(distances.max(1).min() / obj.diameter)


def _compute_position_level(obj: RigidObject, result: Result, instance: Instance) -> float | None:
    """Return the chi-squared probability of the center's squared Mahalanobis distance from the nearest equivalent."""
    if result.covariance is None:
        return None
    centers_obj = obj.symmetries[:, :3] @ np.append(obj.center, 1)
    errors = (result.cam_from_obj.apply(obj.center) - instance.cam_from_obj.apply(centers_obj)).T
    return float(gammainc(3 / 2, (errors * np.linalg.solve(result.covariance[:3, :3], errors)).sum(0).min() / 2))
