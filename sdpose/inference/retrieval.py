"""Domain-translated retrieval: translate a crop, compute its descriptor, and find the nearest templates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from sdpose.data.model_directory import ModelDirectory
from sdpose.data.network_spec import TEMPLATE_SIZE
from sdpose.data.objects import read_object, simplify_object
from sdpose.errors import InputError
from sdpose.geometry.boxes import unproject_box, validate_box
from sdpose.geometry.camera import Camera
from sdpose.geometry.crop_camera import DIAMETER_CROP_SCALE, CropCamera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import compute_geodesic_angle_deg, make_roll_rotation
from sdpose.inference.backends.interface import Network
from sdpose.inference.backends.onnx import limit_blas_threads
from sdpose.inference.backends.selection import select_backend
from sdpose.inference.confidence import apply_logistic_model, compute_detection_logit, compute_logit
from sdpose.inference.config import InferenceConfig
from sdpose.inference.templates import Templates, compute_descriptors
from sdpose.inference.types import CoarseEstimate, Detection, Diagnostics, Observation, Panel
from sdpose.render.reference import render_template

COARSE_ROLLS_RAD = np.radians(np.arange(0, 360, 30))
FINE_ROLL_OFFSETS_RAD = np.radians([-15, -10, -5, 5, 10, 15])  # from the best coarse roll
DEFAULT_MATCH_COUNT = 5
NEIGHBOR_COUNT = 16  # matches whose rotations are averaged
SOFTMAX_TEMPERATURE = 0.025  # of the neighbor weights, in squared descriptor distance
MAX_NEIGHBOR_ANGLE_DEG = 25  # from the best match
REFINED_SCORE_WEIGHTS = (4.6, 0.55, 3.7, -2.8)  # fitted with an inlier ratio in place of the template term
BOX_DIAGONAL_CROP_SCALE = 0.92  # the first crop's side over the box diagonal


@dataclass(frozen=True, eq=False)
class Match:
    """A template of `obj`, rolled to match the crop. `R` `(3, 3)` is its rotation in the crop frame."""

    obj: RigidObject = field(repr=False)
    R: np.ndarray
    distance: float  # squared descriptor distance, trained to approximate radians
    contour: np.ndarray = field(repr=False)  # (16, 2) in mm from the object's center

    def render_image(self) -> np.ndarray:
        """Return the template `(S, S, 3)` in [0, 1], or its filled contour `(S, S)` if `obj` has no mesh."""
        if self.obj.mesh is not None:
            return render_template(self.obj, self.R)[..., :3]
        polygon = TEMPLATE_SIZE * (self.contour / self.obj.diameter / DIAMETER_CROP_SCALE + 0.5)
        return cv2.fillPoly(np.zeros((TEMPLATE_SIZE, TEMPLATE_SIZE), np.float32), [polygon.astype(np.int32)], (0.5,))


@dataclass(frozen=True, eq=False)
class RetrievalResult:
    """The result for one `crop`. It and its `translated` version are `(S, S, C)` in [0, 1]."""

    crop: np.ndarray = field(repr=False)
    translated: np.ndarray = field(repr=False)
    matches: list[Match]  # by ascending distance
    R: np.ndarray  # the weighted mean rotation of the nearest templates, in the crop frame

    @property
    def obj(self) -> RigidObject:
        """The object of the nearest template."""
        return self.matches[0].obj


@dataclass(frozen=True, eq=False)
class RetrievalEstimate(CoarseEstimate):
    """One hypothesis, from the nearest templates in `result`."""

    result: RetrievalResult
    descriptor_distance_scale: float

    def score_pose(self, cam_from_obj: Pose) -> float:
        """Return a Gaussian of the nearest template's distance, which does not depend on `cam_from_obj`."""
        return float(np.exp(-((self.result.matches[0].distance / self.descriptor_distance_scale) ** 2)))

    def compute_refined_confidence(self, cam_from_obj: Pose, quality: float, aligned_fraction: float) -> float:
        """Return the score of the refined `cam_from_obj`, from `quality`, the detection and the nearest template."""
        features = [compute_logit(quality), compute_detection_logit(self.detection), self.score_pose(cam_from_obj)]
        return apply_logistic_model(REFINED_SCORE_WEIGHTS, features)

    def compute_contours(self, cam_from_obj: Pose) -> list[np.ndarray]:
        """Return the nearest template's contour, placed at the object's center under `cam_from_obj`."""
        offsets = np.pad(self.result.matches[0].contour, ((0, 0), (0, 1)))
        return [cam_from_obj.apply(self.detection.obj.center) + offsets]

    def build_diagnostics(self) -> Diagnostics:
        """Return the crop, its translation and the nearest templates."""
        result = self.result
        templates = [Panel(f"{match.obj.name} {match.distance:.2f}", match.render_image()) for match in result.matches]
        panels = [Panel("crop", result.crop), Panel("translated", result.translated), *templates]
        return Diagnostics("retrieved", panels, [])


@dataclass
class Retriever:
    """The coarse estimator that retrieves templates. Call it with an RGB image, its camera and a box."""

    model: ModelDirectory
    objects: list[RigidObject]
    translator: Network | None
    descriptor: Network
    templates: Templates

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        meshes: str | Path | None = None,
        device: str = "auto",
        backend: str = "auto",
    ) -> Retriever:
        """Load the retrieval model directory `model`, by default the pretrained one, with `backend` on `device`.

        `meshes` is a directory with the `obj_<id>.ply` files that the model lacks.
        """
        directory = ModelDirectory.open(model, "retrieval")
        load_network = select_backend(device, backend).load_network
        return cls(
            directory,
            directory.load_objects([] if meshes is None else [Path(meshes)]),
            load_network(directory, "translator") if "translator.onnx" in directory.files else None,
            load_network(directory, "descriptor"),
            Templates.from_bytes(directory.read("templates.npz")),
        )

    @property
    def channels(self) -> int:
        """The channel count of a crop: 3 for RGB, 4 for RGB-D."""
        return self.model.networks["channels"]

    def add(self, mesh: str | Path, units: str | None = None, color: str | None = None) -> RigidObject:
        """Add templates of the file `mesh`, read with `units` and `color`, in memory; return the new object."""
        obj_id = max(obj.obj_id for obj in self.objects) + 1
        obj = simplify_object(read_object(Path(mesh), obj_id, units, color))
        self.templates = self.templates.add_object(obj, self.descriptor, self.channels)
        self.objects.append(obj)
        return obj

    def __call__(
        self,
        image: np.ndarray,
        camera: Camera,
        box: Sequence[float],
        k: int = DEFAULT_MATCH_COUNT,
        obj: RigidObject | None = None,
    ) -> tuple[Pose, RetrievalResult]:
        """Return `cam_from_obj` and the `k` nearest templates for `box` `x0, y0, x1, y1` in `image` `(H, W, 3)`.

        `obj` restricts the search to one object's templates.
        """
        return self._retrieve_pose(Observation(image, camera), validate_box(box), k, obj)

    def estimate_coarse_poses(
        self, observation: Observation, detections: Sequence[Detection], config: InferenceConfig
    ) -> list[RetrievalEstimate]:
        """Return one hypothesis for each of `detections`, in order."""
        estimates = []
        for detection in detections:
            pose, result = self._retrieve_pose(observation, detection.box, DEFAULT_MATCH_COUNT, detection.obj)
            estimates.append(RetrievalEstimate(detection, [pose], result, config.descriptor_distance_scale))
        return estimates

    def match(
        self, crop: np.ndarray, k: int = DEFAULT_MATCH_COUNT, obj: RigidObject | None = None, upright: bool = False
    ) -> RetrievalResult:
        """Translate `crop` `(64, 64, C)` in [0, 1] and find its `k` nearest templates, of `obj` if given.

        All rolls are searched unless `upright` is set.
        """
        if crop.shape != (TEMPLATE_SIZE, TEMPLATE_SIZE, self.channels) or crop.dtype.kind != "f":
            expected_shape = f"{TEMPLATE_SIZE}×{TEMPLATE_SIZE}×{self.channels}"
            raise InputError(f"crop is {crop.dtype} {crop.shape}; give {expected_shape} floats in [0, 1]")
        if k < 1:
            raise InputError(f"k is {k}; request at least 1 template")
        crop = translated = crop.astype(np.float32)
        if self.translator is not None:
            translated = self.translator(image=crop.transpose(2, 0, 1)[None])[0][0].transpose(1, 2, 0).copy()
        matches = self.find_nearest_templates(translated, max(k, NEIGHBOR_COUNT), obj, upright)
        return RetrievalResult(crop, translated, matches[:k], average_rotations(matches[:NEIGHBOR_COUNT]))

    @limit_blas_threads()
    def find_nearest_templates(
        self, clean_crop: np.ndarray, k: int, obj: RigidObject | None = None, upright: bool = False
    ) -> list[Match]:
        """Like `match` for a `clean_crop` that needs no translation; return `k` matches by ascending distance."""
        object_indices = [
            index for index, candidate in enumerate(self.objects) if obj is None or candidate.obj_id == obj.obj_id
        ]
        descriptors = np.concatenate([self.templates.descriptors[index] for index in object_indices])
        squared_norms = np.einsum("ij,ij->i", descriptors, descriptors)

        def compute_distances(rolls: np.ndarray) -> np.ndarray:
            queries = compute_descriptors(self.descriptor, [remove_roll(clean_crop, roll) for roll in rolls])
            return -2 * queries @ descriptors.T + squared_norms + np.square(queries).sum(1, keepdims=True)

        rolls = np.zeros(1) if upright else COARSE_ROLLS_RAD
        distances = compute_distances(rolls)
        if not upright:
            fine_rolls = rolls[distances.min(1).argmin()] + FINE_ROLL_OFFSETS_RAD
            rolls = np.append(rolls, fine_rolls)
            distances = np.vstack([distances, compute_distances(fine_rolls)])

        # A small superset of the k nearest entries, which avoids sorting the whole matrix.
        candidates = np.flatnonzero(distances <= np.sort(distances.min(0))[:k][-1])
        shape = len(rolls), len(object_indices), len(self.templates.rotations)
        matches = []
        for flat_index in candidates[distances.flat[candidates].argsort()[:k]]:
            roll_index, subset_index, template_index = np.unravel_index(flat_index, shape)
            object_index = object_indices[subset_index]
            matched_object = self.objects[object_index]
            roll = make_roll_rotation(float(rolls[roll_index]))
            R = roll @ self.templates.rotations[template_index]
            contour = self.templates.contours[object_index][template_index] @ roll[:2, :2].T * matched_object.diameter
            matches.append(Match(matched_object, R, max(float(distances.flat[flat_index]), 0), contour))
        return matches

    def _retrieve_pose(
        self, observation: Observation, box: np.ndarray, k: int, obj: RigidObject | None
    ) -> tuple[Pose, RetrievalResult]:
        if self.channels != 3:
            raise InputError(f"{self.model.path} is an RGB-D model; pass RGB-D crops to `match`")
        box_rays = unproject_box(box, observation.camera)
        sides = box[2:] - box[:2]
        # The first crop takes its scale from the box. The second is framed like the templates.
        crop_scale = BOX_DIAGONAL_CROP_SCALE * np.hypot(*sides) / sides.max()
        crop_camera = CropCamera.from_points(box_rays, TEMPLATE_SIZE, crop_scale)
        for _ in range(2):
            crop = crop_camera.warp_image(observation.image, observation.camera) / np.float32(255)
            result = self.match(crop, k, obj)
            cam_from_crop = crop_camera.crop_from_cam.inverse()
            center_crop = _estimate_center(result.matches[0].contour, crop_camera.crop_from_cam.apply(box_rays))
            center_cam = cam_from_crop.apply(center_crop)
            R = cam_from_crop.R @ result.R
            crop_camera = CropCamera.from_center(center_cam, result.obj.diameter, TEMPLATE_SIZE)
        return Pose(R, center_cam - R @ result.obj.center), result


def remove_roll(crop: np.ndarray, roll: float) -> np.ndarray:
    """Rotate `crop` `(S, S, C)` of an object under `make_roll_rotation(roll) @ R` into its crop under `R`."""
    transform = cv2.getRotationMatrix2D(((TEMPLATE_SIZE - 1) / 2,) * 2, float(np.degrees(roll)), 1)
    return cv2.warpAffine(crop, transform, (TEMPLATE_SIZE, TEMPLATE_SIZE))


def average_rotations(matches: Sequence[Match]) -> np.ndarray:
    """Return the weighted mean rotation `(3, 3)` of the `matches` near the first one, modulo symmetry."""
    from scipy.spatial.transform import Rotation  # slow to import, and SD-Pose models do not need it

    best = matches[0]
    neighbors = [match for match in matches if match.obj is best.obj]
    equivalents = np.array([match.R for match in neighbors])[:, None] @ best.obj.symmetries[:, :3, :3]
    rotations = equivalents[np.arange(len(neighbors)), compute_geodesic_angle_deg(equivalents, best.R).argmin(1)]
    weights = np.exp((best.distance - np.array([match.distance for match in neighbors])) / SOFTMAX_TEMPERATURE)
    weights *= compute_geodesic_angle_deg(rotations, best.R) < MAX_NEIGHBOR_ANGLE_DEG
    return Rotation.from_matrix(rotations).mean(weights).as_matrix()


def _estimate_center(contour: np.ndarray, box_rays: np.ndarray) -> np.ndarray:
    """Return the center `(3,)` in mm at which `contour` `(N, 2)` in mm has the bounding box of `box_rays` `(4, 3)`."""
    xy = box_rays[:, :2] / box_rays[:, 2:]
    depth = np.hypot(*np.ptp(contour, axis=0)) / np.hypot(*np.ptp(xy, axis=0))
    return np.append((depth * (xy.min(0) + xy.max(0)) - contour.min(0) - contour.max(0)) / 2, depth)
