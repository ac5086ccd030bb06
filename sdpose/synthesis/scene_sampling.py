"""Random scenes of objects on a ground plane."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import make_look_at_rotation
from sdpose.render.scene import QUAD_UV, DirectionalLight, Scene, SceneObject
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.synthesis.layout import arrange_in_bin, arrange_on_ground
from sdpose.synthesis.pose_sampling import PoseDistribution

MIN_ELEVATION_RAD = np.radians(10)  # a lower camera sees the ground edge-on
MIN_BIN_ELEVATION_RAD = np.radians(60)  # the camera looks into a bin from above
PLAIN_TEXTURE_PROBABILITY = 0.2


@dataclass
class SceneConfig:
    """The distribution of scenes. The fields are the keys of a recipe."""

    poses: PoseDistribution = field(default_factory=lambda: PoseDistribution(distance=(4.0, 8.0)))
    objects: tuple[int, ...] = (3, 8)  # the range of the object count, including distractors
    clutter: float = 0.3  # the fraction of the objects that are unlabeled distractors
    bins: float = 0.0  # the fraction of the scenes that are a bin with a pile of copies of one object
    orbit: float = 0.0  # degrees per frame; if not 0, the frames are a video of one scene
    camera_effects: bool = True
    paths: int = 16  # path tracer samples per pixel: a power of 4


def sample_scene(
    objects: Sequence[RigidObject],
    distractors: Sequence[RigidObject],
    camera: Camera,
    backgrounds: Backgrounds,
    config: SceneConfig,
    rng: np.random.Generator,
    azimuth: float = 0.0,
) -> Scene:
    """Sample a layout, a viewpoint, materials and lights. `azimuth`, in radians, changes only the viewpoint."""
    poses = config.poses
    count = int(rng.integers(config.objects[0], config.objects[-1] + 1))
    is_bin = config.bins > 0 and rng.random() < config.bins
    if is_bin:
        part = objects[int(rng.integers(len(objects)))]
        world_from_objs, walls = arrange_in_bin(part, count, rng)
        selected, radius = [part] * count + [walls], float(walls.bounds[1, 0])
        world_from_objs.append(Pose())
    else:
        distractor_count = int(rng.binomial(count - 1, config.clutter)) if distractors else 0
        # An object repeats only after every other one has been selected.
        selected = [objects[int(i)] for i in np.resize(rng.permutation(len(objects)), count - distractor_count)]
        selected += [distractors[i] for i in rng.permutation(len(distractors))[:distractor_count]]
        world_from_objs, radius = arrange_on_ground(selected, poses, rng)

    size = float(np.median([obj.diameter for obj in selected]))
    # Distances refer to a focal length equal to the image width, so the scene has one apparent size in any camera.
    distance = poses.sample_distance(rng) * size * camera.fx / max(camera.width, camera.height)
    distance = max(distance, radius + 1.5 * size)
    elevation = max(poses.sample_elevation(rng), MIN_ELEVATION_RAD)
    if is_bin:
        elevation = rng.uniform(MIN_BIN_ELEVATION_RAD, np.pi / 2)
    R = make_look_at_rotation(azimuth, elevation, np.radians(rng.uniform(-1, 1) * poses.roll))
    center_ray = camera.unproject(np.array([camera.width, camera.height]) * rng.uniform(0.4, 0.6, 2))
    cam_from_world = Pose(R, distance * center_ray - R[:, 2] * size / 4)

    # Copies in a bin share their material.
    keys: Sequence[object] = selected if is_bin else range(len(selected))
    materials = {key: (_sample_paint(rng), rng.uniform(0.25, 0.9), rng.random() ** 4) for key in keys}
    scene_objects = [
        SceneObject(obj, cam_from_world @ pose, *materials[key])
        for obj, pose, key in zip(selected, world_from_objs, keys, strict=True)
    ]
    directions = np.column_stack([rng.normal(0, 0.8, (2, 2)), np.ones(2)]) @ R.T
    lights = [
        DirectionalLight(direction / np.linalg.norm(direction), rng.uniform(0.1, 0.65) * rng.uniform(0.85, 1.15, 3))
        for direction in directions
    ]
    ground = cam_from_world.apply(np.column_stack([(2 * QUAD_UV - 1) * (radius + size), np.zeros(4)]))
    ambient = rng.uniform(0.1, 0.45) * rng.uniform(0.9, 1.1, 3)
    texture, backdrop = _sample_texture(backgrounds, rng), _sample_texture(backgrounds, rng)
    return Scene(camera, scene_objects, lights, ambient, ground, R[:, 2], texture, backdrop)


def _sample_paint(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.1, 0.9, 3) if rng.random() < 0.6 else np.full(3, rng.uniform(0.2, 0.9))


def _sample_texture(backgrounds: Backgrounds, rng: np.random.Generator) -> np.ndarray:
    """A 2×2 mosaic of backgrounds, so that it stays sharp when stretched over the ground; or a nearly plain color."""
    tiles = [backgrounds[index] for index in rng.integers(len(backgrounds), size=4)]
    mosaic = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])
    if rng.random() >= PLAIN_TEXTURE_PROBABILITY:
        return mosaic
    return (0.05 * mosaic + 240 * rng.random() * rng.uniform(0.75, 1, 3)).astype(np.uint8)
