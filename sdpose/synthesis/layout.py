"""Arranging objects in a z-up world: side by side on the ground, or piled in a bin."""

from collections.abc import Sequence

import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from sdpose.geometry.mesh import Mesh, concatenate_meshes
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import rotvec_to_matrix, sample_rotation
from sdpose.synthesis.pose_sampling import PoseDistribution

FOOTPRINT_SCALE = 0.8  # of the bounding circle, which few objects fill
BIN_COVERAGE = (0.7, 1.2)  # the copies' total silhouette area over the floor's
DROP_ATTEMPT_COUNT = 40
HEIGHT_MAP_CELLS_PER_DIAMETER = 20
SURFACE_SAMPLE_COUNT = 3000


def arrange_on_ground(
    objects: Sequence[RigidObject], poses: PoseDistribution, rng: np.random.Generator
) -> tuple[list[Pose], float]:
    """Return non-overlapping poses `world_from_obj` near the origin, and the radius of the group in mm."""
    world_from_objs: list[Pose] = []
    circles = np.zeros((0, 3))  # x, y and radius of each footprint
    for obj in objects:
        if poses.up is not None and rng.random() >= poses.toppled:
            R = rotvec_to_matrix(np.array([0, 0, rng.uniform(0, 7)])) @ poses.get_world_from_obj()
        else:
            R = sample_rotation(rng)
        points = (obj.require_mesh().support_points - obj.center) @ R.T
        radius = FOOTPRINT_SCALE * np.linalg.norm(points[:, :2], axis=1).max()
        position_std = 0.2 * obj.diameter
        position = rng.normal(0, position_std, 2)
        while (np.linalg.norm(circles[:, :2] - position, axis=1) < circles[:, 2] + radius).any():
            position = rng.normal(0, position_std, 2)
            position_std *= 1.05
        circles = np.vstack([circles, [*position, radius]])
        world_from_objs.append(Pose(R, np.append(position, -points[:, 2].min()) - R @ obj.center))
    return world_from_objs, float((np.linalg.norm(circles[:, :2], axis=1) + circles[:, 2]).max())


def arrange_in_bin(obj: RigidObject, count: int, rng: np.random.Generator) -> tuple[list[Pose], RigidObject]:
    """Pile `count` copies of `obj`; return their poses `world_from_obj`, and the bin's walls in the world frame.

    Each copy is lowered onto a height map at several random poses and keeps the lowest, so that it rests on others.
    """
    mesh = obj.require_mesh()
    surface = trimesh.Trimesh(mesh.vertices - obj.center, mesh.faces, process=False)
    samples = trimesh.sample.sample_surface(surface, SURFACE_SAMPLE_COUNT, seed=int(rng.integers(2**31)))[0]
    points = np.vstack([samples, mesh.support_points - obj.center])
    silhouette_area = ConvexHull(points, qhull_options="QJ").area / 4  # Cauchy's mean over all directions
    half_side = max(count * silhouette_area / rng.uniform(*BIN_COVERAGE), 2 * obj.diameter**2) ** 0.5 / 2
    cell_size = obj.diameter / HEIGHT_MAP_CELLS_PER_DIAMETER
    heights = np.zeros((int(2 * half_side / cell_size) + 2,) * 2)

    def drop_copy() -> tuple[Pose, tuple[np.ndarray, ...]]:
        R = sample_rotation(rng)
        rotated = points @ R.T
        xy = rng.uniform(-half_side - rotated[:, :2].min(0), half_side - rotated[:, :2].max(0))
        cells = tuple(((rotated[:, :2] + xy + half_side) / cell_size).astype(int).T)
        return Pose(R, np.append(xy, (heights[cells] - rotated[:, 2]).max())), cells

    world_from_objs = []
    for _ in range(count):
        pose, cells = min((drop_copy() for _ in range(DROP_ATTEMPT_COUNT)), key=lambda drop: drop[0].t[2])
        np.maximum.at(heights, cells, pose.apply(points)[:, 2])
        world_from_objs.append(pose @ Pose(t=-obj.center))
    return world_from_objs, _make_bin_walls(half_side, max(0.7 * heights.max(), 0.3 * obj.diameter))


def _make_bin_walls(half_side: float, height: float) -> RigidObject:
    thickness = 0.04 * half_side
    wall = trimesh.creation.box((2 * (half_side + thickness), thickness, height))
    vertices = wall.vertices + [0, half_side + thickness / 2, height / 2]
    walls = [Mesh(vertices @ rotvec_to_matrix(np.array([0, 0, side * np.pi / 2])), wall.faces) for side in range(4)]
    return RigidObject.from_mesh(0, "bin", concatenate_meshes(walls))
