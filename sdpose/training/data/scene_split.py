"""Whole scenes that a run renders for itself, as a BOP split."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from sdpose.data.objects import write_missing_models
from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.synthesis.generator import SceneGenerator
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.synthesis.scene_sampling import SceneConfig
from sdpose.synthesis.shapes import generate_distractors
from sdpose.training.data.workers import MAX_WORKER_COUNT, run_in_workers

# Many objects close to a small camera leave few pixels empty.
CAMERA = Camera.from_focal_length(572.4, 384, 288)
OBJECT_COUNT = (8, 13)
DISTANCE_DIAMETERS = (3.0, 5.5)
BIN_FRACTION = 0.06
MIN_SHARD_IMAGE_COUNT = 25  # each shard bakes the ambient occlusion of its meshes anew
SHAPES_PER_SHARD = 32


def render_scene_split(
    root: Path,
    objects: list[RigidObject],
    distractors: list[RigidObject],
    backgrounds: Backgrounds,
    poses: PoseDistribution,
    image_count: int,
) -> Path:
    """Render the missing shards of `image_count` scenes into the dataset `root`, and return the split's directory."""
    write_missing_models(root / "models", objects)
    # Training adds camera effects of its own.
    config = SceneConfig(
        replace(poses, distance=DISTANCE_DIAMETERS), OBJECT_COUNT, bins=BIN_FRACTION, camera_effects=False
    )
    generator = SceneGenerator(objects, distractors, backgrounds, config, CAMERA, seed=backgrounds.seed)
    shard_count = min(math.ceil(image_count / MIN_SHARD_IMAGE_COUNT), MAX_WORKER_COUNT)
    directories = [root / "train" / f"{index:06d}" for index in range(shard_count)]
    tasks = [
        partial(_render_shard, generator, directory, range(index, image_count, shard_count))
        for index, directory in enumerate(directories)
        if not (directory / "scene_gt.json").exists()
    ]
    run_in_workers(tasks, "scenes")
    return root / "train"


def _render_shard(generator: SceneGenerator, directory: Path, numbers: range) -> None:
    shape_seed = (generator.seed + 1) * 1000 + numbers.start
    shapes = generate_distractors(list(generator.objects), SHAPES_PER_SHARD, shape_seed)
    replace(generator, distractors=[*generator.distractors, *shapes]).write_scene(directory, numbers)
