"""Triangle meshes with vertex colors or a texture."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sdpose.geometry.texture import Texture, pack_textures

DEFAULT_ALBEDO = 0.6  # sRGB gray level of a mesh without colors


@dataclass(frozen=True, eq=False)
class Mesh:
    """`vertices` `(V, 3)` in mm and triangular `faces` `(F, 3)`.

    `colors` is sRGB vertex colors `(V, 3)` in [0, 1], a `Texture`, or None for a colorless mesh.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray | Texture | None = None

    @property
    def bounds(self) -> np.ndarray:
        """The minimum and maximum corners `(2, 3)` of the axis-aligned bounding box."""
        coordinates = np.ascontiguousarray(self.vertices.T)  # reducing along rows is far faster
        return np.stack([coordinates.min(1), coordinates.max(1)])

    @property
    def diagonal(self) -> float:
        """The length of the bounding box diagonal, in mm."""
        return float(np.linalg.norm(np.ptp(self.bounds, axis=0)))

    @property
    def texture(self) -> Texture | None:
        """The texture, if the mesh has one."""
        return self.colors if isinstance(self.colors, Texture) else None

    @cached_property
    def albedo(self) -> np.ndarray:
        """The color `(V, 3)` at each vertex; `DEFAULT_ALBEDO` for a colorless mesh."""
        if isinstance(self.colors, Texture):
            return self.colors.sample_colors(self.colors.uv, np.ones(len(self.vertices)))
        return np.full(self.vertices.shape, DEFAULT_ALBEDO) if self.colors is None else self.colors

    @property
    def color_attributes(self) -> np.ndarray:
        """The vertex values that determine color across a face: UV `(V, 2)` if textured, else `albedo` `(V, 3)`."""
        return self.texture.uv if self.texture else self.albedo

    @property
    def area_vectors(self) -> np.ndarray:
        """Each face's normal `(F, 3)`, with a length of twice its area."""
        a, b, c = (self.vertices.take(indices, 0) for indices in self.faces.T)
        return np.cross(b - a, c - a)

    @cached_property
    def position_indices(self) -> np.ndarray:
        """A label `(V,)` that vertices share if they coincide to 0.001 mm, as they do along color and UV seams."""
        return label_equal_rows(self.vertices.round(3) + 0.0)[1]  # adding 0 turns -0.0 into 0.0

    @cached_property
    def normals(self) -> np.ndarray:
        """Unit vertex normals `(V, 3)`. Coincident vertices share one, so that an offset surface stays closed."""
        corner_labels = self.position_indices[self.faces].ravel()
        normal_sums = np.column_stack(
            [np.bincount(corner_labels, column.repeat(3), len(self.vertices)) for column in self.area_vectors.T]
        )
        return (normal_sums / np.linalg.norm(normal_sums, axis=1, keepdims=True).clip(1e-12))[self.position_indices]

    @cached_property
    def support_points(self) -> np.ndarray:
        """The extreme vertices `(N, 3)` along 128 fixed directions: an approximation of the convex hull."""
        directions = np.random.default_rng(0).normal(size=(3, 128)).T
        coordinates = np.ascontiguousarray(self.vertices.T)
        return self.vertices[np.unique([(direction @ coordinates).argmax() for direction in directions])]

    def sample_colors(self, face_indices: np.ndarray, barycentric: np.ndarray, footprint_mm: float) -> np.ndarray:
        """Return the colors `(N, 3)` at the `barycentric` weights `(N, 3)` on the faces `face_indices` `(N,)`.

        A texture is averaged over `footprint_mm` across.
        """
        corners = self.color_attributes[self.faces[face_indices]]
        values = (barycentric[..., None] * corners).sum(1)
        if self.texture is None:
            return values
        texel_areas = abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) * self.texture.image[..., 0].size
        areas = np.linalg.norm(self.area_vectors[face_indices], axis=1)
        return self.texture.sample_colors(values, footprint_mm * np.sqrt(texel_areas / areas))

    def offset(self, distance_mm: float) -> Mesh:
        """Return the mesh with its vertices displaced by `distance_mm` along their normals."""
        return replace(self, vertices=self.vertices + distance_mm * self.normals) if distance_mm else self

    def with_topology(self, vertices: np.ndarray, faces: np.ndarray, color_attributes: np.ndarray) -> Mesh:
        """Return a mesh of `vertices` and `faces` that is colored like this one, through its `color_attributes`."""
        if self.texture:
            return Mesh(vertices, faces, replace(self.texture, uv=color_attributes))
        return Mesh(vertices, faces, None if self.colors is None else color_attributes)


def concatenate_meshes(parts: list[Mesh]) -> Mesh:
    """Combine `parts` into one mesh, which has colors if any part does.

    If any part is textured, the result has a texture atlas, in which each face of the other parts has its mean color.
    """
    textured, plain = [part for part in parts if part.texture], [part for part in parts if not part.texture]
    colors: np.ndarray | Texture | None = None
    if textured:
        parts = textured + ([_convert_to_texture(concatenate_meshes(plain))] if plain else [])
        colors = pack_textures([part.texture for part in parts if part.texture])
    elif any(part.colors is not None for part in parts):
        colors = np.concatenate([part.albedo for part in parts])
    vertex_offsets = np.cumsum([0, *(len(part.vertices) for part in parts[:-1])])
    faces = np.concatenate([part.faces + offset for part, offset in zip(parts, vertex_offsets, strict=True)])
    return Mesh(np.concatenate([part.vertices for part in parts]), faces, colors)


def label_equal_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group the bitwise equal rows of `rows` `(N, C)`; return each group's first row index, and each row's group."""
    bits = np.ascontiguousarray(rows, np.float64).view(np.uint64)
    # Sorting a 64-bit hash of each row is several times faster than sorting the rows.
    multipliers = np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64) | np.uint64(1)
    keys = (bits ^ (bits >> np.uint64(32))) @ multipliers
    _, first_indices, labels = np.unique(keys, return_index=True, return_inverse=True)
    if not np.array_equal(bits.take(first_indices[labels], 0), bits):  # a hash collision
        _, first_indices, labels = np.unique(bits, return_index=True, return_inverse=True, axis=0)
    return first_indices, labels


def _convert_to_texture(mesh: Mesh) -> Mesh:
    texture = Texture.from_palette(mesh.albedo[mesh.faces].mean(1).repeat(3, 0))
    return Mesh(mesh.vertices[mesh.faces.ravel()], np.arange(mesh.faces.size).reshape(-1, 3), texture)
