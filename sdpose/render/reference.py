"""Reference renders for the networks: refiner inputs, retrieval templates and translator targets."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from sdpose.data.network_spec import (
    GBUFFER_ALBEDO,
    GBUFFER_CHANNEL_COUNT,
    GBUFFER_COVERAGE,
    GBUFFER_NORMAL,
    GBUFFER_POINT,
    OUTPUT_STRIDE,
    TEMPLATE_SIZE,
)
from sdpose.geometry.camera import Camera
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.remesh import decimate_mesh
from sdpose.jit import jit
from sdpose.render.rasterizer import render_gbuffer

TEMPLATE_DISTANCE_DIAMETERS = 6.0
CROP_GRID_RESOLUTION = 48  # cells along the bounding box diagonal; a cell is about two crop pixels
_COVERAGE, _DEPTH = GBUFFER_COVERAGE.start, GBUFFER_POINT.start + 2  # integers, which Numba compiles as constants


def crop_observation(
    image: np.ndarray,
    depth: np.ndarray | None,
    camera: Camera,
    crop_camera: CropCamera,
    distance: float,
    diameter: float,
) -> np.ndarray:
    """Warp the uint8 `image` of `camera` into `crop_camera`, as RGB `(S, S, 3)` in [0, 1].

    If `depth` is given, a fourth channel holds its `normalize_depth` for `distance` and `diameter`.
    """
    crop = crop_camera.warp_image(image, camera) / np.float32(255)
    if depth is None:
        return crop
    return np.dstack([crop, normalize_depth(crop_camera.warp_depth(depth, camera), distance, diameter)])


def render_template(obj: RigidObject, R: np.ndarray, distance: float = TEMPLATE_DISTANCE_DIAMETERS) -> np.ndarray:
    """Render the `render_clean` crop `(S, S, 4)` of `obj` with rotation `R`, centered `distance` diameters away."""
    center = np.array([0, 0, distance * obj.diameter])
    camera = CropCamera.from_center(center, obj.diameter, TEMPLATE_SIZE).camera
    return render_clean(
        decimate_for_crop(obj.require_mesh()), Pose(R, center - R @ obj.center), camera, center[2], obj.diameter
    )


@lru_cache(256)
def decimate_for_crop(mesh: Mesh) -> Mesh:
    """Return `mesh` decimated to the resolution of a crop. The result is cached."""
    return decimate_mesh(mesh, mesh.diagonal / CROP_GRID_RESOLUTION)


def render_clean(mesh: Mesh, cam_from_obj: Pose, camera: Camera, distance: float, diameter: float) -> np.ndarray:
    """Render `mesh` on black as `(S, S, 4)`: headlight-shaded RGB, and `normalize_depth` of its depth."""
    gbuffer = render_gbuffer(mesh, cam_from_obj, camera)
    coverage = gbuffer[..., GBUFFER_COVERAGE]
    unpremultiplied = gbuffer / coverage.clip(1e-6)
    color = shade_headlight(unpremultiplied[..., GBUFFER_ALBEDO], unpremultiplied[..., GBUFFER_NORMAL][..., 2:])
    depth = normalize_depth(unpremultiplied[..., GBUFFER_POINT][..., 2], distance, diameter)
    return np.dstack([color, depth]) * coverage


def shade_headlight(albedo: Any, normal_z: Any) -> Any:
    """Shade `albedo` with a light at the camera, given the normal's z component. Accepts arrays and tensors.

    Both factors have a positive floor, so that dark objects remain distinct from a black background.
    """
    return (0.15 + 0.85 * albedo) * (0.35 + 0.65 * abs(normal_z))


def normalize_depth(depth: np.ndarray, distance: float, diameter: float) -> np.ndarray:
    """Map `depth` linearly from 1 at `distance - diameter / 2` to 0 at `distance + diameter / 2`, all in mm.

    The result is clipped to [0, 1], and is 0 where `depth` is 0.
    """
    return (0.5 + (np.float32(distance) - depth) / np.float32(diameter)).clip(0, 1) * (depth > 0)


@jit
def average_cells(gbuffer: np.ndarray, distance: float) -> np.ndarray:
    """Return each output cell's coverage in `gbuffer`, and the other channels' means over its covered area.

    The point of an empty cell is on the optical axis at `distance`.
    """
    height, width = gbuffer.shape[0] // OUTPUT_STRIDE, gbuffer.shape[1] // OUTPUT_STRIDE
    cells = np.zeros((height, width, GBUFFER_CHANNEL_COUNT), np.float32)
    for y in range(height * OUTPUT_STRIDE):
        for x in range(width * OUTPUT_STRIDE):
            if gbuffer[y, x, _COVERAGE] > 0:
                for k in range(GBUFFER_CHANNEL_COUNT):
                    cells[y // OUTPUT_STRIDE, x // OUTPUT_STRIDE, k] += gbuffer[y, x, k]
    for y in range(height):
        for x in range(width):
            area = cells[y, x, _COVERAGE]
            if area > 0:
                for k in range(GBUFFER_CHANNEL_COUNT):
                    cells[y, x, k] /= area
                cells[y, x, _COVERAGE] = area / OUTPUT_STRIDE**2
            else:
                cells[y, x, _DEPTH] = distance
    return cells
