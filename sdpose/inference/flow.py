"""One refinement step as a back end sees it: a pose to render, and the pose update that fits the predicted flow."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from sdpose.data import network_spec
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.pose_optimization import ReprojectionResiduals
from sdpose.render.reference import decimate_for_crop


@dataclass(frozen=True, eq=False)
class FlowQuery:
    """`mesh` at `crop_from_obj` in `crop_camera`. Pose updates rotate about `center_crop` `(3,)`, in mm."""

    mesh: Mesh
    crop_camera: CropCamera
    crop_from_obj: Pose
    center_crop: np.ndarray

    @classmethod
    def from_pose(cls, obj: RigidObject, cam_from_obj: Pose) -> FlowQuery:
        """Fit the refiner's crop to `obj` at `cam_from_obj`."""
        mesh = obj.require_mesh()
        crop_camera = CropCamera.from_points(cam_from_obj.apply(mesh.support_points), network_spec.REFINER_CROP_SIZE)
        crop_from_obj = crop_camera.crop_from_cam @ cam_from_obj
        return cls(decimate_for_crop(mesh), crop_camera, crop_from_obj, crop_from_obj.apply(obj.center))


@dataclass(frozen=True, eq=False)
class FlowCorrespondences:
    """The network's prediction at the `N` output cells that one render covers, in the crop frame."""

    residuals: ReprojectionResiduals  # weighted by the probability that the cell is visible
    normals: np.ndarray  # (N, 3) mean normals, which are shorter than 1 across an edge
    coverage: np.ndarray  # (N,) the fraction of each cell that the render covers
    aligned_probability: np.ndarray  # (N,)

    @classmethod
    def decode(cls, query: FlowQuery, cells: np.ndarray, output: np.ndarray, flow_gain: float) -> FlowCorrespondences:
        """Combine the mean G-buffer `cells` `(H, W, 10)` of `query` with the network's `output` `(H, W, 7)`."""
        coverage = cells[..., network_spec.GBUFFER_COVERAGE.start]
        is_covered, camera = coverage > 0, query.crop_camera.camera
        cells = cells[is_covered]
        points = cells[:, network_spec.GBUFFER_POINT].astype(float)
        flow, whitening, visible, aligned = decode_refiner_output(output[is_covered].astype(float), flow_gain, np)
        residuals = ReprojectionResiduals(points, camera.project(points) + flow, whitening, visible, camera)
        return cls(residuals, cells[:, network_spec.GBUFFER_NORMAL], coverage[is_covered], aligned)


@dataclass(frozen=True, eq=False)
class FlowFit:
    """The `update` in the crop frame that minimizes the residuals of `correspondences`, and its `information`."""

    correspondences: FlowCorrespondences
    update: Pose
    information: np.ndarray  # (6, 6)


def decode_refiner_output(output: Any, flow_gain: float, xp: ModuleType) -> tuple[Any, Any, Any, Any]:
    """Decode `output` `(..., 7)`, an array of the library `xp`: NumPy or PyTorch.

    Returns the flow `(..., 2)` in crop pixels, the square roots `(..., 2, 2)` of its precision matrices, and the
    probabilities `(...)` that a cell is visible and that it is aligned.
    """
    precision = xp.exp(output[..., network_spec.REFINER_LOG_PRECISION].clip(*network_spec.LOG_PRECISION_RANGE))
    shear = output[..., network_spec.REFINER_SHEAR] * precision[..., 1]
    whitening = xp.stack([precision[..., 0], xp.zeros_like(shear), shear, precision[..., 1]], -1)
    visible, aligned = (
        0.5 + 0.5 * xp.tanh(output[..., channel] / 2)  # a sigmoid that cannot overflow
        for channel in (network_spec.REFINER_VISIBLE, network_spec.REFINER_ALIGNED)
    )
    return flow_gain * output[..., network_spec.REFINER_FLOW], whitening.reshape(*shear.shape, 2, 2), visible, aligned
