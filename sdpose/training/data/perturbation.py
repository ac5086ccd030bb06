"""The refiner's training input: renders at perturbed poses, and the flow that corrects them."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from sdpose.data.network_spec import GBUFFER_CHANNEL_COUNT, OUTPUT_STRIDE, REFINER_INPUT_CHANNEL_COUNT
from sdpose.geometry.mesh import DEFAULT_ALBEDO, Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.jit import jit
from sdpose.render.rasterizer import MeshArrays, fill_gbuffer, prepare_mesh
from sdpose.render.rasterizer_torch import DeviceMesh, render_gbuffers, upload_mesh
from sdpose.render.reference import decimate_for_crop
from sdpose.synthesis.tensors import to_device, transform_channels
from sdpose.training.data.batches import CropBatch

MIN_ERROR_SCALE = 0.07  # the standard deviations below apply at a scale of 1
ROTATION_STD_RAD = 0.24
TRANSLATION_STD_PX = 4
LOG_DEPTH_STD = 0.09
PIVOT_STD_PX = 14
OUTLIER_ANGLE_RAD = (0.7, np.pi)
SURFACE_OFFSET_STD_DIAMETERS = 0.004
RENDERS_PER_TASK = 4


class FlowTargets(NamedTuple):
    """The refiner's `render` input `(B, 7, S, S)`, and values for each output cell, `(B, [C,] S/4, S/4)`."""

    render: Tensor
    points: Tensor  # relative to the object center; about 1 at the contour
    coverage: Tensor
    uv: Tensor
    target_uv: Tensor  # the cell's pixel under the ground-truth pose
    target_depth: Tensor


class PerturbedPoseRenderer:
    """Renders `objects`, which crop labels index, at poses near the ground truth."""

    def __init__(self, objects: list[RigidObject]) -> None:
        self.centers = np.array([obj.center for obj in objects])
        self.diameters = np.array([obj.diameter for obj in objects])
        self.support_points = [obj.require_mesh().support_points - obj.center for obj in objects]
        self.meshes = [decimate_for_crop(obj.require_mesh()) for obj in objects]
        self.mesh_arrays = [prepare_mesh(mesh) for mesh in self.meshes]
        self._pool = ThreadPoolExecutor(torch.get_num_threads())

    def __call__(
        self, crops: CropBatch, is_colorless: np.ndarray, is_outlier: np.ndarray, rng: np.random.Generator
    ) -> FlowTargets:
        """Render each crop's object, in gray where `is_colorless` `(B,)` and far off where `is_outlier` `(B,)`."""
        device, size = crops.image.device, crops.image.shape[-1]
        labels = crops.label.cpu().numpy()
        columns = torch.column_stack([crops.R.flatten(1), crops.t, crops.focal, crops.principal_point])
        rows = columns.double().cpu().numpy()  # one transfer, as each one synchronizes with the GPU
        R, t, focal = rows[:, :9].reshape(-1, 3, 3), rows[:, 9:12], rows[:, 12]
        K = np.zeros((len(labels), 3, 3))
        K[:, 0, 0], K[:, 1, 1], K[:, :2, 2] = focal, focal, rows[:, 13:]

        centers_obj = self.centers[labels, :, None]
        target_centers = (R @ centers_obj)[..., 0] + t
        rotations, centers = perturb_poses(target_centers, focal, is_outlier, rng)
        for index in np.flatnonzero(is_outlier):
            support_points = self.support_points[labels[index]] @ R[index].T
            centers[index] = _align_boxes(support_points @ rotations[index].T, support_points, centers[index])
        # A scan is slightly thicker or thinner than its object, and the flow must follow the image's contour anyway.
        offsets = rng.normal(0, SURFACE_OFFSET_STD_DIAMETERS * self.diameters[labels]) * (rng.random(len(labels)) < 0.5)
        poses = np.dstack([rotations @ R, centers[..., None] - rotations @ R @ centers_obj])

        render_batch = self.render_with_torch if device.type == "cuda" else self.render_with_numba
        gbuffers = render_batch(crops, labels, is_colorless, offsets, poses, K)

        _, normals, coverage, points = F.avg_pool2d(gbuffers, OUTPUT_STRIDE).split([3, 3, 1, 3], 1)
        center, target_center, offset = (
            to_device(values, device).view(len(labels), -1, 1, 1) for values in (centers, target_centers, offsets)
        )
        points = torch.where(coverage > 0, points / coverage, center)
        surface_points = points - offset * normals / coverage.clamp(min=1e-6) - center
        target_points = transform_channels(to_device(rotations, device).mT, surface_points) + target_center
        focal_px, principal_point = crops.focal.view(-1, 1, 1, 1), crops.principal_point[..., None, None]
        uv, target_uv = (focal_px * xyz[:, :2] / xyz[:, 2:] + principal_point for xyz in (points, target_points))
        normalized_points = (points - center) * focal_px / center[:, 2:] / (0.35 * size)
        render = gbuffers[:, :REFINER_INPUT_CHANNEL_COUNT]
        return FlowTargets(render, normalized_points, coverage[:, 0], uv, target_uv, target_points[:, 2])

    def render_with_numba(self, crops: CropBatch, labels: np.ndarray, *arguments: np.ndarray) -> Tensor:
        """Like `render_with_torch`, on the CPU, where it is several times faster."""
        size = crops.image.shape[-1]
        gbuffers = np.empty((len(labels), size, size, GBUFFER_CHANNEL_COUNT), np.float32)

        def render_range(start: int) -> None:
            for index in range(start, min(start + RENDERS_PER_TASK, len(labels))):
                label, values = labels[index], (array[index] for array in arguments)
                _render_offset_mesh(gbuffers[index], self.mesh_arrays[label], self.meshes[label].normals, *values)

        list(self._pool.map(render_range, range(0, len(labels), RENDERS_PER_TASK)))
        return torch.from_numpy(gbuffers).permute(0, 3, 1, 2)

    def render_with_torch(self, crops: CropBatch, labels: np.ndarray, *arguments: np.ndarray) -> Tensor:
        """Return the G-buffers `(B, 10, S, S)` of the objects `labels`, with the size and device of `crops`.

        `arguments` are `is_colorless` `(B,)`, surface offsets `(B,)` in mm, poses `(B, 3, 4)` and `K` `(B, 3, 3)`.
        """
        is_colorless, offsets, poses, K = arguments
        device, meshes = crops.image.device, []
        for label, is_gray, offset in zip(labels, is_colorless, offsets.tolist(), strict=True):
            mesh = upload_mesh(self.meshes[label], device)
            if is_gray:
                mesh = DeviceMesh(mesh.corners, torch.full_like(mesh.corners, DEFAULT_ALBEDO), mesh.orientations)
            normals = _upload_corner_normals(self.meshes[label], device)
            meshes.append(mesh._replace(corners=mesh.corners.add(normals, alpha=offset)) if offset else mesh)
        return render_gbuffers(meshes, to_device(poses, device), to_device(K, device), crops.image.shape[-1])


def perturb_poses(
    centers: np.ndarray, focal: np.ndarray, is_outlier: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample rotation errors `(B, 3, 3)` and perturbed `centers` `(B, 3)`, in mm, for crops with `focal` `(B,)`.

    The errors lie within the refiner's basin of convergence, except where `is_outlier`.
    """
    count = len(centers)
    error_scale = np.exp(rng.uniform(np.log(MIN_ERROR_SCALE), 0, (count, 1)))
    # An iteration of refinement mostly leaves errors in tilt and depth, about the part that was visible.
    tilt_scale, depth_scale = np.minimum(error_scale * np.exp(rng.uniform(-1.2, 1.8, (2, count, 1)).clip(0)), 1)
    mm_per_px = centers[:, 2:] / focal[:, None]
    pivot = rng.normal(0, PIVOT_STD_PX, centers.shape) * mm_per_px * ~is_outlier[:, None]
    rotvec = rng.normal(0, ROTATION_STD_RAD * np.hstack([tilt_scale, tilt_scale, 0.7 * error_scale]))
    outlier_angles = rng.uniform(*OUTLIER_ANGLE_RAD, (is_outlier.sum(), 1))
    rotvec[is_outlier] *= outlier_angles / np.linalg.norm(rotvec[is_outlier], axis=1, keepdims=True)
    rotation = Rotation.from_rotvec(rotvec)
    translation = rng.normal(0, TRANSLATION_STD_PX * error_scale, centers.shape) * (1, 1, 0) * mm_per_px
    depth_factor = np.exp(rng.normal(0, LOG_DEPTH_STD * depth_scale))
    return rotation.as_matrix(), (centers + pivot + translation) * depth_factor - rotation.apply(pivot)


@lru_cache(1024)
def _upload_corner_normals(mesh: Mesh, device: torch.device) -> Tensor:
    return to_device(mesh.normals[mesh.faces], device)


def _align_boxes(points: np.ndarray, target_points: np.ndarray, target_center: np.ndarray) -> np.ndarray:
    """The center at which `points` `(N, 3)` fill about the image box that `target_points` fill at `target_center`.

    A wrong coarse pose does fill its detection's box, so a different size must not give an outlier away.
    """
    (low, high), (target_low, target_high) = ((xyz[:, :2].min(0), xyz[:, :2].max(0)) for xyz in (points, target_points))
    scale = np.linalg.norm(high - low) / np.linalg.norm(target_high - target_low)
    center = (target_center + np.append((target_low + target_high) / 2, 0)) * max(scale, 0.6)
    return center - np.append((low + high) / 2, 0)


@jit
def _render_offset_mesh(
    gbuffer: np.ndarray,
    mesh: MeshArrays,
    normals: np.ndarray,
    is_colorless: bool,
    offset: float,
    cam_from_obj: np.ndarray,
    K: np.ndarray,
) -> None:
    points = np.empty_like(mesh.vertices)
    for i in range(len(points)):
        for k in range(3):
            points[i, k] = cam_from_obj[k, 3]
            for j in range(3):
                points[i, k] += cam_from_obj[k, j] * (mesh.vertices[i, j] + offset * normals[i, j])
    if is_colorless:
        fill_gbuffer(gbuffer, points, mesh.faces, np.full_like(points, DEFAULT_ALBEDO), K, None, mesh.orientations)
    else:
        fill_gbuffer(gbuffer, points, mesh.faces, mesh.color_attributes, K, mesh.mipmaps, mesh.orientations)
