"""The parts of a mesh file, their materials, and their combination into one mesh with at most one texture."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import cv2
import numpy as np
import trimesh
from PIL import Image
from trimesh.visual.material import PBRMaterial

from sdpose.geometry.mesh import Mesh, concatenate_meshes
from sdpose.geometry.remesh import merge_vertices, subdivide_mesh
from sdpose.geometry.texture import ATLAS_PADDING_PX, Texture

MAX_TEXTURE_SIZE_PX = 2048  # per side of an object's atlas
MIN_TEXTURE_SIZE_PX = 64  # a smaller image is a pattern or palette, whose texels must not blend
UV_TOLERANCE = 1e-3  # exporters' rounding beyond [0, 1] does not start another tile
PALETTE_RESOLUTION = 100  # faces along the diagonal of a vertex-colored part that joins a texture atlas

type WrapMode = Literal["repeat", "mirror", "clamp"]


@dataclass(frozen=True)
class Part:
    """A `mesh` in its file's units, which `image` textures at `uv` `(V, 2)` if both are given.

    The sRGB `tint` multiplies the image, and `wrap_modes` extend it along u and v.
    """

    mesh: Mesh
    image: Image.Image | None = None
    uv: np.ndarray | None = None
    tint: tuple[float, ...] = (1, 1, 1)
    wrap_modes: tuple[WrapMode, ...] = ("repeat", "repeat")

    def select_faces(self, face_indices: np.ndarray) -> Part:
        """Return the part with only the faces that `face_indices` selects."""
        return replace(self, mesh=replace(self.mesh, faces=self.mesh.faces[face_indices]))

    def transform(self, matrix: np.ndarray) -> Part:
        """Return the part transformed by `matrix` `(4, 4)`. A reflection also reverses the winding."""
        faces = self.mesh.faces[:, ::-1] if np.linalg.det(matrix) < 0 else self.mesh.faces
        return replace(self, mesh=Mesh(trimesh.transform_points(self.mesh.vertices, matrix), faces, self.mesh.colors))


def convert_geometry(geometry: trimesh.Trimesh, gamma: float = 1.0) -> Part:
    """Convert `geometry` with its vertex, face, material or texture colors. `gamma` is 2.2 for linear materials."""
    mesh = Mesh(np.array(geometry.vertices), np.array(geometry.faces))
    visual: Any = geometry.visual
    if visual.kind == "vertex":
        return Part(replace(mesh, colors=visual.vertex_colors[:, :3] / 255))
    if visual.kind == "face":
        return Part(replace(split_corners(mesh), colors=np.repeat(visual.face_colors[:, :3] / 255, 3, 0)))
    if visual.kind != "texture":
        return Part(mesh)
    material = visual.material
    if isinstance(material, PBRMaterial):
        image = material.baseColorTexture
        color = None if material.baseColorFactor is None else (material.baseColorFactor[:3] / 255) ** (1 / gamma)
    else:  # a texture replaces Kd, which exporters leave at an arbitrary gray; trimesh's placeholder has no format
        image = material.image if material.image and material.image.format else None
        color = material.diffuse[:3] / 255 if image is None and "kd" in material.kwargs else None
    if image is not None and visual.uv is not None:
        return Part(mesh, image, np.array(visual.uv)[:, :2], (1, 1, 1) if color is None else tuple(color))
    if (vertex_colors := visual.vertex_attributes.get("color")) is not None:
        return Part(replace(mesh, colors=trimesh.visual.to_rgba(vertex_colors)[:, :3] / 255))
    return Part(mesh if color is None else replace(mesh, colors=np.tile(color, (len(mesh.vertices), 1))))


def split_corners(mesh: Mesh) -> Mesh:
    """Return the geometry of `mesh` with one vertex for each face corner."""
    return Mesh(mesh.vertices[mesh.faces.ravel()], np.arange(mesh.faces.size).reshape(-1, 3))


def instantiate_parts(scene: trimesh.Scene, convert: Callable[[str, trimesh.Trimesh], list[Part]]) -> list[Part]:
    """Apply `convert` to the name and geometry of each surface in `scene`; return the parts of all its nodes."""
    parts_by_name = {
        name: convert(name, geometry)
        for name, geometry in scene.geometry.items()
        if isinstance(geometry, trimesh.Trimesh) and len(geometry.faces)
    }
    nodes = (scene.graph[node] for node in scene.graph.nodes_geometry)
    return [part.transform(matrix) for matrix, name in nodes for part in parts_by_name.get(name, ())]


def combine_parts(parts: Sequence[Part]) -> Mesh:
    """Combine `parts` into one mesh, whose texture, if it has one, is a single image without tiling."""
    meshes = [part.mesh for part in parts if part.image is None]
    parts_by_material = defaultdict(list)
    for part in parts:
        if part.image is not None:
            parts_by_material[id(part.image), part.tint, part.wrap_modes].append(part)
    if parts_by_material:
        column_count = math.ceil(math.sqrt(len(parts_by_material) + bool(meshes)))
        max_size = max(MAX_TEXTURE_SIZE_PX // column_count - 2 * ATLAS_PADDING_PX * (column_count > 1), 4)
        meshes = [
            subdivide_mesh(mesh, mesh.diagonal / PALETTE_RESOLUTION) if _has_color_gradients(mesh) else mesh
            for mesh in meshes
        ]
        meshes += [_unroll_texture(group, max_size) for group in parts_by_material.values()]
    return merge_vertices(concatenate_meshes(meshes))


def _has_color_gradients(mesh: Mesh) -> bool:
    return bool(np.ptp(mesh.albedo[mesh.faces], axis=1).any())


def _unroll_texture(parts: Sequence[Part], max_size: int) -> Mesh:
    """Combine `parts` of one material. The tiles that they use become one image of up to `max_size` px per side."""
    material = parts[0]
    assert material.image is not None
    mesh = concatenate_meshes([part.mesh for part in parts])
    uv = np.nan_to_num(np.concatenate([np.asarray(part.uv, float) for part in parts]), posinf=0, neginf=0)
    if uv.min() < -UV_TOLERANCE or uv.max() > 1 + UV_TOLERANCE:
        # Moving each face by whole periods minimizes the number of tiles.
        corners = uv[mesh.faces]
        periods = np.array([2 if mode == "mirror" else 1 for mode in material.wrap_modes])
        offsets = periods * np.floor((corners.min(1, keepdims=True) + UV_TOLERANCE) / periods)
        uv = (corners - offsets * [mode != "clamp" for mode in material.wrap_modes]).reshape(-1, 2)
        mesh = split_corners(mesh)
    first_tiles = np.floor(uv.min(0) + UV_TOLERANCE)
    tile_counts = np.maximum(np.ceil(uv.max(0) - UV_TOLERANCE) - first_tiles, 1)
    tile = _read_pixels(material.image)
    tile_size = np.clip(max_size // tile_counts, 1, tile.shape[1::-1]).astype(int)
    tile = cv2.multiply(cv2.resize(tile, tile_size.tolist(), interpolation=cv2.INTER_AREA), (*material.tint, 0))
    columns, rows = (
        _wrap_indices(
            np.linspace(first * size, (first + count) * size - 1, int(min(count * size, max_size))), size, mode
        )
        for first, count, size, mode in zip(first_tiles, tile_counts, tile_size, material.wrap_modes, strict=True)
    )
    image = tile.take(len(tile) - 1 - rows[::-1], 0).take(columns, 1)
    texture = Texture(((uv - first_tiles) / tile_counts).clip(0, 1), image)
    return replace(mesh, colors=texture.fill_unused_texels(mesh.faces))


def _read_pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # Pillow clips 16-bit gray levels instead of scaling them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    size = [side * math.ceil(MIN_TEXTURE_SIZE_PX / side) for side in image.size]
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.NEAREST))


def _wrap_indices(positions: np.ndarray, size: int, mode: WrapMode) -> np.ndarray:
    indices = positions.round().astype(int)
    if mode == "mirror":
        return np.minimum(indices % (2 * size), -(indices + 1) % (2 * size))
    return indices % size if mode == "repeat" else indices.clip(0, size - 1)
