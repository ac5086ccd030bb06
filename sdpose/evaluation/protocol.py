"""The entries of the protocol in `scores.json` that describe a model and its inputs."""

from collections.abc import Sequence
from typing import Any

from sdpose.data.model_directory import ModelDirectory
from sdpose.data.objects import find_matching_object, join_object_names
from sdpose.evaluation.predictions import match_dataset_objects
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.plane import Plane
from sdpose.pipeline import PoseEstimator


def describe_model(estimator: PoseEstimator, objects: Sequence[RigidObject], use_depth: bool) -> dict[str, Any]:
    """Return the protocol entries of a run of `estimator` on a dataset's `objects`, with depth if `use_depth`."""
    dataset_objects = match_dataset_objects(estimator, objects)
    unknown = [obj for obj in objects if obj not in dataset_objects.values()]
    unrefined = [
        dataset_object
        for model_object, dataset_object in dataset_objects.items()
        if model_object.mesh is None or not estimator.rounds
    ]
    offsets_mm = {estimator.model.surface_offsets[model_object.obj_id] for model_object in dataset_objects}
    method = estimator.model.networks["method"]
    description = {
        "method": method,
        "device": estimator.device,
        "depth": "the dataset's depth images" if use_depth else "not used",
        "support plane": _describe_plane(estimator.support_plane),
        "unknown to the model (counted as misses)": join_object_names(unknown),
        "not refined": join_object_names(unrefined),
        "surface offsets (mm)": ", ".join(map(str, sorted(offsets_mm))),
        "lowest score kept": estimator.min_score,
    }
    if method == "search":
        known = select_refiner_training_objects(ModelDirectory.open(), objects)
        description["meshes that the refiner trained on"] = join_object_names(known)
    return description | describe_training_data(estimator)


def describe_training_data(estimator: PoseEstimator) -> dict[str, str]:
    """Return the protocol entry that lists the dataset splits in the model's training history, if there are any."""
    sources = [run["data"] for run in estimator.model.runs if run["data"]["split"]]
    splits = dict.fromkeys(f"{source['split']} ({', '.join(source.get('split_objects', []))})" for source in sources)
    return {"trained on the split": "; ".join(splits)} if splits else {}


def select_refiner_training_objects(model: ModelDirectory, objects: Sequence[RigidObject]) -> list[RigidObject]:
    """Return the `objects` that the refiner of `model` trained on: its own and its distractors, unless held out."""
    held_out_names = model.config["refiner"].get("hold_out", [])
    own_objects = [obj for obj in model.objects if obj.name not in held_out_names]
    distractor_names = {name for run in model.runs for name in run["data"]["other_meshes"]} - set(held_out_names)
    return [obj for obj in objects if obj.name in distractor_names or find_matching_object(obj, own_objects)]


def _describe_plane(plane: Plane | str | None) -> str:
    if isinstance(plane, Plane):
        return f"given, with normal {plane.normal.round(4).tolist()} and offset {plane.offset:.1f} mm"
    return plane or "not used"
