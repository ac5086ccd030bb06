"""Render-and-compare refinement: predict the flow from a render to the image, and solve for the pose update."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np

from sdpose.data.model_directory import ModelDirectory
from sdpose.geometry.boxes import project_bounding_box
from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.pose_optimization import estimate_pose_std_px
from sdpose.inference.backends.interface import Backend, Network
from sdpose.inference.config import InferenceConfig
from sdpose.inference.depth_refinement import RenderedSurface, fit_depth
from sdpose.inference.flow import FlowFit, FlowQuery
from sdpose.inference.types import CoarseEstimate, Observation
from sdpose.inference.uncertainty import compute_flow_covariance, compute_image_bias_covariance

MIN_COVERED_CELL_COUNT = 6


@dataclass(frozen=True)
class RefinementState:
    """A pose of `obj` during refinement. The fractions and `quality` are in [0, 1] and precede the last pose update.

    `aligned_fraction` is the fraction of the render that was aligned with the image. `quality` is high if the
    visible part was aligned and constrains the whole pose. Depth that contradicts the pose lowers both. A `converged`
    state gets no further iteration. `covariance` and `visible_fraction` are as in `Estimate`, and None until refined.
    """

    obj: RigidObject
    cam_from_obj: Pose
    aligned_fraction: float = 0.0
    quality: float = 0.0
    converged: bool = False
    covariance: np.ndarray | None = field(default=None, repr=False, compare=False)
    visible_fraction: float | None = None

    @property
    def support_points_cam(self) -> np.ndarray:
        """The mesh's support points `(N, 3)` in the camera frame, in mm."""
        return self.cam_from_obj.apply(self.obj.require_mesh().support_points)

    def project_box(self, camera: Camera) -> np.ndarray:
        """Return the mesh's bounding box `x0, y0, x1, y1` in `camera`'s image."""
        return project_bounding_box(self.support_points_cam, camera)


@dataclass(frozen=True)
class Refiner:
    """The refiner `network`, and the factors that correct its underestimates of the flow and of the pose covariance."""

    backend: Backend
    network: Network
    flow_gain: float
    covariance_scale: float

    @classmethod
    def load(cls, model: ModelDirectory, backend: Backend) -> Refiner:
        """Load `model`'s refiner on `backend`."""
        network = backend.load_network(model, "refiner")
        return cls(backend, network, model.networks["flow_gain"], model.networks["covariance_scale"])

    def refine_hypotheses(
        self, observation: Observation, coarse_estimates: Sequence[CoarseEstimate], config: InferenceConfig
    ) -> list[RefinementState]:
        """Select the best hypothesis of each of `coarse_estimates`, and refine it for the remaining iterations.

        Each needs at least one pose. That pose is returned as it is where `config.should_refine` is false.
        """
        states = [
            replace(state, converged=True) if state.aligned_fraction < config.min_aligned_fraction else state
            for state in self._select_hypotheses(observation, coarse_estimates, config)
        ]
        return self.refine(observation, states, config.max_iteration_count - config.selection_iteration_count, config)

    def refine(
        self, observation: Observation, states: Sequence[RefinementState], iteration_count: int, config: InferenceConfig
    ) -> list[RefinementState]:
        """Run up to `iteration_count` batched iterations on the unconverged `states`; return all of them in order."""
        states = list(states)
        for _ in range(iteration_count):
            active_indices = [index for index, state in enumerate(states) if not state.converged]
            for indices in batched(active_indices, self.backend.max_batch_size, strict=False):
                queries = [FlowQuery.from_pose(states[index].obj, states[index].cam_from_obj) for index in indices]
                fits = self.backend.fit_flows(self.network, self.flow_gain, observation, queries)
                for index, query, fit in zip(indices, queries, fits, strict=True):
                    states[index] = self._update_pose(states[index], query, fit, observation, config)
        return states

    def _select_hypotheses(
        self, observation: Observation, coarse_estimates: Sequence[CoarseEstimate], config: InferenceConfig
    ) -> list[RefinementState]:
        """Refine each first hypothesis briefly, and its alternatives too unless it reaches `confident_score`."""
        iteration_count = min(config.selection_iteration_count, config.max_iteration_count)
        objects = [coarse.detection.obj for coarse in coarse_estimates]
        first_states = [
            RefinementState(obj, coarse.poses[0], converged=not config.should_refine(obj))
            for obj, coarse in zip(objects, coarse_estimates, strict=True)
        ]
        best_states = self.refine(observation, first_states, iteration_count, config)

        alternatives = [
            (index, RefinementState(objects[index], pose))
            for index, coarse in enumerate(coarse_estimates)
            if config.should_refine(objects[index]) and best_states[index].quality < config.confident_score
            for pose in coarse.poses[1:]
        ]
        alternative_states = self.refine(observation, [state for _, state in alternatives], iteration_count, config)
        for (index, _), state in zip(alternatives, alternative_states, strict=True):
            if state.quality > best_states[index].quality:
                best_states[index] = state
        return best_states

    def _update_pose(
        self, state: RefinementState, query: FlowQuery, fit: FlowFit, observation: Observation, config: InferenceConfig
    ) -> RefinementState:
        """Apply the update of `fit`. If it is invalid, return the same pose, converged and with zero quality."""
        failed_state = RefinementState(state.obj, state.cam_from_obj, converged=True)
        correspondences, flow = fit.correspondences, fit.correspondences.residuals
        points, coverage = flow.points, correspondences.coverage
        if len(points) < MIN_COVERED_CELL_COUNT:
            return failed_state
        obj, camera, crop_from_cam = state.obj, query.crop_camera.camera, query.crop_camera.crop_from_cam
        cam_from_crop, crop_from_obj = crop_from_cam.inverse(), query.crop_from_obj
        visible, aligned = flow.weights, correspondences.aligned_probability
        support_points_crop = crop_from_obj.apply(obj.require_mesh().support_points)

        cam_from_points = cam_from_crop @ fit.update
        if not cam_from_points.apply(support_points_crop)[:, 2].min() > 0:  # also rejects NaN
            return failed_state
        center = cam_from_points.apply(query.center_crop)
        covariance = compute_flow_covariance(fit.information / self.covariance_scale, cam_from_crop.R)
        covariance += compute_image_bias_covariance(center, obj.diameter, observation.camera)
        visible_aligned_fraction = float(aligned @ visible / (visible.sum() + 1e-9))
        aligned_fraction = float(aligned @ coverage / coverage.sum())

        depth_agreement = 1.0
        if observation.depth is not None:
            normals = correspondences.normals @ cam_from_points.R.T
            surface = RenderedSurface(cam_from_points.apply(points), normals, coverage, visible, center, obj.diameter)
            depth_fit = fit_depth(surface, covariance, observation, aligned_fraction)
            cam_from_points, covariance = depth_fit.update @ cam_from_points, depth_fit.covariance
            visible, depth_agreement = depth_fit.visible_probability, depth_fit.agreement

        displacements = camera.project((crop_from_cam @ cam_from_points).apply(points)) - camera.project(points)
        pose_std_px = estimate_pose_std_px(flow, support_points_crop)
        return RefinementState(
            obj,
            cam_from_points @ crop_from_obj,
            aligned_fraction=depth_agreement * aligned_fraction,
            quality=depth_agreement * visible_aligned_fraction / (1 + (pose_std_px / config.uncertainty_scale_px) ** 2),
            converged=bool(np.hypot(*displacements.T).mean() < config.convergence_threshold_px),
            covariance=covariance,
            visible_fraction=float((visible > 0.5) @ coverage / coverage.sum()),
        )
