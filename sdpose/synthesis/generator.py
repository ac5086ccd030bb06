"""Rendering synthetic scenes, and writing them as a BOP dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from tqdm import tqdm

from sdpose.data.bop_writer import SceneWriter
from sdpose.geometry.camera import Camera
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.remesh import subdivide_long_edges
from sdpose.render.masks import compute_visible_masks, render_instance_depths
from sdpose.render.rasterizer import compute_object_coordinates, render_depth
from sdpose.render.scene import QUAD, Scene
from sdpose.synthesis.augmentation import simulate_camera
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.synthesis.scene_sampling import SceneConfig, sample_scene

DEFAULT_CAMERA = Camera.from_focal_length(600, 640, 480)


@dataclass(frozen=True)
class SceneGenerator:
    """Renders numbered frames. A frame depends only on `seed` and its number, so any process can render any frame."""

    objects: Sequence[RigidObject]
    distractors: Sequence[RigidObject]
    backgrounds: Backgrounds
    config: SceneConfig
    camera: Camera = DEFAULT_CAMERA
    renderer: str = "opengl"
    seed: int = 0

    def render_frame(self, number: int) -> tuple[Scene, np.ndarray]:
        """Return the scene of frame `number` and its RGB uint8 image `(H, W, 3)`."""
        rng = np.random.default_rng([self.seed, 0 if self.config.orbit else number])
        azimuth = np.radians(self.config.orbit * number)
        scene = sample_scene(self.objects, self.distractors, self.camera, self.backgrounds, self.config, rng, azimuth)
        rgba = self._render_rgba(scene)
        backdrop = cv2.resize(scene.backdrop, (self.camera.width, self.camera.height))
        image = rgba[..., :3] + (1 - rgba[..., 3:]) * backdrop / np.float32(255)
        if self.config.camera_effects:
            with torch.random.fork_rng([]):
                torch.manual_seed(int(rng.integers(2**62)))
                radiance = torch.from_numpy(image).permute(2, 0, 1)[None].square()
                image = simulate_camera(radiance, 1.2)[0].permute(1, 2, 0).numpy()
        return scene, (255 * image).round().astype(np.uint8)

    def write_scene(self, directory: Path, numbers: Sequence[int], coordinates: bool = False) -> None:
        """Write the frames `numbers` as one BOP scene, optionally with `coordinates`. Distractors get no label."""
        writer = SceneWriter(directory)
        for number in tqdm(numbers, "scenes", unit="image", disable=None):
            self._write_frame(writer, number, coordinates)
        writer.finish()

    def _write_frame(self, writer: SceneWriter, number: int, coordinates: bool) -> None:
        scene, image = self.render_frame(number)
        # Depth is rendered with a margin, because BOP's visible fraction counts truncated pixels as occluded.
        width, height = self.camera.width, self.camera.height
        left, top = width // 4, height // 4
        padded_camera = self.camera.crop(-left, -top, width + 2 * left, height + 2 * top)
        padded_depths = render_instance_depths([(item.obj, item.cam_from_obj) for item in scene.objects], padded_camera)
        depths = padded_depths[:, top : top + height, left : left + width]
        visible_masks = compute_visible_masks(depths)
        scene_depth = np.where(visible_masks.any(0), (depths * visible_masks).max(0), _render_ground_depth(scene))
        writer.add_image(number, image, self.camera, scene_depth)
        areas = np.count_nonzero(padded_depths, (1, 2)).tolist()
        for item, depth, visible_mask, area in zip(scene.objects, depths, visible_masks, areas, strict=True):
            if item.obj in self.objects:
                points = compute_object_coordinates(depth, item.cam_from_obj, self.camera) if coordinates else None
                vertices_cam = item.cam_from_obj.apply(item.obj.require_mesh().vertices)
                uv = self.camera.project(vertices_cam[vertices_cam[:, 2] > 0])
                labels = depth > 0, visible_mask, area, points, uv
                writer.add_instance(number, item.obj.obj_id, item.cam_from_obj, *labels)

    def _render_rgba(self, scene: Scene) -> np.ndarray:
        # Mitsuba is optional, and the path tracer must work without OpenGL.
        if self.renderer == "pathtracer":
            from sdpose.render.pathtracer import trace_scene

            return trace_scene(scene, self.config.paths)
        from sdpose.render.opengl import render_scene

        return render_scene(scene)


def _render_ground_depth(scene: Scene) -> np.ndarray:
    """The ground is subdivided first, because the rasterizer drops triangles that extend behind the camera."""
    side = float(np.linalg.norm(scene.ground[0] - scene.ground[1]))
    return render_depth(Mesh(*subdivide_long_edges(scene.ground, QUAD, side / 8)), Pose(), scene.camera)
