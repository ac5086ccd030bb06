"""The poses in which a mesh rests on a horizontal plane, from its convex hull and its center of mass."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.spatial import ConvexHull

from sdpose.geometry.mesh import Mesh

MIN_HULL_VOLUME_FRACTION = 0.02  # a mesh that encloses less is an open shell
MAX_TOPPLE_COUNT_LOG2 = 10


@dataclass(frozen=True, eq=False)
class StablePoses:
    """`S` resting poses in the object frame, by descending probability. A curved side gives one per facet."""

    up_axes: np.ndarray  # (S, 3) unit normals of the supporting plane
    base_points: np.ndarray  # (S, 3) the point of that plane under the center of mass, in mm
    probabilities: np.ndarray  # (S,) of coming to rest in the pose from a uniformly random orientation


@lru_cache(256)
def compute_stable_poses(mesh: Mesh) -> StablePoses:
    """Return the stable poses of `mesh`, assuming uniform density. The result is cached.

    A hull facet is stable if the center of mass projects into it. From any other facet, the object topples over the
    edge that the projection lies beyond.
    """
    hull = ConvexHull(mesh.vertices, qhull_options="QJ")  # joggling also accepts a planar mesh
    center = _compute_center_of_mass(mesh, hull.volume)
    outward_normals = hull.equations[:, :3]
    heights = -(outward_normals @ center + hull.equations[:, 3])
    corners = mesh.vertices[hull.simplices] - center
    opposite_crosses = np.cross(np.roll(corners, -1, 1), np.roll(corners, -2, 1))
    barycentric = np.einsum("fki,fi->fk", opposite_crosses, outward_normals)
    barycentric /= barycentric.sum(1, keepdims=True) + 1e-30
    facet_indices = np.arange(len(corners))
    is_stable = barycentric.min(1) > -1e-6
    final_facets = np.where(is_stable, facet_indices, hull.neighbors[facet_indices, barycentric.argmin(1)])
    for _ in range(MAX_TOPPLE_COUNT_LOG2):
        final_facets = final_facets[final_facets]
    probabilities = np.bincount(final_facets, _compute_solid_angles(corners), len(corners)) / (4 * np.pi)
    order = facet_indices[is_stable][np.argsort(-probabilities[is_stable], kind="stable")]
    base_points = center + heights[order, None] * outward_normals[order]
    return StablePoses(-outward_normals[order], base_points, probabilities[order])


def _compute_center_of_mass(mesh: Mesh, hull_volume: float) -> np.ndarray:
    """Return the centroid of the enclosed volume, or that of the surface if `mesh` encloses none."""
    triangles = mesh.vertices[mesh.faces]
    crosses = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    surface_centroid = np.average(triangles.mean(1), 0, np.linalg.norm(crosses, axis=1))
    offsets = triangles.mean(1) - surface_centroid
    volumes = (offsets * crosses).sum(1) / 6  # signed, of the tetrahedra with their apex at the surface centroid
    if not MIN_HULL_VOLUME_FRACTION * hull_volume < abs(volumes.sum()) < 1.01 * hull_volume:
        return surface_centroid
    return surface_centroid + 0.75 * volumes @ offsets / volumes.sum()


def _compute_solid_angles(corners: np.ndarray) -> np.ndarray:
    """Return the solid angles `(F,)` of the triangles `corners` `(F, 3, 3)` as seen from the origin."""
    directions = corners / np.linalg.norm(corners, axis=2, keepdims=True).clip(1e-12)
    return 2 * np.arctan2(np.abs(np.linalg.det(directions)), 1 + (directions * np.roll(directions, 1, 1)).sum((1, 2)))
