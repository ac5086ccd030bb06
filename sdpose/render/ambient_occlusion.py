"""Per-vertex ambient occlusion, baked once per object."""

from functools import cache, lru_cache

import numpy as np

from sdpose.geometry.camera import Camera
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.remesh import decimate_mesh, split_sharp_edges
from sdpose.geometry.rotations import sample_rotation
from sdpose.jit import jit
from sdpose.render.rasterizer import render_depth

LIGHT_DIRECTION_COUNT = 96
DEPTH_MAP_SIZE_PX = 192
FOCAL_LENGTH_PX = 1280
LIGHT_DISTANCE_DIAMETERS = 10.0


@lru_cache(512)
def bake_ambient_occlusion(obj: RigidObject, resolution: int | None = None) -> tuple[Mesh, np.ndarray, np.ndarray]:
    """Return a shading mesh of `obj`, its normals `(V, 3)` and its ambient occlusion `(V,)`.

    The occlusion factor is 1 for a fully exposed vertex and 0.2 for an enclosed one. Each normal points to the side
    that receives more ambient light, regardless of face winding. A `resolution` decimates the mesh to that many cells
    per diameter.
    """
    surface = decimate_mesh(obj.require_mesh(), obj.diameter / resolution) if resolution else obj.require_mesh()
    mesh, normals = split_sharp_edges(surface, obj.diameter)
    points = np.ascontiguousarray(mesh.vertices - obj.center) / obj.diameter
    camera = Camera.from_focal_length(FOCAL_LENGTH_PX, DEPTH_MAP_SIZE_PX, DEPTH_MAP_SIZE_PX)
    # Row 0 is the side that the normal points to; row 1 is the opposite side.
    unoccluded_irradiance = np.zeros((2, len(normals)))
    total_irradiance = np.full((2, len(normals)), 1e-6)
    for R in _sample_light_rotations():
        cam_from_obj = Pose(R, np.array([0, 0, LIGHT_DISTANCE_DIAMETERS * obj.diameter]) - R @ obj.center)
        depth = render_depth(surface, cam_from_obj, camera) / np.float32(obj.diameter)
        _add_irradiance(unoccluded_irradiance, total_irradiance, points, normals, R, depth)
    front, back = unoccluded_irradiance / total_irradiance
    flipped = back > front + 0.1
    return mesh, np.where(flipped[:, None], -normals, normals), 0.2 + 0.8 * np.where(flipped, back, front)


@cache
def _sample_light_rotations() -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.array([sample_rotation(rng) for _ in range(LIGHT_DIRECTION_COUNT)])


@jit
def _add_irradiance(
    unoccluded: np.ndarray, total: np.ndarray, points: np.ndarray, normals: np.ndarray, R: np.ndarray, depth: np.ndarray
) -> None:
    """Add the light with rotation `R` and shadow map `depth`. Lengths are in diameters from the object's center."""
    center_px, last_px = (DEPTH_MAP_SIZE_PX - 1) / 2, DEPTH_MAP_SIZE_PX - 1
    for i in range(len(points)):
        cosine = -(normals[i, 0] * R[2, 0] + normals[i, 1] * R[2, 1] + normals[i, 2] * R[2, 2])
        x, y, z = 0.0, 0.0, LIGHT_DISTANCE_DIAMETERS
        for k in range(3):
            coordinate = points[i, k] + np.copysign(0.01, cosine) * normals[i, k]
            x, y, z = x + R[0, k] * coordinate, y + R[1, k] * coordinate, z + R[2, k] * coordinate
        u = min(max(int(FOCAL_LENGTH_PX * x / z + center_px + 0.5), 0), last_px)
        v = min(max(int(FOCAL_LENGTH_PX * y / z + center_px + 0.5), 0), last_px)
        side = int(cosine < 0)
        unoccluded[side, i] += abs(cosine) * ((depth[v, u] == 0) | (z < depth[v, u] + 0.005))
        total[side, i] += abs(cosine)
