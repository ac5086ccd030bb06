"""Mesh subdivision, decimation, crease splitting and face orientation."""

import numpy as np
import trimesh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sdpose.geometry.mesh import Mesh, label_equal_rows

MAX_SMOOTH_ANGLE_DEG = 40  # between the normals of adjacent faces
MAX_UNDECIMATED_FACE_COUNT = 1000  # clustering would save little time on such a mesh, and could collapse thin features


def subdivide_long_edges(attributes: np.ndarray, faces: np.ndarray, max_length: float) -> tuple[np.ndarray, np.ndarray]:
    """Bisect each face's longest edge until none exceeds `max_length`; return the new attributes and faces.

    A row of `attributes` `(V, 3 + C)` is a position followed by values to interpolate. Splitting one edge per face
    keeps the sliver triangles of CAD exports from multiplying.
    """
    finished_faces = []
    while len(faces):
        lengths = np.linalg.norm(attributes[faces, :3] - attributes[np.roll(faces, -1, 1), :3], axis=2)
        is_long = lengths.max(1) > max_length
        finished_faces.append(faces[~is_long])
        a, b, c = np.take_along_axis(faces[is_long], (lengths[is_long].argmax(1)[:, None] + np.arange(3)) % 3, 1).T
        edge_keys, edge_indices = np.unique(np.minimum(a, b) * len(attributes) + np.maximum(a, b), return_inverse=True)
        midpoints = len(attributes) + edge_indices
        attributes = np.vstack(
            [attributes, (attributes[edge_keys // len(attributes)] + attributes[edge_keys % len(attributes)]) / 2]
        )
        faces = np.vstack([np.column_stack([a, midpoints, c]), np.column_stack([midpoints, b, c])])
    return attributes, np.vstack(finished_faces)


def subdivide_mesh(mesh: Mesh, max_length: float) -> Mesh:
    """Apply `subdivide_long_edges` to `mesh` and its colors."""
    attributes, faces = subdivide_long_edges(np.hstack([mesh.vertices, mesh.color_attributes]), mesh.faces, max_length)
    return mesh.with_topology(attributes[:, :3], faces, attributes[:, 3:])


def decimate_mesh(mesh: Mesh, cell_size: float) -> Mesh:
    """Apply `cluster_vertices` with `cell_size` mm to `mesh`, unless it has few faces."""
    return mesh if len(mesh.faces) <= MAX_UNDECIMATED_FACE_COUNT else cluster_vertices(mesh, cell_size)


def cluster_vertices(mesh: Mesh, cell_size: float) -> Mesh:
    """Decimate `mesh` by merging the vertices in each grid cell of side `cell_size` mm.

    Unlike edge collapse, this preserves color detail on flat faces. A textured mesh keeps its texture and seams.
    """
    cells = ((mesh.vertices - mesh.bounds[0]) / cell_size).astype(int)
    # Binning by dominant normal direction keeps the two sides of a thin wall separate.
    normal_bins = np.abs(mesh.normals).argmax(1)
    normal_bins = 2 * normal_bins + (mesh.normals[np.arange(len(normal_bins)), normal_bins] > 0)
    keys = np.ravel_multi_index((*cells.T, normal_bins), (*(cells.max(0) + 1), 6))
    cluster_indices = np.unique(keys, return_inverse=True)[1]
    # The centroid of a curved patch is off the surface, so minimize the distance to its tangent planes instead.
    centroids = _average_by_label(mesh.vertices, cluster_indices)
    normals = mesh.normals
    plane_offsets = ((mesh.vertices - centroids[cluster_indices]) * normals).sum(1, keepdims=True)
    outer_products = (normals.T[:, None] * normals.T).reshape(9, -1).T
    quadrics = _average_by_label(outer_products, cluster_indices).reshape(-1, 3, 3) + 0.05 * np.eye(3)
    gradients = _average_by_label(plane_offsets * normals, cluster_indices)
    vertices = centroids + np.linalg.solve(quadrics, gradients[..., None])[..., 0]
    corner_clusters = cluster_indices[mesh.faces]
    is_edge_collapsed = corner_clusters == np.roll(corner_clusters, 1, 1)
    labels = cluster_indices
    if mesh.texture:  # UV coordinates are averaged only among connected vertices, as they jump at seams
        edges = np.column_stack([mesh.faces[is_edge_collapsed], np.roll(mesh.faces, 1, 1)[is_edge_collapsed]])
        labels = _label_components(edges, len(mesh.vertices))
        vertices = vertices[cluster_indices[np.unique(labels, return_index=True)[1]]]
    faces = labels[mesh.faces[~is_edge_collapsed.any(1)]]
    clustered = mesh.with_topology(vertices, faces, _average_by_label(mesh.color_attributes, labels))
    return merge_vertices(clustered) if mesh.texture else clustered


def merge_vertices(mesh: Mesh) -> Mesh:
    """Merge vertices of equal position and color, and drop unreferenced ones. The order is preserved."""
    used_indices = np.flatnonzero(np.bincount(mesh.faces.ravel()))
    first_indices, labels = label_equal_rows(np.hstack([mesh.vertices, mesh.color_attributes]).take(used_indices, 0))
    kept_indices = used_indices[np.sort(first_indices)]
    new_indices = np.zeros(len(mesh.vertices), int)
    new_indices[kept_indices] = np.arange(len(kept_indices))
    new_indices[used_indices] = new_indices[used_indices[first_indices]][labels]
    return mesh.with_topology(mesh.vertices[kept_indices], new_indices[mesh.faces], mesh.color_attributes[kept_indices])


def split_sharp_edges(mesh: Mesh, diameter: float) -> tuple[Mesh, np.ndarray]:
    """Return `mesh` split at its creases, and its unit vertex normals `(V, 3)`.

    Edges are subdivided to at most `diameter` / 12, so that per-vertex lighting has enough resolution.
    """
    topology = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    is_sharp = topology.face_adjacency_angles > np.radians(MAX_SMOOTH_ANGLE_DEG)
    # Each connected component of face corners, linked across smooth edges, becomes one vertex.
    face_pairs = topology.face_adjacency[~is_sharp]
    edges = topology.face_adjacency_edges[~is_sharp]
    corners = 3 * face_pairs[:, None] + (mesh.faces[face_pairs][:, None] == edges[:, :, None, None]).argmax(-1)
    vertex_indices = _label_components(corners.reshape(-1, 2), mesh.faces.size)
    source_indices = np.zeros(vertex_indices.max() + 1, int)
    source_indices[vertex_indices] = mesh.faces.ravel()
    normals = np.zeros((len(source_indices), 3))
    np.add.at(normals, vertex_indices, np.repeat(topology.triangles_cross, 3, 0))
    split_attributes = np.hstack(
        [mesh.vertices[source_indices], trimesh.util.unitize(normals), mesh.color_attributes[source_indices]]
    )
    attributes, faces = subdivide_long_edges(split_attributes, vertex_indices.reshape(-1, 3), diameter / 12)
    return mesh.with_topology(attributes[:, :3], faces, attributes[:, 6:]), trimesh.util.unitize(attributes[:, 3:6])


def find_face_orientations(mesh: Mesh) -> np.ndarray:
    """Return for each face `(F,)` 1 if its normal points out of a closed surface, -1 if into one, and otherwise 0.

    A connected surface is closed if each of its edges is traversed equally often in both directions.
    """
    corners = mesh.position_indices[mesh.faces]
    starts, ends = corners.ravel(), np.roll(corners, 1, 1).ravel()
    edge_keys = np.minimum(starts, ends) * len(mesh.vertices) + np.maximum(starts, ends)
    _, first_corners, edge_indices = np.unique(edge_keys, return_index=True, return_inverse=True)
    is_edge_open = np.bincount(edge_indices, np.sign(starts - ends)) != 0
    face_pairs = np.column_stack([np.arange(len(starts)), first_corners[edge_indices]]) // 3
    components = _label_components(face_pairs, len(corners))
    is_closed = np.bincount(components.repeat(3), is_edge_open[edge_indices]) == 0
    volumes = np.bincount(components, (mesh.vertices[mesh.faces[:, 0]] * mesh.area_vectors).sum(1))
    return (np.sign(volumes) * is_closed).astype(np.int8)[components]


def _average_by_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(labels, column) for column in values.T]) / np.bincount(labels)[:, None]


def _label_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), (node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(int)
