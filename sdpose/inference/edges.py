"""The agreement between the edges of a render and those of the image, which needs no network."""

from dataclasses import replace

import cv2
import numpy as np

from sdpose.data.network_spec import GBUFFER_COVERAGE, REFINER_CROP_SIZE, REFINER_INPUT_CHANNEL_COUNT
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import align_vectors
from sdpose.inference.refinement import RefinementState
from sdpose.inference.types import Observation
from sdpose.render.rasterizer import render_gbuffer
from sdpose.render.reference import decimate_for_crop

# The squared Sobel responses at which an edge has half of the maximum weight.
RENDER_EDGE_SATURATION = 2.0
IMAGE_EDGE_SATURATION = 0.05
SILHOUETTE_MARGIN_KERNEL = np.ones((5, 5), np.uint8)
MATCH_RADIUS_PX = 96  # of the crop: 1.25 times the size of the object
MATCH_BLUR_PX = 1.5  # tolerates a small rotation
PEAK_KERNEL = np.ones((11, 11), np.uint8)


def compute_edge_correlation(observation: Observation, state: RefinementState) -> float:
    """Return the cosine similarity, in [0, 1], of the oriented edges of `state`'s render and of the image it covers.

    A missing or an unexplained edge lowers it, so it separates nearly symmetric poses that the refiner accepts alike.
    """
    crop_camera = CropCamera.from_points(state.support_points_cam, REFINER_CROP_SIZE)
    render_edges, coverage = _render_edges(state, crop_camera)
    image_edges = _extract_image_edges(observation, crop_camera)
    image_edges *= cv2.dilate(coverage, SILHOUETTE_MARGIN_KERNEL)[..., None] > 0.5
    norm = np.linalg.norm(render_edges) * np.linalg.norm(image_edges)
    return float(np.vdot(render_edges, image_edges) / (norm + 1e-9))


def match_edges(observation: Observation, state: RefinementState, count: int) -> list[Pose]:
    """Return `state`'s pose moved across the image to the `count` positions nearby where its edges match best."""
    template_camera = CropCamera.from_points(state.support_points_cam, REFINER_CROP_SIZE)
    margin, size = MATCH_RADIUS_PX, REFINER_CROP_SIZE + 2 * MATCH_RADIUS_PX
    window_camera = replace(template_camera, camera=template_camera.camera.crop(-margin, -margin, size, size))
    window, template = (
        cv2.GaussianBlur(edges, (0, 0), MATCH_BLUR_PX)
        for edges in (_extract_image_edges(observation, window_camera), _render_edges(state, template_camera)[0])
    )
    similarity = cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED)
    peaks = np.argwhere(similarity == cv2.dilate(similarity, PEAK_KERNEL))
    offsets = peaks[np.argsort(-similarity[*peaks.T])[:count], ::-1] - margin
    # Rotating the camera moves the object without changing its appearance.
    crop_from_cam, focal = template_camera.crop_from_cam, template_camera.camera.fx
    rotations = [Pose(align_vectors(np.array([0.0, 0, 1]), np.append(offset, focal))) for offset in offsets]
    return [crop_from_cam.inverse() @ rotation @ crop_from_cam @ state.cam_from_obj for rotation in rotations]


def _render_edges(state: RefinementState, crop_camera: CropCamera) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges `(S, S, 3)` of albedo, normals and silhouette, and the coverage `(S, S)`."""
    mesh = decimate_for_crop(state.obj.require_mesh())
    gbuffer = render_gbuffer(mesh, crop_camera.crop_from_cam @ state.cam_from_obj, crop_camera.camera)
    edges = _compute_edges(gbuffer[..., :REFINER_INPUT_CHANNEL_COUNT], RENDER_EDGE_SATURATION)
    return edges, gbuffer[..., GBUFFER_COVERAGE].copy()


def _extract_image_edges(observation: Observation, crop_camera: CropCamera) -> np.ndarray:
    crop = crop_camera.warp_image(observation.image, observation.camera)
    return _compute_edges(np.sqrt(crop / np.float32(255)), IMAGE_EDGE_SATURATION)  # the root lifts shadows


def _compute_edges(maps: np.ndarray, saturation: float) -> np.ndarray:
    """Return the saturated structure tensors `(H, W, 3)` of `maps` `(H, W, C)`, which ignore the sign of a contrast."""
    dx, dy = cv2.Sobel(maps, cv2.CV_32F, 1, 0), cv2.Sobel(maps, cv2.CV_32F, 0, 1)
    xx, yy, xy = (np.einsum("hwc,hwc->hw", a, b) for a, b in ((dx, dx), (dy, dy), (dx, dy)))
    return np.dstack([xx, yy, 2**0.5 * xy]) / (xx + yy + saturation)[..., None]
