"""Reading and writing mesh files, with validation and unit conversion."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image, ImageColor

from sdpose.data.mesh_formats import load_parts
from sdpose.data.textures import combine_parts
from sdpose.errors import InputError
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.remesh import cluster_vertices
from sdpose.io.files import wrap_read_errors, write_atomically

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
MAX_FILE_BYTES = 500_000_000
DIAGONAL_RANGE_MM = (5.0, 5000.0)  # a bounding box diagonal outside this range implies a wrong unit
MAX_FACE_COUNT = 80_000  # a crop can't resolve more detail
GRID_RESOLUTION = 160  # cells along the bounding box diagonal, for decimation

type MeshOption = str | Sequence[str | None] | None  # one value for all meshes, or one per mesh


def read_mesh(path: Path, units: str | None = None, color: str | None = None) -> Mesh:
    """Read all parts of the file at `path` as one unsimplified mesh in mm.

    `units` is a key of `MM_PER_UNIT`; the default is the file's own unit, else mm. `color`, as for `parse_color`,
    replaces the file's colors.
    """
    if units not in (None, *MM_PER_UNIT):
        raise InputError(f"{units} is not a unit; choose from {', '.join(MM_PER_UNIT)}")
    with wrap_read_errors(path, "a mesh"):
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB; simplify the mesh")
        parts, file_units = load_parts(path, skip_materials=color is not None)
        if not parts:
            raise InputError(f"{path} has no faces: it is empty, truncated or a point cloud; export a surface mesh")
        if not all(np.isfinite(part.mesh.vertices).take(part.mesh.faces, 0).all() for part in parts):
            raise InputError(f"{path} has non-finite vertex coordinates; repair the mesh")
        mesh = combine_parts(parts)
        units = units or file_units or "mm"
        mm_per_unit = MM_PER_UNIT.get(units) or round(trimesh.units.unit_conversion(units, "millimeters"), 9)
    if not mesh.area_vectors.any():
        raise InputError(f"{path} has only faces without area; export a surface mesh")
    if not DIAGONAL_RANGE_MM[0] <= mesh.diagonal * mm_per_unit <= DIAGONAL_RANGE_MM[1]:
        size = f"{mesh.diagonal * mm_per_unit:.4g} mm across when read in {units}"
        raise InputError(f"{path} is {size}, outside 5 mm to 5 m; give its unit with --units")
    colors = mesh.colors if color is None else np.tile(parse_color(color), (len(mesh.vertices), 1))
    return replace(mesh, vertices=mesh.vertices * mm_per_unit, colors=colors)


def simplify_mesh(mesh: Mesh) -> Mesh:
    """Decimate `mesh` by vertex clustering if it has more than `MAX_FACE_COUNT` faces."""
    if len(mesh.faces) <= MAX_FACE_COUNT:
        return mesh
    return cluster_vertices(mesh, mesh.diagonal / GRID_RESOLUTION)


def write_mesh(path: Path, mesh: Mesh) -> list[Path]:
    """Write `mesh` atomically as the PLY file `path`; return the paths written.

    Vertex colors have 8 bits. A texture becomes a PNG file of the same stem, as in BOP's YCB-V models.
    """
    paths = [path]
    geometry = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    comment = ""
    if mesh.texture:
        paths.append(path.with_suffix(".png"))
        with write_atomically(paths[1]) as temporary_path:
            Image.fromarray(mesh.texture.image).save(temporary_path, compress_level=3)
        geometry.vertex_attributes |= zip(("texture_u", "texture_v"), mesh.texture.uv.T.astype(np.float32), strict=True)
        comment = f"comment TextureFile {paths[1].name}\n"
    elif mesh.colors is not None:
        geometry.visual = trimesh.visual.ColorVisuals(
            geometry, vertex_colors=(255 * mesh.albedo).round().astype(np.uint8)
        )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(
            trimesh.exchange.ply.export_ply(geometry).replace(b"element", f"{comment}element".encode(), 1)
        )
    return paths


def broadcast_mesh_option(value: MeshOption, mesh_count: int, name: str) -> list[str | None]:
    """Return the `value` of the option `name` for each of `mesh_count` meshes. None and `auto` select the default."""
    values: list = list(value) if isinstance(value, list | tuple) else [value]
    if not all(item is None or isinstance(item, str) for item in values):
        raise InputError(f"{name} is {value!r}; give a string, or a list with one string per mesh")
    if len(values) not in (0, 1, mesh_count):
        raise InputError(f"{name} has {len(values)} values for {mesh_count} meshes; give one value, or one per mesh")
    values = [None if item == "auto" else item for item in values or [None]]
    return values * (mesh_count // len(values))


def parse_color(text: str) -> np.ndarray:
    """Convert `text`, a CSS color or `R,G,B` in [0, 255], to RGB `(3,)` in [0, 1]."""
    try:
        return np.array(ImageColor.getrgb(f"rgb({text})" if text[:1].isdigit() else text)[:3]).clip(0, 255) / 255
    except ValueError:
        raise InputError(f"{text} is not a color; give a name, #rrggbb, or R,G,B in 0..255") from None
