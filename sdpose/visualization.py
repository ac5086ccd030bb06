"""Draws estimates: an overlay of all of them, and a diagnostic image of one."""

from collections.abc import Sequence

import cv2
import numpy as np

from sdpose.errors import InputError
from sdpose.geometry.camera import Camera
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.plane import Plane
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import align_vectors
from sdpose.inference.contours import extract_contours
from sdpose.inference.types import Estimate, Observation, Panel
from sdpose.render.rasterizer import render_depth

type Color = tuple[int, int, int]

RED, GREEN, BLUE = (255, 60, 60), (60, 255, 60), (70, 130, 255)
YELLOW, WHITE, BLACK = (255, 255, 0), (255, 255, 255), (0, 0, 0)
CYAN, MAGENTA = (40, 210, 230), (255, 70, 255)
AXIS_LENGTH_DIAMETERS = 0.4
GRID_CELL_DIAMETERS = 0.3
GRID_RADIUS_CELLS = 3
ELLIPSOID_RADIUS_STDS = 2.5  # holds 90% of a three-dimensional Gaussian
ELLIPSE_VERTEX_COUNT = 24
PANEL_SIZE_PX = 192
CAPTION_HEIGHT_PX = 22
SILHOUETTE_SIZE_PX = 320
REFERENCE_IMAGE_SIDE_PX = 640  # lines and text scale up on larger images
SUBPIXEL_BITS = 4


def draw_overlay(
    image: np.ndarray, camera: Camera, estimates: Sequence[Estimate], show_uncertainty: bool = True
) -> np.ndarray:
    """Return a copy of `image` with each estimate's contour, axes (x red, y green, z blue), name and score.

    A support plane is a cyan grid under the objects. `show_uncertainty` adds `position_std_mm` to the caption, and the
    outline of the position's 90% ellipsoid in magenta.
    """
    camera, canvas = Observation(image, camera).camera, image.copy()
    contours = [_compute_contours(estimate, estimate.cam_from_obj) for estimate in estimates]
    if plane := next((estimate.support_plane for estimate in estimates if estimate.support_plane), None):
        draw_contours(canvas, _make_plane_grid(plane, estimates), camera, CYAN)
        object_mask = np.zeros(image.shape[:2], np.uint8)
        for object_contours in contours:
            cv2.fillPoly(object_mask, _project_polygons(object_contours, camera), 1, shift=SUBPIXEL_BITS)
        canvas[object_mask > 0] = image[object_mask > 0]
    for estimate, object_contours in zip(estimates, contours, strict=True):
        obj, caption = estimate.obj, f"{estimate.name} {estimate.score:.2f}"
        draw_contours(canvas, object_contours, camera, YELLOW)
        for axis, color in zip(np.eye(3), (RED, GREEN, BLUE), strict=True):
            segment_obj = obj.center + np.outer([0, AXIS_LENGTH_DIAMETERS * obj.diameter], axis)
            draw_contours(canvas, [estimate.cam_from_obj.apply(segment_obj)], camera, color)
        if show_uncertainty:
            draw_contours(canvas, [_make_position_ellipse(estimate)], camera, MAGENTA)
            caption += f" ±{estimate.position_std_mm:.1f} mm"
        _draw_caption(canvas, caption, estimate.box[0], estimate.box[1] - 4)
    return canvas


def draw_diagnostics(image: np.ndarray, camera: Camera, estimate: Estimate) -> np.ndarray:
    """Return an RGB uint8 grid for `estimate` in `image`.

    The first row has the coarse method's inputs; the second has its outputs, the coarse pose and the final pose.
    """
    if estimate.coarse is None:
        raise InputError("estimate was tracked and has no diagnostics; pass an estimate from a PoseEstimator")
    camera = Observation(image, camera).camera
    diagnostics = estimate.coarse.build_diagnostics()
    crop_camera = CropCamera.from_box(estimate.box, camera, PANEL_SIZE_PX)

    def draw_pose(cam_from_obj: Pose, color: Color) -> np.ndarray:
        crop = crop_camera.warp_image(image, camera)
        contours = [crop_camera.crop_from_cam.apply(contour) for contour in _compute_contours(estimate, cam_from_obj)]
        draw_contours(crop, contours, crop_camera.camera, color)
        return crop / 255

    final_caption = f"{'refined' if estimate.refined else 'not refined'} {estimate.score:.2f}"
    pose_panels = [
        Panel(diagnostics.pose_caption, draw_pose(estimate.coarse.poses[0], RED)),
        Panel(final_caption, draw_pose(estimate.cam_from_obj, GREEN)),
    ]
    return _draw_grid([diagnostics.input_panels, diagnostics.output_panels + pose_panels])


def compute_mesh_contours(obj: RigidObject, cam_from_obj: Pose) -> list[np.ndarray]:
    """Return the silhouette contours of `obj`'s mesh at `cam_from_obj`, as rays `(N, 3)` in the camera frame."""
    mesh = obj.require_mesh()
    crop_camera = CropCamera.from_points(cam_from_obj.apply(mesh.support_points), SILHOUETTE_SIZE_PX, 1.1)
    depth = render_depth(mesh, crop_camera.crop_from_cam @ cam_from_obj, crop_camera.camera)
    return extract_contours(depth > 0, crop_camera)


def draw_contours(canvas: np.ndarray, contours: Sequence[np.ndarray], camera: Camera, color: Color) -> None:
    """Project closed `contours` `(N, 3)` in the camera frame with `camera`, and draw them on `canvas` in place."""
    polygons = _project_polygons(contours, camera)
    cv2.polylines(canvas, polygons, True, color, round(_get_drawing_scale(canvas)), cv2.LINE_AA, SUBPIXEL_BITS)


def _project_polygons(contours: Sequence[np.ndarray], camera: Camera) -> list[np.ndarray]:
    """Return OpenCV's fixed-point pixel coordinates of `contours`."""
    return [
        (2**SUBPIXEL_BITS * camera.project(contour)).clip(-1e6, 1e6).round().astype(np.int32) for contour in contours
    ]


def _make_plane_grid(plane: Plane, estimates: Sequence[Estimate]) -> list[np.ndarray]:
    """Return the camera-frame segments `(2, 3)` of a grid on `plane`, within a few cells of each of `estimates`."""
    cell_size = GRID_CELL_DIAMETERS * float(np.median([estimate.obj.diameter for estimate in estimates]))
    neighborhood = np.indices((2 * GRID_RADIUS_CELLS,) * 2).reshape(2, -1).T - GRID_RADIUS_CELLS
    centers = np.array([plane.tangents @ estimate.center for estimate in estimates]) / cell_size
    cells = np.unique((centers.round()[:, None] + neighborhood).reshape(-1, 2), axis=0)
    edges = np.array([[[0, 0], [1, 0]], [[0, 1], [1, 1]], [[0, 0], [0, 1]], [[1, 0], [1, 1]]])
    segments = np.unique((cells[:, None, None] + edges).reshape(-1, 2, 2), axis=0)
    segments_cam = cell_size * segments @ plane.tangents - plane.offset * plane.normal
    return list(segments_cam[segments_cam[..., 2].min(1) > 0])


def _make_position_ellipse(estimate: Estimate) -> np.ndarray:
    """Return the outline `(N, 3)` of the center's 90% ellipsoid, as seen along its viewing ray."""
    lateral_axes = align_vectors(estimate.center, np.array([0.0, 0, 1]))[:2]
    factor = np.linalg.cholesky(lateral_axes @ estimate.covariance[:3, :3] @ lateral_axes.T)
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)
    circle = ELLIPSOID_RADIUS_STDS * np.column_stack([np.cos(angles), np.sin(angles)])
    return estimate.center + circle @ factor.T @ lateral_axes


def _compute_contours(estimate: Estimate, cam_from_obj: Pose) -> list[np.ndarray]:
    if estimate.obj.mesh is None and estimate.coarse is not None:
        return estimate.coarse.compute_contours(cam_from_obj)
    return compute_mesh_contours(estimate.obj, cam_from_obj)


def _draw_grid(rows: Sequence[Sequence[Panel]]) -> np.ndarray:
    cell_height = CAPTION_HEIGHT_PX + PANEL_SIZE_PX
    grid = np.zeros((len(rows), cell_height, max(map(len, rows)), PANEL_SIZE_PX, 3), np.uint8)
    for row_index, panels in enumerate(rows):
        for column_index, panel in enumerate(panels):
            grid[row_index, :, column_index] = _draw_panel(panel)
    return grid.reshape(len(rows) * cell_height, -1, 3)


def _draw_panel(panel: Panel) -> np.ndarray:
    pixels = np.broadcast_to(np.atleast_3d(255 * panel.image.clip(0, 1)), (*panel.image.shape[:2], 3))
    resized = cv2.resize(pixels.astype(np.uint8), (PANEL_SIZE_PX, PANEL_SIZE_PX), interpolation=cv2.INTER_NEAREST)
    canvas = np.vstack([np.zeros((CAPTION_HEIGHT_PX, PANEL_SIZE_PX, 3), np.uint8), resized])
    _draw_caption(canvas, panel.caption, 4, 16)
    return canvas


def _draw_caption(canvas: np.ndarray, text: str, x: float, y: float) -> None:
    font = cv2.FontFace("sans")
    font_size = round(13 * _get_drawing_scale(canvas))
    origin = int(x), int(max(y, font_size))
    cv2.rectangle(canvas, cv2.getTextSize(canvas.shape[1::-1], text, origin, font, font_size), BLACK, -1)
    cv2.putText(canvas, text, origin, WHITE, font, font_size)


def _get_drawing_scale(canvas: np.ndarray) -> float:
    return max(max(canvas.shape) / REFERENCE_IMAGE_SIDE_PX, 1)
