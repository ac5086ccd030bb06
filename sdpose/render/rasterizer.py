"""A two-sided z-buffer rasterizer in Numba that samples at pixel centers and needs no OpenGL.

It ignores lens distortion, and skips triangles with a vertex behind the camera. Its kernels release the GIL.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sdpose.data.network_spec import (
    GBUFFER_ALBEDO,
    GBUFFER_CHANNEL_COUNT,
    GBUFFER_COVERAGE,
    GBUFFER_NORMAL,
    GBUFFER_POINT,
)
from sdpose.geometry.camera import Camera
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.pose import Pose
from sdpose.geometry.remesh import find_face_orientations
from sdpose.geometry.texture import Mipmaps, sample_trilinear
from sdpose.jit import jit
from sdpose.render.depth_test import LANE_COUNT, write_nearer_samples

# First channel of each G-buffer field, as integers that Numba compiles as constants.
_ALBEDO = GBUFFER_ALBEDO.start
_NORMAL = GBUFFER_NORMAL.start
_COVERAGE = GBUFFER_COVERAGE.start
_POINT = GBUFFER_POINT.start


class MeshArrays(NamedTuple):
    """A mesh in the dtypes and memory layout that the kernels are compiled for."""

    vertices: np.ndarray
    faces: np.ndarray
    color_attributes: np.ndarray
    mipmaps: Mipmaps | None
    orientations: np.ndarray  # of `find_face_orientations`; the back faces of a closed surface are culled


@lru_cache(256)
def prepare_mesh(mesh: Mesh) -> MeshArrays:
    """Return the kernels' arguments for `mesh`. The result is cached."""
    return MeshArrays(
        np.array(mesh.vertices, np.float64, order="C"),
        np.array(mesh.faces, np.uint32, order="C"),
        np.array(mesh.color_attributes, np.float64, order="C"),
        mesh.texture.mipmaps if mesh.texture else None,
        find_face_orientations(mesh),
    )


def render_depth(mesh: Mesh, cam_from_obj: Pose, camera: Camera) -> np.ndarray:
    """Render the depth map `(H, W)` of `mesh` in mm; the background is 0."""
    arrays = prepare_mesh(mesh)
    projected = _project_points(_transform_points(arrays.vertices, cam_from_obj.as_matrix()), camera.K)
    faces = _cull_faces(projected, arrays.faces, arrays.orientations, camera.height, camera.width)
    inv_depth = _rasterize(projected, faces, camera.height, camera.width)[0][:, : camera.width]
    return np.reciprocal(inv_depth, np.zeros(inv_depth.shape, np.float32), where=inv_depth > 0)


def render_gbuffer(mesh: Mesh, cam_from_obj: Pose, camera: Camera) -> np.ndarray:
    """Render the G-buffer `(H, W, 10)` of `mesh`: albedo, normal, coverage and point (see `network_spec`).

    Normals and points (mm) are in the camera frame. Each pixel averages 2×2 samples, so values are premultiplied by
    coverage.
    """
    vertices, faces, color_attributes, mipmaps, orientations = prepare_mesh(mesh)
    gbuffer = np.empty((camera.height, camera.width, GBUFFER_CHANNEL_COUNT), np.float32)
    points = _transform_points(vertices, cam_from_obj.as_matrix())
    fill_gbuffer(gbuffer, points, faces, color_attributes, camera.K, mipmaps, orientations)
    return gbuffer


@jit
def fill_gbuffer(
    gbuffer: np.ndarray,
    points: np.ndarray,
    faces: np.ndarray,
    color_attributes: np.ndarray,
    K: np.ndarray,
    mipmaps: Mipmaps | None = None,
    orientations: np.ndarray | None = None,
) -> None:
    """Render into `gbuffer` like `render_gbuffer`, from camera-frame `points` `(V, 3)` and the camera matrix `K`.

    The other arguments are fields of `MeshArrays`. Compiled code may call it.
    """
    height, width = 2 * gbuffer.shape[0], 2 * gbuffer.shape[1]
    sample_K = K.copy()
    for row in range(2):
        sample_K[row, row], sample_K[row, 2] = 2 * K[row, row], 2 * K[row, 2] + 0.5
    projected = _project_points(points, sample_K)
    faces_in_view = _cull_faces(projected, faces, orientations, height, width)
    inv_depth, face_numbers = _rasterize(projected, faces_in_view, height, width)
    planes = _compute_face_planes(points, projected, faces_in_view, color_attributes)
    _shade(gbuffer, inv_depth, face_numbers, planes, sample_K, mipmaps)


def compute_object_coordinates(depth: np.ndarray, cam_from_obj: Pose, camera: Camera) -> np.ndarray:
    """Unproject `depth` `(H, W)` to object coordinates `(H, W, 3)` in mm, which are invalid where `depth` is 0."""
    return cam_from_obj.inverse().apply(camera.unproject(camera.make_pixel_grid()) * depth[..., None])


@jit
def _transform_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    transformed = np.empty((len(points), 3))
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for k in range(3):
            transformed[i, k] = matrix[k, 0] * x + matrix[k, 1] * y + matrix[k, 2] * z + matrix[k, 3]
    return transformed


@jit
def _project_points(points: np.ndarray, K: np.ndarray) -> np.ndarray:
    """Return each point's u, v and inverse depth `(V, 3)`. The inverse depth is -1 behind the camera."""
    projected = np.empty((len(points), 3))
    for i in range(len(points)):
        inv_depth = 1 / points[i, 2] if points[i, 2] > 1e-3 else -1.0
        projected[i, 0] = K[0, 0] * points[i, 0] * inv_depth + K[0, 2]
        projected[i, 1] = K[1, 1] * points[i, 1] * inv_depth + K[1, 2]
        projected[i, 2] = inv_depth
    return projected


@jit
def _get_sample_range(a: float, b: float, c: float, size: int) -> tuple[float, float]:
    """Return the first and last of `size` sample coordinates that lie between the extremes of `a`, `b` and `c`."""
    return max(np.ceil(min(a, b, c)), 0.0), min(np.floor(max(a, b, c)), size - 1.0)


@jit
def _cull_faces(
    projected: np.ndarray, faces: np.ndarray, orientations: np.ndarray | None, height: int, width: int
) -> np.ndarray:
    """Return the rows of `faces` that may be visible at a sample."""
    is_camera_outside = True  # from inside a closed surface, only its back faces are visible
    for i in range(len(projected)):
        is_camera_outside &= projected[i, 2] > 0
    kept, count = np.empty((len(faces), 3), np.uint32), 0
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ua, ub, uc = projected[a, 0], projected[b, 0], projected[c, 0]
        va, vb, vc = projected[a, 1], projected[b, 1], projected[c, 1]
        (x0, x1), (y0, y1) = _get_sample_range(ua, ub, uc, width), _get_sample_range(va, vb, vc, height)
        area = (ub - ua) * (vc - va) - (uc - ua) * (vb - va)
        orientation = 0 if orientations is None else orientations[face] * is_camera_outside
        is_in_front = min(projected[a, 2], projected[b, 2], projected[c, 2]) > 0
        kept[count, 0], kept[count, 1], kept[count, 2] = a, b, c
        count += (x0 <= x1) & (y0 <= y1) & (abs(area) > 1e-9) & (area * orientation <= 0) & is_in_front  # branchless
    return kept[:count]


@jit
def _rasterize(projected: np.ndarray, faces: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's inverse depth, and the index plus 1 of its nearest face. Both are 0 in the background.

    The buffers `(height, width + LANE_COUNT)` are padded with columns of undefined values.
    """
    stride = width + LANE_COUNT
    inv_depth = np.zeros((height, stride), np.float32)
    face_numbers = np.zeros((height, stride), np.uint32)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ua, ub, uc = projected[a, 0], projected[b, 0], projected[c, 0]
        va, vb, vc = projected[a, 1], projected[b, 1], projected[c, 1]
        slope_a, slope_b = projected[a, 2] - projected[c, 2], projected[b, 2] - projected[c, 2]
        (x0, x1), (y0, y1) = _get_sample_range(ua, ub, uc, width), _get_sample_range(va, vb, vc, height)
        inv_area = 1 / ((ub - ua) * (vc - va) - (uc - ua) * (vb - va))
        step_a, step_b = (vb - vc) * inv_area, (vc - va) * inv_area
        steps = step_a, step_b, -step_a - step_b, step_a * slope_a + step_b * slope_b
        # The integer bounds keep the unchecked writes inside the buffers even if a coordinate is NaN.
        for x in range(max(int(x0), 0), min(int(x1) + 1, width), LANE_COUNT):
            wa = (x - uc) * step_a + (y0 - vc) * (uc - ub) * inv_area
            wb = (x - uc) * step_b + (y0 - vc) * (ua - uc) * inv_area
            for y in range(max(int(y0), 0), min(int(y1) + 1, height)):
                values = wa, wb, 1 - wa - wb, projected[c, 2] + wa * slope_a + wb * slope_b
                write_nearer_samples(inv_depth, face_numbers, y * stride + x, face + 1, values, steps)  # type: ignore[call-arg]
                wa, wb = wa + (uc - ub) * inv_area, wb + (ua - uc) * inv_area
    return inv_depth, face_numbers


@jit
def _compute_face_planes(
    points: np.ndarray, projected: np.ndarray, faces: np.ndarray, color_attributes: np.ndarray
) -> np.ndarray:
    """Return the shading coefficients `(F, 4, 3)` of `faces`.

    Row 3 is the unit normal towards the camera. Rows 0 to 2 each hold a color attribute divided by depth, which is
    linear in the image, as the coefficients of x, y and 1. After UV coordinates, row 2 holds the inverse depth.
    """
    planes = np.empty((len(faces), 4, 3))
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        ub, vb = projected[b, 0] - projected[a, 0], projected[b, 1] - projected[a, 1]
        uc, vc = projected[c, 0] - projected[a, 0], projected[c, 1] - projected[a, 1]
        inv_area = 1 / (ub * vc - uc * vb)
        for k in range(3):
            qa, qb, qc = projected[a, 2], projected[b, 2], projected[c, 2]
            if k < color_attributes.shape[1]:
                qa, qb, qc = qa * color_attributes[a, k], qb * color_attributes[b, k], qc * color_attributes[c, k]
            slope_x, slope_y = (
                ((qb - qa) * vc - (qc - qa) * vb) * inv_area,
                ((qc - qa) * ub - (qb - qa) * uc) * inv_area,
            )
            planes[face, k, 0], planes[face, k, 1] = slope_x, slope_y
            planes[face, k, 2] = qa - slope_x * projected[a, 0] - slope_y * projected[a, 1]
        ex, ey, ez = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
        fx, fy, fz = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1], points[c, 2] - points[a, 2]
        normal = ey * fz - ez * fy, ez * fx - ex * fz, ex * fy - ey * fx
        scale = np.copysign(1 / np.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2), -inv_area)
        for k in range(3):
            planes[face, 3, k] = scale * normal[k]
    return planes


@jit
def _shade(
    gbuffer: np.ndarray,
    inv_depth: np.ndarray,
    face_numbers: np.ndarray,
    planes: np.ndarray,
    K: np.ndarray,
    mipmaps: Mipmaps | None,
) -> None:
    """Average 2×2 samples per pixel into `gbuffer`, with perspective-correct interpolation and flat normals."""
    inv_fx, inv_fy, cx, cy = 1 / K[0, 0], 1 / K[1, 1], K[0, 2], K[1, 2]
    for row in range(gbuffer.shape[0]):
        for column in range(gbuffer.shape[1]):
            red = green = blue = nx = ny = nz = px = py = pz = coverage = 0.0
            for sample in range(4):
                y, x = 2 * row + sample // 2, 2 * column + sample % 2
                if face_numbers[y, x] == 0:
                    continue
                face = np.uint32(face_numbers[y, x] - 1)
                depth = 1 / np.float64(inv_depth[y, x])
                p = depth * (planes[face, 0, 0] * x + planes[face, 0, 1] * y + planes[face, 0, 2])
                q = depth * (planes[face, 1, 0] * x + planes[face, 1, 1] * y + planes[face, 1, 2])
                r = depth * (planes[face, 2, 0] * x + planes[face, 2, 1] * y + planes[face, 2, 2])
                if mipmaps is not None:
                    squared_step = 0.0  # the longer of the texel steps to the next sample in x and in y
                    for k in range(2):
                        step_u = (planes[face, 0, k] - p * planes[face, 2, k]) * mipmaps.levels[0, 1]
                        step_v = (planes[face, 1, k] - q * planes[face, 2, k]) * mipmaps.levels[0, 2]
                        squared_step = max(squared_step, step_u**2 + step_v**2)
                    p, q, r = sample_trilinear(mipmaps, p, q, depth * np.sqrt(squared_step))
                red, green, blue, coverage = red + p, green + q, blue + r, coverage + 1
                nx, ny, nz = nx + planes[face, 3, 0], ny + planes[face, 3, 1], nz + planes[face, 3, 2]
                px, py, pz = px + (x - cx) * depth, py + (y - cy) * depth, pz + depth
            color, normal, point = (red, green, blue), (nx, ny, nz), (px * inv_fx, py * inv_fy, pz)
            gbuffer[row, column, _COVERAGE] = coverage / 4
            for k in range(3):
                gbuffer[row, column, _ALBEDO + k] = color[k] / 4
                gbuffer[row, column, _NORMAL + k] = normal[k] / 4
                gbuffer[row, column, _POINT + k] = point[k] / 4
