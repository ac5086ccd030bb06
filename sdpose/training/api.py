"""The public training function."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sdpose.data.cameras import is_model_camera_known
from sdpose.data.meshes import MeshOption
from sdpose.data.model_directory import ModelDirectory
from sdpose.data.object_sets import ObjectSet, load_object_set
from sdpose.data.objects import select_objects
from sdpose.errors import InputError
from sdpose.geometry.camera import Camera
from sdpose.training.config import TrainingConfig, flatten_config, load_training_config

# The config keys that self-training takes from the initial model, by prefix.
INHERITED_KEYS = ("net.", "sprites.poses.", "detector.config", "export.scan_offset", "export.spare_scores")


def train_model(
    meshes: str | Path | Sequence[str | Path],
    output_directory: str | Path,
    *,
    minutes: float | None = None,
    units: MeshOption = None,
    color: MeshOption = None,
    up: str | None = None,
    dataset: str | Path | None = None,
    objects: Sequence[str | int] = (),
    backgrounds: str | Path | None = None,
    camera: Camera | str | Path | None = None,
    method: str | None = None,
    preset: str | Path | None = None,
    init: str | Path | None = None,
    unlabeled: str | Path | None = None,
    stages: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> Path:
    """Train a model from meshes, and return its directory. A repeated call resumes; more `minutes` extend the run.

    Args:
        meshes: One mesh file or several; may be empty if `dataset` is given.
        output_directory: The model directory to write. It must be empty or hold the same run.
        minutes: The time budget of the whole run. By default, each stage trains for its configured sample count.
        units: "mm", "cm", "m" or "in", for all `meshes` or for each. The default is the format's unit, else mm.
        color: A name, "#rrggbb" or "R,G,B" that replaces the colors of `meshes`, or one for each.
        up: "x", "y" or "z": the object axis that points up. By default, objects have any orientation.
        dataset: A BOP dataset whose objects are trained as well.
        objects: Names or ids that select objects of `dataset`; its other objects become distractors.
        backgrounds: A directory of real images, used in addition to generated backgrounds.
        camera: The model's default camera, or its file. The default is the camera.json of `dataset`.
        method: "sdpose" (the default) or "retrieval".
        preset: A preset name or a YAML file.
        init: "shipped" (the default: the pretrained model), "imagenet", or a model directory.
        unlabeled: A directory of real images or videos to self-train `init` on. Without `meshes` and `dataset`, the
            objects are those of `init`.
        stages: Train only these stages and their dependencies, and export no model.
        overrides: Config values as "key=value" strings.

    Raises:
        InputError: An argument or input file is invalid, or the gradients stay non-finite.
    """
    start_time = time.monotonic()
    # Importing PyTorch takes seconds, which count against `minutes`.
    from sdpose.training.run_directory import TrainingRun
    from sdpose.training.self_training import list_unlabeled_files, load_parent_objects
    from sdpose.training.trainer import run_training

    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"minutes is {minutes}; give a positive number")
    config = _load_config(preset, _to_strings(overrides), method, init, is_self_training=unlabeled is not None)
    config.sprites.poses = replace(config.sprites.poses, up=up or config.sprites.poses.up)
    dataset_directory = Path(dataset) if dataset else None
    mesh_paths = [Path(mesh) for mesh in _to_strings(meshes)]
    camera_file = str(camera) if isinstance(camera, str | Path) else None
    camera_source, parent = "user" if camera else None, None
    if unlabeled is not None:
        if not list_unlabeled_files(Path(unlabeled)):
            raise InputError(f"{unlabeled} contains no images or videos; check --unlabeled")
        parent = ModelDirectory.open(config.init_directory, config.method)
        if camera is None:
            camera, camera_source = parent.camera, "user" if is_model_camera_known(parent) else None
    if parent is not None and unlabeled is not None and not mesh_paths and not dataset:
        known_objects = load_parent_objects(parent, Path(unlabeled))
        object_set = ObjectSet([], select_objects(known_objects, _to_strings(objects)) or known_objects, [])
    else:
        object_set = load_object_set(mesh_paths, dataset_directory, _to_strings(objects), units, color)
    if camera is None and dataset_directory and (dataset_directory / "camera.json").exists():
        camera, camera_source = dataset_directory / "camera.json", "dataset"
    run = TrainingRun(
        Path(output_directory),
        config,
        object_set.targets,
        object_set.dataset_objects,
        object_set.distractors,
        Path(backgrounds) if backgrounds else None,
        Camera.load(camera) if isinstance(camera, str | Path) else camera,
        None if minutes is None else float(minutes),  # job.json stores its repr
        camera_source,
        camera_file,
        None if unlabeled is None else Path(unlabeled),
    )
    run_training(run, _to_strings(stages), start_time)
    return run.output_directory


def _load_config(
    preset: str | Path | None, overrides: list[str], method: str | None, init: str | Path | None, is_self_training: bool
) -> TrainingConfig:
    """Self-training keeps the values of `INHERITED_KEYS` in the initial model, unless `overrides` change them."""
    config = load_training_config(preset, overrides, method, is_self_training)
    config = replace(config, init=str(init or config.init))
    if not is_self_training:
        return config
    if config.init == "imagenet" or config.split.folder or config.split.scenes:
        raise InputError("--unlabeled needs a trained model as --init, and replaces split.folder and split.scenes")
    parent_config = flatten_config(ModelDirectory.open(config.init_directory, config.method).config)
    inherited = [f"{key}={json.dumps(value)}" for key, value in parent_config.items() if key.startswith(INHERITED_KEYS)]
    return replace(load_training_config(preset, [*inherited, *overrides], method, True), init=config.init)


def _to_strings(values: str | Path | Sequence[str | int | Path]) -> list[str]:
    """Treat a single string or path as a list of one, not as a sequence of characters."""
    return [str(values)] if isinstance(values, str | Path) else [str(value) for value in values]
