"""SD-Pose's coarse poses: object coordinate maps from the pose network, then RANSAC-PnP."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from typing import Any

import cv2
import numpy as np

from sdpose.data.model_directory import ModelDirectory
from sdpose.errors import InputError
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.inference.backends.interface import Backend, Network
from sdpose.inference.confidence import apply_logistic_model, compute_detection_logit, compute_logit
from sdpose.inference.config import InferenceConfig
from sdpose.inference.contours import extract_contours
from sdpose.inference.coordinate_maps import FUSED_BRANCH, CoordinateMaps, generate_hypotheses
from sdpose.inference.types import CoarseEstimate, Detection, Diagnostics, Observation, Panel

UNREFINED_SCORE_WEIGHTS = (1.2, -4.7, 0.9, -15.7)
REFINED_SCORE_WEIGHTS = (4.8, 0.42, -3.05, 1.25, -7.5)


@dataclass(frozen=True, eq=False)
class CoordinateEstimate(CoarseEstimate):
    """Hypotheses solved from coordinate `maps`. If these are the RGB branch's, diagnostics call `predict_all_views`."""

    maps: CoordinateMaps
    predict_all_views: Callable[[], CoordinateMaps]
    view_names: Sequence[str]
    branch_names: Sequence[str]
    log_odds_margin: float

    @cached_property
    def all_view_maps(self) -> CoordinateMaps:
        """The maps of every view and branch."""
        return self.maps if len(self.maps.views) == len(self.view_names) else self.predict_all_views()

    def score_pose(self, cam_from_obj: Pose) -> float:
        """Return the fused branch's inlier ratio for `cam_from_obj`."""
        return self.maps.compute_inlier_ratio(cam_from_obj)

    def compute_confidence(self) -> float:
        """Return the score of `poses[0]` without refinement, from the detection and the maps' own evidence.

        Where there is no object, the branches disagree with the pose and the coordinates are uncertain.
        """
        maps = self.maps
        inlier_ratios = [maps.compute_inlier_ratio(self.poses[0], branch) for branch in range(len(maps.deviation))]
        features = [compute_logit(self.detection.score), maps.log_deviation, float(np.mean(inlier_ratios))]
        return apply_logistic_model(UNREFINED_SCORE_WEIGHTS, features)

    def compute_refined_confidence(self, cam_from_obj: Pose, quality: float, aligned_fraction: float) -> float:
        """Return the score of the refined `cam_from_obj`, from `quality`, the detection and the maps."""
        detection_logit, inlier_ratio = compute_detection_logit(self.detection), self.score_pose(cam_from_obj)
        features = [compute_logit(quality), detection_logit, self.maps.log_deviation, inlier_ratio]
        *weights, bias = REFINED_SCORE_WEIGHTS
        return apply_logistic_model([*weights, bias - self.log_odds_margin], features)

    def compute_contours(self, cam_from_obj: Pose) -> list[np.ndarray]:
        """Return the contours of the predicted amodal mask, which do not depend on `cam_from_obj`."""
        size = self.maps.crop_camera.camera.width
        mask = cv2.resize(self.maps.amodal_mask[FUSED_BRANCH], (size, size), interpolation=cv2.INTER_CUBIC) > 0.5
        return extract_contours(mask, self.maps.crop_camera)

    def build_diagnostics(self) -> Diagnostics:
        """Return the semantic views with their weights, and the fused branch's coordinates and masks."""
        obj, maps = self.detection.obj, self.all_view_maps
        input_panels = [
            Panel(f"{name} {weight:.2f}", view.transpose(1, 2, 0))
            for (name, weight), view in zip(self.view_weights.items(), maps.views, strict=True)
        ]
        amodal_mask = maps.amodal_mask[FUSED_BRANCH]
        coordinates = (maps.points_obj[FUSED_BRANCH] - obj.center) / obj.extent + 0.5
        output_panels = [
            Panel("coordinates", coordinates * (amodal_mask[..., None] > 0.5)),
            Panel("visible mask", maps.visible_mask[FUSED_BRANCH]),
            Panel("amodal mask", amodal_mask),
        ]
        return Diagnostics("PnP", input_panels, output_panels)

    def solve_branch_poses(self) -> dict[str, Pose | None]:
        """Return each branch's PnP pose by branch name, or None where PnP fails."""
        obj, maps = self.detection.obj, self.all_view_maps
        return {name: maps.solve_pose(obj, index) for index, name in enumerate(self.branch_names)}

    @property
    def visible_fraction(self) -> float:
        """The area of the fused branch's visible mask over that of its amodal mask."""
        amodal_area = self.maps.amodal_mask[FUSED_BRANCH].sum()
        return min(float(self.maps.visible_mask[FUSED_BRANCH].sum() / (amodal_area + 1e-9)), 1.0)

    @property
    def view_weights(self) -> dict[str, float]:
        """CANet's weight of each semantic view by name."""
        return dict(zip(self.view_names, self.all_view_maps.view_weights.tolist(), strict=True))


@dataclass(frozen=True)
class CoordinateEstimator:
    """The coarse estimator that runs SD-Pose's network and PnP."""

    backend: Backend
    network: Network
    rgb_network: Network | None  # its RGB branch alone, if the model has that graph
    crop_size: int
    obj_ids: list[int]  # indexed by the network's label
    view_names: Sequence[str]
    branch_names: Sequence[str]

    @classmethod
    def load(cls, model: ModelDirectory, backend: Backend) -> CoordinateEstimator:
        """Load `model`'s pose network on `backend`."""
        network = backend.load_network(model, "pose")
        rgb_network = backend.load_network(model, "pose_rgb") if "pose_rgb.onnx" in model.files else None
        obj_ids = [obj.obj_id for obj in model.objects]
        return cls(
            backend,
            network,
            rgb_network,
            model.networks["crop_size"],
            obj_ids,
            model.networks["views"],
            model.networks["branches"],
        )

    def estimate_coarse_poses(
        self, observation: Observation, detections: Sequence[Detection], config: InferenceConfig
    ) -> list[CoordinateEstimate]:
        """Return the hypotheses for each of `detections`, in order."""
        if unknown := [detection.obj.name for detection in detections if detection.obj.obj_id not in self.obj_ids]:
            raise InputError(f"the model was not trained on {unknown[0]}; give one of the estimator's `objects`")
        batches = batched(detections, self.backend.max_batch_size // 2, strict=False)
        return [estimate for batch in batches for estimate in self._estimate_batch(observation, batch, config)]

    def _estimate_batch(
        self, observation: Observation, detections: Sequence[Detection], config: InferenceConfig
    ) -> list[CoordinateEstimate]:
        """Try the RGB branch where the refiner will correct its pose, and run all views where it is not enough."""
        estimates: dict[Detection, CoordinateEstimate] = {}
        if self.rgb_network is not None:
            refinable = [detection for detection in detections if config.should_refine(detection.obj)]
            for estimate in self._run_network(self.rgb_network, observation, refinable, config):
                if not needs_all_views(estimate, config):
                    estimates[estimate.detection] = estimate
        remaining = [detection for detection in detections if detection not in estimates]
        estimates |= zip(remaining, self._run_network(self.network, observation, remaining, config), strict=True)
        return [estimates[detection] for detection in detections]

    def _run_network(
        self, network: Network, observation: Observation, detections: Sequence[Detection], config: InferenceConfig
    ) -> list[CoordinateEstimate]:
        if not detections:
            return []
        objects = [detection.obj for detection in detections]
        crop_cameras = [CropCamera.from_box(d.box, observation.camera, self.crop_size) for d in detections]
        all_maps = self.predict_maps(network, self.backend.warp_crops(observation, crop_cameras), crop_cameras, objects)
        return [
            CoordinateEstimate(
                detection,
                generate_hypotheses(maps, detection.obj, config),
                maps,
                partial(self._predict_all_views, maps, detection.obj),
                self.view_names,
                self.branch_names,
                config.log_odds_margin,
            )
            for detection, maps in zip(detections, all_maps, strict=True)
        ]

    def predict_maps(
        self, network: Network, crops: Any, crop_cameras: Sequence[CropCamera], objects: Sequence[RigidObject]
    ) -> list[CoordinateMaps]:
        """Run `network` on `crops` `(B, 3, S, S)`, which show `objects` through `crop_cameras`."""
        outputs = network(rgb=crops, label=np.array([self.obj_ids.index(obj.obj_id) for obj in objects], np.int64))
        maps = []
        for obj, crop_camera, *output in zip(objects, crop_cameras, *outputs, strict=True):
            views, view_weights, coordinates, deviation, masks = output
            points_obj = coordinates.transpose(0, 2, 3, 1) * obj.extent + obj.center
            maps.append(CoordinateMaps(crop_camera, views, view_weights, points_obj, deviation, *masks.swapaxes(0, 1)))
        return maps

    def _predict_all_views(self, rgb_maps: CoordinateMaps, obj: RigidObject) -> CoordinateMaps:
        return self.predict_maps(self.network, rgb_maps.views, [rgb_maps.crop_camera], [obj])[0]


def needs_all_views(estimate: CoordinateEstimate, config: InferenceConfig) -> bool:
    """Return whether the RGB branch's `estimate` is unconvincing, but not so uncertain that no view will help."""
    if np.exp(estimate.maps.log_deviation) > config.max_coordinate_deviation:
        return False
    return not estimate.poses or estimate.score_pose(estimate.poses[0]) < config.min_rgb_inlier_ratio
