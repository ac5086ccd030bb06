"""2D boxes `x0, y0, x1, y1` in pixels, with the origin at the top-left corner of the first pixel."""

import reprlib

import numpy as np
from numpy.typing import ArrayLike

from sdpose.errors import InputError
from sdpose.geometry.camera import Camera

IMAGE_EDGE_MARGIN = 0.05  # a box side this close to the image edge may be truncated; a fraction of the box's size
TRUNCATED_SIDE_WEIGHT = 0.05


def validate_box(box: ArrayLike) -> np.ndarray:
    """Return `box`, a sequence or array `x0, y0, x1, y1`, as floats `(4,)`; raise `InputError` for anything else."""
    try:
        values = np.asarray(box).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != (4,) or not np.isfinite(values).all():
        raise InputError(f"box is {reprlib.repr(box)}; give four finite numbers x0, y0, x1, y1 in pixels")
    if not (values[2:] > values[:2]).all():
        raise InputError(f"box {values.tolist()} is empty; give x0, y0, x1, y1 with x0 < x1 and y0 < y1")
    return values


def project_bounding_box(points_cam: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the box `(4,)` that bounds the projection of `points_cam` `(N, 3)`, clipped to the image."""
    uv = camera.project(points_cam) + 0.5
    return clip_box(np.concatenate([uv.min(0), uv.max(0)]), camera)


def clip_box(box: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the part `(4,)` of `box` that lies in the image of `camera`."""
    return box.clip(0, [camera.width, camera.height] * 2)


def unproject_box(box: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the rays `(4, 3)` through the midpoints of the sides of `box`."""
    center = (box[:2] + box[2:]) / 2 - 0.5
    half_size = (box[2:] - box[:2]) / 2
    return camera.unproject(center + half_size * np.array([[-1, 0], [1, 0], [0, -1], [0, 1]]))


def compute_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the intersection over union of boxes `a` and `b` `(..., 4)`, with broadcasting."""
    intersection = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return intersection / np.maximum(areas - intersection, 1e-9)


def fit_translations(points: np.ndarray, box: np.ndarray, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Solve for the translations at which each point set of `points` `(N, P, 3)`, in camera axes, fills `box`.

    Each side of `box` spans a plane with the optical center, which the points must touch: four linear equations in
    three unknowns. The points may extend past a side at the image edge. Returns the translations `(N, 3)` in mm, and
    the residuals `(N,)` as fractions of the points' longer side, which measure the mismatch of the aspect ratios.
    """
    size = box[2:] - box[:2]
    outward = np.array([[-1, 0], [0, -1], [1, 0], [0, 1]])
    midpoints = (box[:2] + box[2:]) / 2 - 0.5 + outward * size / 2
    tangents = outward[:, ::-1] * [-1, 1] * size / 4
    normals = np.cross(camera.unproject(midpoints + tangents), camera.unproject(midpoints - tangents))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    supports = (points @ normals.T).max(1)

    edge_distances = np.append(box[:2], [camera.width, camera.height] - box[2:])
    is_at_edge = np.abs(edge_distances) < IMAGE_EDGE_MARGIN * np.tile(size, 2)
    protrusions = supports - supports @ (normals @ np.linalg.pinv(normals))
    weights = np.where(is_at_edge & (protrusions > 0), TRUNCATED_SIDE_WEIGHT, 1.0)
    weighted_normals, weighted_supports = weights[..., None] * normals, (weights * supports)[..., None]
    translations = -np.linalg.solve(weighted_normals.mT @ weighted_normals, weighted_normals.mT @ weighted_supports)
    residuals = np.linalg.norm(weighted_normals @ translations + weighted_supports, axis=(1, 2))
    return translations[..., 0], residuals / (supports[:, :2] + supports[:, 2:]).max(1).clip(1e-9)
