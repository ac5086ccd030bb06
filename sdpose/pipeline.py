"""The inference pipeline: detect, estimate coarse poses, refine, score."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from sdpose.data.meshes import MeshOption
from sdpose.data.model_directory import ModelDirectory
from sdpose.data.objects import read_objects, simplify_object
from sdpose.errors import InputError
from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.plane import Plane
from sdpose.inference.ambiguities import resolve_flips
from sdpose.inference.backends.onnx import limit_blas_threads
from sdpose.inference.backends.selection import select_backend
from sdpose.inference.confidence import score_estimate, suppress_duplicates
from sdpose.inference.config import InferenceConfig
from sdpose.inference.coordinates import CoordinateEstimator
from sdpose.inference.detector import ObjectDetector
from sdpose.inference.fallbacks import FallbackScheduler
from sdpose.inference.refinement import Refiner
from sdpose.inference.retrieval import Retriever
from sdpose.inference.search import RotationSearch
from sdpose.inference.support_plane import apply_support_plane, find_support_plane, propose_rotations
from sdpose.inference.types import CoarseEstimate, CoarseEstimator, Detection, Estimate, Observation
from sdpose.io.images import validate_image


@dataclass
class PoseEstimator:
    """Call it with an RGB image and its camera. `config` and `target_objects` may be replaced between calls."""

    model: ModelDirectory
    objects: list[RigidObject]
    detector: ObjectDetector | None  # None without a trained model
    coarse_estimator: CoarseEstimator
    refiner: Refiner
    search: RotationSearch
    config: InferenceConfig
    target_objects: Sequence[RigidObject] | None = None  # the subset of `objects` to detect; None means all
    support_plane: Plane | str | None = None  # what the objects rest on; "auto" estimates it in each image

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        meshes: str | Path | None = None,
        device: str = "auto",
        method: str | None = None,
        backend: str = "auto",
    ) -> PoseEstimator:
        """Load the model directory `model`, or the pretrained model of `method`.

        `meshes` is a directory with the `obj_<id>.ply` files that the model lacks. `device` is `auto`, `cpu` or `cuda`,
        and `backend` is `auto`, `onnx` or `torch`.
        """
        directory, selected_backend = ModelDirectory.open(model, method), select_backend(device, backend)
        coarse_estimator: CoarseEstimator
        if directory.networks["method"] == "retrieval":
            coarse_estimator = retriever = Retriever.load(directory.path, meshes, device, backend)
            objects = retriever.objects
        else:
            coarse_estimator = CoordinateEstimator.load(directory, selected_backend)
            objects = directory.load_objects([] if meshes is None else [Path(meshes)])
        # A model without a detector or a refiner uses the pretrained one.
        detector_directory = directory if "detector.onnx" in directory.files else ModelDirectory.open()
        refiner_directory = directory if "refiner.onnx" in directory.files else ModelDirectory.open()
        refiner = Refiner.load(refiner_directory, selected_backend)
        return cls(
            directory,
            objects,
            ObjectDetector.load(detector_directory, objects, selected_backend),
            coarse_estimator,
            refiner,
            RotationSearch(refiner),  # with no up axis: the coarse method fails most on toppled objects
            InferenceConfig.from_model(directory, detector_directory),
        )

    @classmethod
    def from_meshes(
        cls,
        paths: str | Path | Sequence[str | Path],
        units: MeshOption = None,
        color: MeshOption = None,
        up: str | None = None,
        device: str = "auto",
        backend: str = "auto",
    ) -> PoseEstimator:
        """Like `from_objects`, for one object per mesh file in `paths`, read with `units` and `color`."""
        mesh_paths = [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]
        return cls.from_objects(read_objects(mesh_paths, units, color), up, device, backend)

    @classmethod
    def from_objects(
        cls, objects: Sequence[RigidObject], up: str | None = None, device: str = "auto", backend: str = "auto"
    ) -> PoseEstimator:
        """Make an estimator that needs no training: it searches rotations of `objects` in given boxes.

        `up` is the mesh axis (`x`, `y` or `z`) that usually points up. The estimator's `objects` are copies with
        simplified meshes, in the same order.
        """
        if not objects or any(obj.mesh is None for obj in objects):
            raise InputError("the rotation search needs at least one object, each with a mesh; give mesh files")
        objects = [simplify_object(obj) for obj in objects]
        pretrained = ModelDirectory.open()
        model = replace(
            pretrained,
            objects=objects,
            surface_offsets={obj.obj_id: 0.0 for obj in objects},
            camera=None,
            networks=pretrained.networks | {"method": "search"},
        )
        refiner = Refiner.load(pretrained, select_backend(device, backend))
        search = RotationSearch(refiner, up)
        return cls(model, objects, None, search, refiner, search, InferenceConfig())

    def __call__(self, image: np.ndarray, camera: Camera, depth: np.ndarray | None = None) -> list[Estimate]:
        """Return the poses in an RGB uint8 `image` `(H, W, 3)` taken by `camera`, by descending score.

        `depth` `(H, W)` is in mm and registered to `image`; 0 or NaN means no reading.
        """
        observation = Observation(image, camera, depth)
        return self.estimate_poses(observation, self.detect(image, observation.camera))

    @property
    def device(self) -> str:
        """The device and the back end that run the networks, such as `cpu (onnx)`."""
        return self.refiner.backend.description

    @property
    def detectable_objects(self) -> list[RigidObject]:
        """The target objects that the detector knows. If there are none, boxes must be passed to `estimate`."""
        objects = self.objects if self.target_objects is None else self.target_objects
        return [obj for obj in objects if self.detector is not None and obj.obj_id in self.detector.class_indices]

    @limit_blas_threads()
    def detect(self, image: np.ndarray, camera: Camera | None = None) -> list[Detection]:
        """Return the detections in an RGB uint8 `image` `(H, W, 3)`, by descending score.

        `camera` gives the pixel aspect ratio; without it, pixels are assumed to be square.
        """
        if self.detector is None or not self.detectable_objects:
            raise InputError("no detector knows these objects; train one, or give boxes (--box, or `estimate`)")
        image = validate_image(image)
        camera = None if camera is None else Observation(image, camera).camera
        pixel_aspect_ratio = 1.0 if camera is None else camera.fy / camera.fx
        return self.detector.detect_objects(image, self.detectable_objects, self.config, pixel_aspect_ratio)

    def estimate(
        self, image: np.ndarray, camera: Camera, detections: Sequence[Detection], depth: np.ndarray | None = None
    ) -> list[Estimate]:
        """Like calling the estimator, with `detections` from any source."""
        return self.estimate_poses(Observation(image, camera, depth), detections)

    @limit_blas_threads()
    def estimate_poses(self, observation: Observation, detections: Sequence[Detection]) -> list[Estimate]:
        """Return the poses of `detections` in `observation` that reach `min_score`, by descending score.

        Fallback detections are evaluated last, one per object at a time, while they are needed.
        """
        detections = validate_detections(detections)
        config, scheduler = self.config, FallbackScheduler(detections, self.config)
        self._estimate_batch(observation, [detection for detection in detections if not detection.spare], scheduler)
        while fallbacks := scheduler.take_fallbacks():
            self._estimate_batch(observation, fallbacks, scheduler)
        plane = find_support_plane(self.support_plane, observation, scheduler.confident_estimates)
        if plane is not None:
            self._search_resting_poses(observation, plane, scheduler)
        estimates = [estimate for estimate in scheduler.estimates if estimate.score >= config.min_score]
        return apply_support_plane(suppress_duplicates(estimates, config), plane)

    def _estimate_batch(
        self, observation: Observation, detections: Sequence[Detection], scheduler: FallbackScheduler
    ) -> None:
        """Add the estimates of `detections` to `scheduler`. The search takes over where the coarse method fails."""
        config = self.config
        skips_coarse_method = config.max_hypothesis_count == 0 and self.coarse_estimator is not self.search
        coarse_estimates = self.coarse_estimator.estimate_coarse_poses(
            observation, [d for d in detections if not (skips_coarse_method and config.should_refine(d.obj))], config
        )
        scheduler.add_estimates(self._refine_poses(observation, coarse_estimates))
        if self.coarse_estimator is self.search:
            return
        for detection in sorted(detections, key=lambda detection: -detection.score):
            if scheduler.should_search(detection):
                scheduler.add_search_result(detection.obj, self._search_box(observation, detection, scheduler))

    def _search_resting_poses(self, observation: Observation, plane: Plane, scheduler: FallbackScheduler) -> None:
        """Search the boxes that are still without a confident estimate, for the poses that can rest on `plane`."""
        for detection in islice(scheduler.iterate_unresolved(), self.config.max_resting_search_count):
            rotations = propose_rotations(detection.obj, plane)
            scheduler.add_estimates(self._search_box(observation, detection, scheduler, rotations))

    def _search_box(
        self,
        observation: Observation,
        detection: Detection,
        scheduler: FallbackScheduler,
        rotations: np.ndarray | None = None,
    ) -> list[Estimate]:
        """Return the search's estimate, if any. Its `coarse` stays the coarse method's, where that had a pose."""
        search_estimate = self.search.search_box(observation, detection, self.config, rotations)
        coarse = scheduler.find_coarse_estimate(detection) or search_estimate
        return [replace(estimate, coarse=coarse) for estimate in self._refine_poses(observation, [search_estimate])]

    def _refine_poses(self, observation: Observation, coarse_estimates: Sequence[CoarseEstimate]) -> list[Estimate]:
        """Return a refined and scored estimate for each of `coarse_estimates` that has a pose."""
        config = self.config
        coarse_estimates = [coarse for coarse in coarse_estimates if coarse.poses]
        states = self.refiner.refine_hypotheses(observation, coarse_estimates, config)
        return [
            score_estimate(coarse, resolve_flips(self.refiner, observation, state, config), observation, config)
            for coarse, state in zip(coarse_estimates, states, strict=True)
        ]

    @property
    def min_score(self) -> float:
        """The minimum score of a returned estimate: `config.min_score`."""
        return self.config.min_score

    @min_score.setter
    def min_score(self, value: float) -> None:
        self.config = replace(self.config, min_score=value)

    @property
    def rounds(self) -> int:
        """The maximum number of refinement iterations, or 0 for coarse poses: `config.max_iteration_count`."""
        return self.config.max_iteration_count

    @rounds.setter
    def rounds(self, value: int) -> None:
        self.config = replace(self.config, max_iteration_count=value)

    @property
    def hypotheses(self) -> int:
        """The maximum number of hypotheses per detection: `config.max_hypothesis_count`."""
        return self.config.max_hypothesis_count

    @hypotheses.setter
    def hypotheses(self, value: int) -> None:
        self.config = replace(self.config, max_hypothesis_count=value)


def validate_detections(detections: Iterable[Detection]) -> list[Detection]:
    """Return `detections` as a list; raise `InputError` if it holds anything else, such as bare boxes."""
    if isinstance(detections, Iterable):
        detections = list(detections)
        if all(isinstance(detection, Detection) for detection in detections):
            return detections
    raise InputError(f"detections is {reprlib.repr(detections)}; give a list of Detection(obj, box)")
