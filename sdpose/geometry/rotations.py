"""Constructing and comparing rotation matrices `(3, 3)`."""

from functools import cache

import cv2
import numpy as np


def rotvec_to_matrix(rotvec: np.ndarray) -> np.ndarray:
    """Convert `rotvec` `(3,)`, an axis scaled by an angle in radians, to a rotation matrix."""
    return cv2.Rodrigues(np.asarray(rotvec, float))[0]


def matrix_to_rotvec(rotation: np.ndarray) -> np.ndarray:
    """Convert `rotation` `(3, 3)` to an axis scaled by an angle in radians `(3,)`."""
    return cv2.Rodrigues(rotation)[0].ravel()


def align_vectors(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the smallest rotation that maps the direction `source` `(3,)` to the direction `target` `(3,)`."""
    source, target = source / np.linalg.norm(source), target / np.linalg.norm(target)
    axis = source[[1, 2, 0]] * target[[2, 0, 1]] - source[[2, 0, 1]] * target[[1, 2, 0]]  # np.cross is far slower
    angle = np.arctan2(np.linalg.norm(axis), source @ target)
    if np.linalg.norm(axis) < 1e-9:  # (anti)parallel: any perpendicular axis is valid
        axis = np.cross(source, np.eye(3)[np.argmin(np.abs(source))])
    return rotvec_to_matrix(axis * angle / np.linalg.norm(axis))


def make_roll_rotation(angle: float) -> np.ndarray:
    """Return the rotation by `angle` radians about the optical axis; positive is clockwise in the image."""
    return rotvec_to_matrix(np.array([0, 0, angle]))


def compute_roll(cam_from_obj: np.ndarray, up: np.ndarray) -> float:
    """Return the clockwise angle in radians from image-up to the object axis `up` `(3,)` under `cam_from_obj`."""
    x, y, _ = cam_from_obj @ up
    return float(np.arctan2(x, -y))


def make_look_at_rotation(azimuth: float, elevation: float, roll: float = 0.0) -> np.ndarray:
    """Return `cam_from_world` for a camera that faces the origin of a z-up world. Angles are in radians."""
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0.0])
    forward = -np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
    return make_roll_rotation(roll) @ np.stack([right, np.cross(forward, right), forward])


def sample_rotation(rng: np.random.Generator) -> np.ndarray:
    """Sample a rotation uniformly from SO(3)."""
    azimuth, roll = rng.uniform(-np.pi, np.pi, 2)
    return make_look_at_rotation(azimuth, np.arcsin(rng.uniform(-1, 1)), roll)


def project_to_so3(matrix: np.ndarray) -> np.ndarray:
    """Return the proper rotation nearest to `matrix` `(3, 3)` in the Frobenius norm."""
    u, _, vt = np.linalg.svd(matrix)
    return u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt


def compute_geodesic_angle_deg(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the angle in degrees between rotations `a` and `b` `(..., 3, 3)`, with broadcasting."""
    return np.degrees(np.arccos(np.clip(((a * b).sum((-1, -2)) - 1) / 2, -1, 1)))


@cache
def make_rotation_grid(count: int) -> np.ndarray:
    """Return `count` rotations `(count, 3, 3)` that cover SO(3) evenly: the super-Fibonacci spiral (Alexa, 2022)."""
    steps = np.arange(count) + 0.5
    inner = np.sqrt(steps / count) * np.exp(2j * np.pi * steps / 2**0.5)
    outer = np.sqrt(1 - steps / count) * np.exp(2j * np.pi * steps / 1.533751168755204)  # the root of x⁴ = x + 4
    axes = np.column_stack([inner.real, inner.imag, outer.real])
    rotvecs = axes * (2 * np.arccos(outer.imag) / np.linalg.norm(axes, axis=1))[:, None]
    return np.array([rotvec_to_matrix(rotvec) for rotvec in rotvecs])
