"""Pre-rendered views of each mesh, which every training step relights, rolls and composites anew."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import ConvexHull

from sdpose.data.network_spec import GBUFFER_ALBEDO, GBUFFER_COVERAGE
from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.render.ambient_occlusion import bake_ambient_occlusion
from sdpose.render.rasterizer import render_depth, render_gbuffer
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.synthesis.tensors import to_device
from sdpose.training.config import ViewCacheConfig
from sdpose.training.data.record_store import RecordStore, write_missing_files

OUTLINE_POINT_COUNT = 24
DEPTH_LEVELS_PER_DIAMETER = 180
MAX_TOTAL_SHAPE_WEIGHT = 110


def make_view_dtype(size: int, channels: int = 8) -> np.dtype:
    """Return the stored record of one view. The object center is on the optical axis; image coordinates span ±1."""
    return np.dtype(
        [
            # Premultiplied albedo (3), object-frame normal scaled by the unoccluded fraction (3) and coverage (1);
            # then depth, which is 128 at the center's distance and 0 outside the object.
            ("maps", np.uint8, (channels, size, size)),
            ("R", np.float32, (3, 3)),
            ("distance", np.float32),  # mm
            ("focal", np.float32),
            ("roll", np.float32),  # the maximum roll that may be added, in radians
            ("outline", np.float32, (OUTLINE_POINT_COUNT, 2)),
        ],
        align=True,
    )


@dataclass(frozen=True)
class ViewBatch:
    """The fields of `make_view_dtype` as batched tensors, and each view's index among the cache's objects."""

    object_index: torch.Tensor
    maps: torch.Tensor
    R: torch.Tensor
    distance: torch.Tensor
    focal: torch.Tensor
    roll: torch.Tensor
    outline: torch.Tensor


class ViewCache:
    """Views on disk. `objects` lists `target_count` targets, then other meshes, then generated shapes (ids below 0)."""

    def __init__(self, objects: list[RigidObject], target_count: int, directory: Path) -> None:
        self.objects = objects
        self.target_count = target_count
        # Shapes have their own names, because a format-1 run directory holds views of other generated shapes.
        names = [f"{index:03d}" if obj.obj_id >= 0 else f"shape{-obj.obj_id:03d}" for index, obj in enumerate(objects)]
        self.records = RecordStore([directory / f"{name}.npy" for name in names])

    def render_missing_views(self, config: ViewCacheConfig, seed: int) -> None:
        """Render the views of each object that has no file yet."""
        factories = []
        for index, obj in enumerate(self.objects):
            divisor = 1 if index < self.target_count else 5 if obj.obj_id >= 0 else 30
            count, rng = max(2, config.views // divisor), np.random.default_rng([seed, index])
            factories.append(partial(prerender_views, obj, config.poses, count, config.size, rng))
        write_missing_files(self.records.paths, factories, "render")

    def sample_views(self, object_indices: np.ndarray, rng: np.random.Generator, device: torch.device) -> ViewBatch:
        """Sample one view of each object in `object_indices`."""
        fields = self.records.sample_records(object_indices, rng, device)
        return ViewBatch(to_device(object_indices, device, np.int64), **fields)

    def get_sampling_weights(self, mesh_weight: float) -> np.ndarray:
        """Return a weight per object: `mesh_weight` for a mesh file, and at most 1 for a generated shape."""
        is_generated = np.array([obj.obj_id < 0 for obj in self.objects])
        shape_weight = MAX_TOTAL_SHAPE_WEIGHT / max(is_generated.sum(), MAX_TOTAL_SHAPE_WEIGHT)
        return np.where(is_generated, shape_weight, mesh_weight)


def prerender_views(
    obj: RigidObject, poses: PoseDistribution, count: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Render `count` random views of `obj` as records of `make_view_dtype(size)`."""
    mesh = obj.require_mesh()
    shading_mesh, normals, openness = bake_ambient_occlusion(obj)
    normal_mesh = replace(shading_mesh, colors=normals * openness[:, None] / 2 + 0.5)
    hull = mesh.vertices[ConvexHull(mesh.vertices, qhull_options="QJ").vertices]
    views = np.zeros(count, make_view_dtype(size))
    for view in views:
        R, max_roll = poses.sample_view(rng)
        distance = poses.sample_distance(rng) * obj.diameter
        cam_from_obj = Pose(R, np.array([0, 0, distance]) - R @ obj.center)
        xy = Camera(1, 1, 0, 0).project(cam_from_obj.apply(hull))
        focal = (1 - 4 / size) / np.abs(xy).max()
        camera = Camera.from_focal_length(focal * size / 2, size, size)
        albedo = render_gbuffer(mesh, cam_from_obj, camera)
        normal = render_gbuffer(normal_mesh, cam_from_obj, camera)[..., GBUFFER_ALBEDO]
        maps = 255 * np.dstack([albedo[..., GBUFFER_ALBEDO], normal, albedo[..., GBUFFER_COVERAGE]]) + 0.5
        view["maps"][:-1] = maps.transpose(2, 0, 1)
        view["maps"][-1] = quantize_depth(render_depth(mesh, cam_from_obj, camera), distance, obj.diameter)
        view["R"], view["distance"], view["focal"], view["roll"] = R, distance, focal, max_roll
        view["outline"] = compute_support_points(focal * xy)
    return views


def quantize_depth(depth: np.ndarray, distance: float, diameter: float) -> np.ndarray:
    """Map `depth` in mm to the levels 1 to 255, with 128 at `distance`. A depth of 0 stays 0."""
    return np.where(depth > 0, (128.5 + DEPTH_LEVELS_PER_DIAMETER * (depth - distance) / diameter).clip(1, 255), 0)


def compute_support_points(xy: np.ndarray) -> np.ndarray:
    """Return the outermost of the points `xy` `(N, 2)` in each of `OUTLINE_POINT_COUNT` directions."""
    angles = np.linspace(0, 2 * np.pi, OUTLINE_POINT_COUNT, endpoint=False)
    return xy[(xy @ [np.cos(angles), np.sin(angles)]).argmax(0)]
