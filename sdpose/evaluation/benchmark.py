"""Evaluates a model or a result file on a dataset, and builds the content of `scores.json`.

The methods that run a model import inference themselves, so that scoring a result file loads no network runtime.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sdpose.data import linemod
from sdpose.data.bop import Frame, Split
from sdpose.data.bop_results import Result, read_results
from sdpose.data.bop_units import check_length_ratios
from sdpose.data.objects import join_object_names, list_mesh_files, read_models, read_models_info, select_objects
from sdpose.errors import InputError
from sdpose.evaluation.reliability import Reliability
from sdpose.evaluation.scoring import (
    SINGLE_THRESHOLD_METRICS,
    ErrorMatrix,
    compute_error_matrices,
    count_targets,
    summarize_scores,
)
from sdpose.geometry.objects import RigidObject

if TYPE_CHECKING:
    from sdpose.evaluation.predictions import Predictions
    from sdpose.pipeline import PoseEstimator


@dataclass(frozen=True)
class Evaluation:
    """`scores` is the content of `scores.json`, computed from `results` by way of `error_matrices`."""

    scores: dict[str, Any]
    error_matrices: list[ErrorMatrix]
    results: list[Result]
    reliability: Reliability


@dataclass(frozen=True)
class Benchmark:
    """The frames and objects of one dataset split that are scored."""

    name: str
    split: str  # as in the name of a BOP result file
    frames: list[Frame]
    objects: list[RigidObject]
    mesh_directory_name: str  # the dataset's subdirectory of meshes on which errors are measured
    is_labeled: bool = True  # without ground-truth poses, `run_model` works but nothing can be scored

    @classmethod
    def read(
        cls, root: Path, split: str = "test", list_directory: Path | None = None, object_names: Sequence[str] = ()
    ) -> Benchmark:
        """Read `split` of the dataset at `root`, restricted to the frame lists in `list_directory` if given.

        `object_names` defaults to every object that is a target, except LineMOD's bowl and cup.
        """
        contents = Split.read(root, split, list_directory)
        mesh_files = list_mesh_files(root / "models_eval" if (root / "models_eval").is_dir() else root)
        mesh_directory = next(iter(mesh_files.values())).parent
        obj_ids = contents.target_obj_ids or (set() if contents.is_labeled else set(mesh_files))
        # Scoring needs colors only to find symmetries, and models_eval may lack the textures that its files name.
        color = "gray" if mesh_directory.name == "models_eval" and read_models_info(mesh_directory) else None
        present_ids = obj_ids & mesh_files.keys() if object_names else obj_ids
        objects = read_models(mesh_directory, present_ids, color)
        if object_names:
            objects = select_objects(objects, object_names)
        else:
            objects = [obj for obj in objects if obj.name not in linemod.UNSCORED] or objects
        selected_ids = {obj.obj_id for obj in objects}
        contents.require_complete(obj_ids - selected_ids)
        frames = contents.frames
        if contents.is_labeled:
            frames = [frame for frame in frames if any(target.obj_id in selected_ids for target in frame.targets)]
        if not frames:
            raise InputError(f"{root} has no target in its {split} frames; check its scene_gt.json")
        return cls(root.resolve().name, contents.name, frames, objects, mesh_directory.name, contents.is_labeled)

    def read_colored_objects(self, directory: Path) -> list[RigidObject]:
        """Return `objects` with the meshes of `directory`, the dataset's root or a directory of meshes."""
        sources = {obj.obj_id: obj for obj in read_models(directory, [obj.obj_id for obj in self.objects])}
        return [replace(obj, mesh=sources[obj.obj_id].mesh) for obj in self.objects]

    def score_result_file(self, path: Path) -> Evaluation:
        """Score the BOP result file at `path`. Raises `InputError` if it has another unit, or only other images."""
        results = read_results(path)
        frames = {(frame.scene_id, frame.im_id): frame for frame in self.frames}
        pairs = [(result, frames[key]) for result in results if (key := (result.scene_id, result.im_id)) in frames]
        if results and not pairs:
            raise InputError(f"{path} has no image of {self.name}'s split {self.split}; check the dataset and --split")
        ratios = [
            math.hypot(*result.cam_from_obj.t) / math.hypot(*target.cam_from_obj.t)
            for result, frame in pairs
            for target in frame.targets
            if target.obj_id == result.obj_id and target.cam_from_obj.t.any()
        ]
        check_length_ratios(ratios, path, "t")
        return self.score_results(results, f"as in {path.name}")

    def score_results(
        self, results: list[Result], box_source: str, discarded_results: Sequence[Result] = ()
    ) -> Evaluation:
        """Score `results`. `box_source` describes the origin of their detections, for the protocol.

        `discarded_results`, those below the score threshold, extend the precision-recall curves.
        """
        self._require_labels()
        matrices = compute_error_matrices(self.frames, self.objects, results)
        protocol = {
            **self._describe_dataset(),
            "targets": count_targets(matrices),
            "objects": join_object_names(self.objects),
            "symmetric objects": join_object_names([obj for obj in self.objects if obj.symmetric]),
            "vertices": self.mesh_directory_name,
            "boxes": box_source,
        }
        if all(frame.depth for frame in self.frames):
            protocol["VSD delta (mm)"] = self.frames[0].vsd_delta_mm
        reliability = Reliability.from_results(self.frames, self.objects, results, discarded_results)
        scores = reliability.extend_scores(summarize_scores(matrices)) | {"protocol": protocol}
        return Evaluation(scores, matrices, results, reliability)

    def score_model(
        self,
        estimator: PoseEstimator,
        true_boxes: bool = False,
        branches: bool = False,
        detection_path: Path | None = None,
        use_depth: bool = False,
        timeout_seconds: float = float("inf"),
    ) -> Evaluation:
        """Run `estimator` on every frame and score it; for a retrieval model, `score_crops` is included.

        `true_boxes` replaces the detector with ground-truth boxes, and `detection_path` with those of a BOP or COCO
        file. `branches` also scores each pose network branch. `use_depth` passes the dataset's depth images.
        Only the frames that start within `timeout_seconds` of inference time are scored.
        """
        from sdpose.evaluation.predictions import RunOptions, run_model
        from sdpose.evaluation.protocol import describe_model
        from sdpose.inference.retrieval import Retriever

        self._require_labels()
        options = RunOptions(true_boxes, branches, detection_path, use_depth, timeout_seconds)
        predictions = run_model(estimator, self.frames, self.objects, options)
        processed = replace(self, frames=self.frames[: len(predictions.frame_seconds)])
        evaluation = processed.score_results(predictions.results, options.box_source, predictions.discarded_results)
        scores = evaluation.scores
        scores["protocol"] |= describe_model(estimator, self.objects, use_depth)
        processed._add_diagnostics(scores, predictions)
        if isinstance(estimator.coarse_estimator, Retriever):
            crop_scores = self.score_crops(estimator)
            scores |= crop_scores | {"protocol": scores["protocol"] | crop_scores["protocol"]}
        return evaluation

    def score_crops(self, estimator: PoseEstimator) -> dict[str, Any]:
        """Return the scores of the retrieval model `estimator` under the Cropped LineMOD protocol.

        The top level holds those of `DEFAULT_VARIANT`, and "cropped" those of every variant.
        """
        from sdpose.evaluation.cropped_linemod import DEFAULT_VARIANT, match_crops, summarize_rotation_errors
        from sdpose.evaluation.protocol import describe_training_data
        from sdpose.inference.retrieval import Retriever

        self._require_labels()
        retriever = estimator.coarse_estimator
        if not isinstance(retriever, Retriever):
            raise InputError("the Cropped LineMOD protocol requires a retrieval model; add --method retrieval")
        measurements = match_crops(retriever, self.frames, self.objects)
        variants = {
            variant: summarize_rotation_errors(np.concatenate(list(errors_by_object.values())))
            | {"objects": {name: summarize_rotation_errors(errors) for name, errors in errors_by_object.items()}}
            for variant, errors_by_object in measurements.rotation_errors_deg.items()
        }
        protocol = {
            **self._describe_dataset(),
            "crops": "64 px, centered on the GROUND-TRUTH position; `upright` also removes the ground-truth roll",
            "templates": f"{len(retriever.templates.rotations)} for each of {len(retriever.objects)} meshes",
            **describe_training_data(estimator),
        }
        top_level_keys = "angular_accuracy", "angular_error", "classification_accuracy"
        return {
            **{key: variants[DEFAULT_VARIANT][key] for key in top_level_keys},
            "reconstruction_error": float(np.mean(measurements.reconstruction_errors)),
            "ms_per_crop": 1000 * float(np.median(measurements.crop_seconds)),
            "cropped": variants,
            "protocol": protocol,
        }

    def _require_labels(self) -> None:
        if not self.is_labeled:
            raise InputError(
                f"the split {self.split} has no scene_gt.json, so it cannot be scored; select another --split"
            )

    def _add_diagnostics(self, scores: dict[str, Any], predictions: Predictions) -> None:
        """Add the entries that require a model, rather than a result file, to `scores`."""
        unfiltered = self._summarize_without_vsd(predictions.results + predictions.discarded_results)
        scores["unfiltered_auroc"] = unfiltered["score_auroc"]
        for name, object_scores in scores["objects"].items():
            object_scores["unfiltered_auroc"] = unfiltered["objects"][name]["score_auroc"]
            object_scores["detector_recall"] = 100 * predictions.detected_counts[name] / object_scores["targets"]
        scores["detector_recall"] = 100 * predictions.detected_counts.total() / scores["targets"]
        scores["seconds_per_frame"] = float(np.mean(predictions.frame_seconds))
        scores["variants"] = {}
        for variant, results in predictions.variants.items():
            summary = self._summarize_without_vsd(results)
            by_object = {name: _select_single_threshold_metrics(row) for name, row in summary["objects"].items()}
            scores["variants"][variant] = _select_single_threshold_metrics(summary) | {"objects": by_object}
        if predictions.view_weights:
            scores["view_weights"] = {
                view: float(np.mean(weights)) for view, weights in predictions.view_weights.items()
            }

    def _summarize_without_vsd(self, results: list[Result]) -> dict[str, Any]:
        return summarize_scores(compute_error_matrices(self.frames, self.objects, results, with_vsd=False))

    def _describe_dataset(self) -> dict[str, Any]:
        return {"dataset": f"{self.name}, split {self.split}", "frames": len(self.frames)}


def _select_single_threshold_metrics(scores: dict[str, Any]) -> dict[str, Any]:
    return {metric: scores[metric] for metric in SINGLE_THRESHOLD_METRICS}
