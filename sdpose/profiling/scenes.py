"""The inputs for profiling: synthetic scenes of the demo object, or frames of a dataset."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from sdpose.data.bop import read_frames
from sdpose.data.model_directory import ZOO_DIRECTORY
from sdpose.data.objects import read_object
from sdpose.geometry.camera import Camera
from sdpose.io.images import read_image
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.synthesis.generator import DEFAULT_CAMERA, SceneGenerator
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.synthesis.scene_sampling import SceneConfig
from sdpose.synthesis.shapes import generate_distractors

WIDGET_MESH_PATH = ZOO_DIRECTORY / "demo" / "widget.ply"


class ProfilingSample(NamedTuple):
    """An RGB image `(H, W, 3)`, its camera and the number of target objects in it."""

    image: np.ndarray
    camera: Camera
    object_count: int


def make_widget_generator(
    copies: int = 1, orbit: float = 0.0, camera: Camera = DEFAULT_CAMERA, seed: int = 0
) -> SceneGenerator:
    """Return a generator of scenes with `copies` instances of the demo object; a single one gets two distractors.

    A nonzero `orbit` makes the frames a video, in which the camera circles the scene by that many degrees per frame.
    """
    widget = read_object(WIDGET_MESH_PATH, 16, "mm")
    poses = PoseDistribution("z", elevation=(35, 60), roll=20, toppled=0, distance=(5.0, 6.5))
    config = SceneConfig(poses, objects=(max(copies, 3),), clutter=float(copies == 1), orbit=orbit)
    backgrounds = Backgrounds(None, seed)
    distractors = generate_distractors([widget], 8, seed + 1000)
    return SceneGenerator([widget], distractors, backgrounds, config, camera, seed=seed)


def generate_samples(copies: int, size: tuple[int, int] = (640, 480), sample_count: int = 5) -> list[ProfilingSample]:
    """Render scenes with `copies` instances of the demo object 640 px wide, and resize them to `size` `(W, H)`."""
    width, height = size
    render_camera = Camera.from_focal_length(600, 640, 640 * height // width)
    generator = make_widget_generator(copies, camera=render_camera)
    return [
        ProfilingSample(cv2.resize(generator.render_frame(index)[1], size), render_camera.resize(width, height), copies)
        for index in range(sample_count)
    ]


def read_samples(dataset_root: Path, sample_count: int) -> list[ProfilingSample]:
    """Read up to `sample_count` evenly spaced test frames of the dataset at `dataset_root`."""
    frames = read_frames(dataset_root)
    selected_frames = frames[:: max(len(frames) // sample_count, 1)][:sample_count]
    return [ProfilingSample(read_image(frame.image), frame.camera, len(frame.targets)) for frame in selected_frames]
