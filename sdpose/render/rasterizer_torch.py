"""The G-buffer of `sdpose.render.rasterizer`, for a batch of meshes on a PyTorch device.

Each triangle expands to its rows, and each row to its covered samples, so the cost follows the covered area however
long and thin the triangles are.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sdpose.data.network_spec import GBUFFER_CHANNEL_COUNT, GBUFFER_COVERAGE, GBUFFER_POINT, OUTPUT_STRIDE
from sdpose.geometry.mesh import Mesh
from sdpose.render.rasterizer import prepare_mesh

FACE_INDEX_BITS = 32


class DeviceMesh(NamedTuple):
    """A mesh on a device. `texels` and `levels` are its `Mipmaps`, or None without a texture."""

    corners: Tensor  # (F, 3, 3) in mm
    attributes: Tensor  # (F, 3, 3): each corner's RGB, or its u, v and 1
    orientations: Tensor  # (F,) as in `MeshArrays`
    texels: Tensor | None = None
    levels: Tensor | None = None


@lru_cache(1024)
def upload_mesh(mesh: Mesh, device: torch.device) -> DeviceMesh:
    """Return `mesh` on `device`. The result is cached."""
    vertices, faces, attributes, mipmaps, orientations = prepare_mesh(mesh)
    attributes = np.pad(attributes, ((0, 0), (0, 3 - attributes.shape[1])), constant_values=1)
    geometry = (torch.tensor(x, dtype=torch.float32, device=device) for x in (vertices[faces], attributes[faces]))
    return DeviceMesh(*geometry, *(torch.tensor(x, device=device) for x in (orientations, *(mipmaps or ()))))


def render_gbuffers(meshes: Sequence[DeviceMesh], cam_from_objs: Tensor, K: Tensor, size: int) -> Tensor:
    """Render `meshes` at `cam_from_objs` `(B, 3, 4)` through the matrices `K` `(B, 3, 3)` as `(B, 10, size, size)`.

    The channels and the 2×2 supersampling are those of `render_gbuffer`.
    """
    device, side = K.device, 2 * size
    corners, attributes, orientations = map(torch.cat, zip(*(mesh[:3] for mesh in meshes), strict=True))
    face_counts = torch.tensor([len(mesh.corners) for mesh in meshes], device=device)
    image_indices = torch.repeat_interleave(face_counts, output_size=len(corners))
    transforms = cam_from_objs[image_indices, None]
    points = (transforms[..., :3] * corners[:, :, None]).sum(3) + transforms[..., 3]  # a matmul could be TF32
    focal, center = 2 * K.diagonal(dim1=1, dim2=2)[:, :2], 2 * K[:, :2, 2] + 0.5
    inv_depth = 1 / points[..., 2:]
    uv = points[..., :2] * inv_depth * focal[image_indices, None] + center[image_indices, None]

    edges = uv[:, 1:] - uv[:, :1]
    areas = edges[:, 0, 0] * edges[:, 1, 1] - edges[:, 1, 0] * edges[:, 0, 1]
    is_in_front = points[..., 2].amin(1) > 1e-3
    # From inside a closed surface, only its back faces are visible.
    is_camera_outside = torch.zeros_like(face_counts).index_add_(0, image_indices, (~is_in_front).long()) == 0
    is_drawn = is_in_front & (areas.abs() > 1e-9) & (areas * orientations * is_camera_outside[image_indices] <= 0)

    # Inverse depth, and attributes divided by depth, are linear in the image.
    values = torch.cat([inv_depth, attributes * inv_depth], 2)
    (ub, vb), (uc, vc) = edges.permute(1, 2, 0)[..., None] / areas[:, None]
    step_b, step_c = (values[:, 1:] - values[:, :1]).unbind(1)
    slopes_x, slopes_y = step_b * vc - step_c * vb, step_c * ub - step_b * uc
    planes = torch.stack([slopes_x, slopes_y, values[:, 0]], 1)  # (F, 3, 4), about the first corner

    faces, x, y = _enumerate_samples(uv, is_drawn, side)
    sample_inv_depth = _evaluate_planes(planes[faces, :, :1], uv[faces, 0], x, y)[:, 0]
    # Positive floats order like their bits, so one maximum gives each sample's nearest face.
    keys = sample_inv_depth.clamp(min=1e-12).view(torch.int32).long() << FACE_INDEX_BITS | faces
    z_buffer = torch.zeros(len(meshes) * side * side, dtype=torch.long, device=device)
    z_buffer.scatter_reduce_(0, (image_indices[faces] * side + y) * side + x, keys, "amax")

    samples = z_buffer.nonzero()[:, 0]
    faces, x, y = z_buffer[samples] & (2**FACE_INDEX_BITS - 1), samples % side, samples // side % side
    sample_images, sample_planes = image_indices[faces], planes[faces]
    values = _evaluate_planes(sample_planes, uv[faces, 0], x, y)
    depth = 1 / values[:, :1]
    albedo = values[:, 1:] * depth
    _apply_textures(meshes, sample_images, albedo, sample_planes[:, :2, 1:] * depth[:, None])
    normals = F.normalize(torch.linalg.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0]), dim=1)
    rays = (torch.stack([x, y], 1) - center[sample_images]) / focal[sample_images]
    channels = [albedo, (-areas.sign()[:, None] * normals)[faces], torch.ones_like(depth), rays * depth, depth]
    gbuffers = torch.zeros(len(meshes) * size * size, GBUFFER_CHANNEL_COUNT, device=device)
    gbuffers.index_add_(0, (sample_images * size + y // 2) * size + x // 2, torch.cat(channels, 1), alpha=1 / 4)
    return gbuffers.view(len(meshes), size, size, -1).permute(0, 3, 1, 2)


def average_cells(gbuffers: Tensor, distances: Tensor) -> Tensor:
    """Return `sdpose.render.reference.average_cells` of `gbuffers` `(B, 10, S, S)` and `distances` `(B,)`."""
    sums = F.avg_pool2d(gbuffers, OUTPUT_STRIDE)
    coverage = sums[:, GBUFFER_COVERAGE]
    cells = sums / coverage.clamp(min=1e-6)
    cells[:, GBUFFER_COVERAGE] = coverage
    cells[:, GBUFFER_POINT.stop - 1] += (coverage[:, 0] == 0) * distances[:, None, None]
    return cells


def _enumerate_samples(uv: Tensor, is_drawn: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the face index, x and y of each sample of a `side`² grid inside the drawn triangles `uv` `(F, 3, 2)`."""
    row_faces, y = _expand_ranges(uv[..., 1].amin(1).where(is_drawn, side), uv[..., 1].amax(1).where(is_drawn, 0), side)
    # Both faces of an edge compute it from its upper end, so that no sample falls between them.
    start, end = uv, uv.roll(1, 1)
    is_descending = start[..., 1:] < end[..., 1:]
    x0, y0, x1, y1 = torch.cat([start.where(is_descending, end), end.where(is_descending, start)], 2)[row_faces].unbind(
        2
    )
    crosses_row = (y0 <= y[:, None]) & (y[:, None] <= y1) & (y0 < y1)
    crossings = x0 + (y[:, None] - y0) * (x1 - x0) / (y1 - y0)
    rows, x = _expand_ranges(crossings.where(crosses_row, side).amin(1), crossings.where(crosses_row, -1).amax(1), side)
    return row_faces[rows], x, y[rows]


def _expand_ranges(lows: Tensor, highs: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Return the index of the range and the value of each integer from `lows` to `highs` that is in [0, `size`)."""
    firsts = lows.clamp(0, size).ceil().long()
    counts = (highs.clamp(-1, size - 1).floor().long() - firsts + 1).clamp(min=0)
    indices = torch.repeat_interleave(counts)
    return indices, torch.arange(len(indices), device=lows.device) + (firsts + counts - counts.cumsum(0))[indices]


def _evaluate_planes(planes: Tensor, origins: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return `(N, C)` from `planes` `(N, 3, C)`: slopes in x and y, and the values at `origins` `(N, 2)`."""
    return planes[:, 0] * (x - origins[:, 0])[:, None] + planes[:, 1] * (y - origins[:, 1])[:, None] + planes[:, 2]


def _apply_textures(meshes: Sequence[DeviceMesh], image_indices: Tensor, albedo: Tensor, slopes: Tensor) -> None:
    """Replace the texture coordinates in `albedo` `(N, 3)` with colors. `slopes` `(N, 2, 3)` are their planes'."""
    for mesh in {id(mesh.texels): mesh for mesh in meshes}.values():
        if mesh.texels is None or mesh.levels is None:
            continue
        has_texture = torch.tensor([other.texels is mesh.texels for other in meshes], device=albedo.device)
        samples = has_texture[image_indices].nonzero()[:, 0]
        uv, uv_slopes = albedo[samples, :2], slopes[samples]
        texel_steps = (uv_slopes[..., :2] - uv[:, None] * uv_slopes[..., 2:]) * mesh.levels[0, 1:]
        albedo[samples] = _sample_trilinear(mesh.texels, mesh.levels, uv, texel_steps.norm(dim=2).amax(1))


def _sample_trilinear(texels: Tensor, levels: Tensor, uv: Tensor, footprints_px: Tensor) -> Tensor:
    """Return the colors `(N, 3)` that `sdpose.geometry.texture.sample_trilinear` gives."""

    def sample_bilinear(level: Tensor) -> Tensor:
        start, sizes = levels[level.long()].split([1, 2], 1)
        xy = (uv * sizes - 0.5).clamp(min=0).minimum(sizes - 1)
        corners = torch.stack([xy.floor(), xy.ceil()], 2).long()
        colors = texels[start[..., None] + corners[:, 1, :, None] * sizes[:, :1, None] + corners[:, 0, None]] / 255
        rows = colors[:, :, 0].lerp(colors[:, :, 1], xy.frac()[:, :1, None])
        return rows[:, 0].lerp(rows[:, 1], xy.frac()[:, 1:])

    level = footprints_px.clamp(min=1).log2().clamp(max=len(levels) - 1)
    return sample_bilinear(level.floor()).lerp(sample_bilinear(level.ceil()), level.frac()[:, None])
