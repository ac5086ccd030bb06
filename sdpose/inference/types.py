"""The values that the stages of inference exchange, and the interface of coarse estimators."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Protocol

import numpy as np

from sdpose.data.cameras import rescale_to_image
from sdpose.errors import InputError
from sdpose.geometry.boxes import validate_box
from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.plane import Plane
from sdpose.geometry.pose import Pose
from sdpose.inference.config import InferenceConfig
from sdpose.inference.uncertainty import (
    COARSE_POSE_ERROR,
    FREE_ROTATION_VARIANCE,
    find_continuous_axes,
    release_rotation_axes,
)
from sdpose.io.images import validate_image

PLAUSIBLE_DEPTH_MM = (50, 20_000)
MIN_PLAUSIBLE_DEPTH_FRACTION = 0.05  # of the readings; the background may be farther
SATURATED_DEPTH = 2**16 - 1  # some sensors mark a missing reading with it
DEPTH_SAMPLE_STRIDE_PX = 4


@dataclass(frozen=True, eq=False)
class Observation:
    """An RGB uint8 `image` `(H, W, 3)`, its `camera`, and an optional registered `depth` map `(H, W)` in mm.

    `depth` is along the optical axis; 0 or NaN means no reading, and is stored as 0. `camera` may be a matrix `(3, 3)`.
    Construction validates the arrays and rescales `camera` to the image size, so that no stage has to.
    """

    image: np.ndarray = field(repr=False)
    camera: Camera
    depth: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        height, width = validate_image(self.image).shape[:2]
        object.__setattr__(self, "camera", rescale_to_image(Camera.from_value(self.camera), (width, height)))
        if self.depth is not None:
            object.__setattr__(self, "depth", _validate_depth(self.depth, (height, width)))


@dataclass(frozen=True, eq=False)
class Detection:
    """The amodal `box` `x0, y0, x1, y1` of `obj`, in pixels from the image's top-left corner, and its `score`."""

    obj: RigidObject
    box: np.ndarray
    score: float = 1.0
    spare: bool = False  # a fallback detection, evaluated only while `obj` has no confident estimate

    def __post_init__(self) -> None:
        if not isinstance(self.obj, RigidObject):
            raise InputError(f"obj is {reprlib.repr(self.obj)}; give one of the estimator's `objects`")
        if not isinstance(self.score, Real) or not 0 <= float(self.score) < np.inf:
            raise InputError(f"score is {reprlib.repr(self.score)}; give a number from 0 to 1")
        object.__setattr__(self, "box", validate_box(self.box))
        object.__setattr__(self, "score", float(self.score))


@dataclass(frozen=True, eq=False)
class Panel:
    """A diagnostic `image`, `(H, W)` or `(H, W, 3)` in [0, 1], and its `caption`."""

    caption: str
    image: np.ndarray = field(repr=False)


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """A coarse method's intermediate images; `pose_caption` labels the coarse pose."""

    pose_caption: str
    input_panels: list[Panel]
    output_panels: list[Panel]


@dataclass(frozen=True, eq=False)
class CoarseEstimate(ABC):
    """The `cam_from_obj` hypotheses for `detection`, most likely first; `poses` is empty if the method failed."""

    detection: Detection
    poses: list[Pose]

    @abstractmethod
    def score_pose(self, cam_from_obj: Pose) -> float:
        """Return how well `cam_from_obj` agrees with the method's evidence, in [0, 1]."""

    @abstractmethod
    def compute_refined_confidence(self, cam_from_obj: Pose, quality: float, aligned_fraction: float) -> float:
        """Return the score in [0, 1] of the refined `cam_from_obj`, given the measures of its `RefinementState`."""

    @abstractmethod
    def compute_contours(self, cam_from_obj: Pose) -> list[np.ndarray]:
        """Approximate the silhouette at `cam_from_obj` without a mesh, as polygons `(N, 3)` in the camera frame."""

    @abstractmethod
    def build_diagnostics(self) -> Diagnostics:
        """Return the method's intermediate images."""

    def compute_confidence(self) -> float:
        """Return the score of `poses[0]` without refinement, in [0, 1]."""
        return self.detection.score * (0.1 + 0.9 * self.score_pose(self.poses[0]))

    def solve_branch_poses(self) -> dict[str, Pose | None]:
        """Return each network branch's own pose by branch name; empty for a method without branches."""
        return {}

    @property
    def view_weights(self) -> dict[str, float]:
        """The weight of each semantic view by name; empty for a method without semantic views."""
        return {}

    @property
    def visible_fraction(self) -> float | None:
        """The unoccluded fraction of the silhouette; None for a method that predicts no masks."""
        return None


class CoarseEstimator(Protocol):
    """A method that computes initial poses from detections."""

    def estimate_coarse_poses(
        self, observation: Observation, detections: Sequence[Detection], config: InferenceConfig
    ) -> Sequence[CoarseEstimate]:
        """Return one coarse estimate for each of `detections`, in order."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """The pose of one object in one image, with a `score` in [0, 1] and a `box` `x0, y0, x1, y1` in pixels.

    `covariance` `(6, 6)` is that of the error `(x, y, z, rx, ry, rz)` in the camera frame: the position of `center` in
    mm, then a rotation vector about it in radians. If it is not given, it is that of a typical coarse pose.
    """

    obj: RigidObject = field(repr=False)
    cam_from_obj: Pose
    score: float
    box: np.ndarray
    refined: bool
    coarse: CoarseEstimate | None = field(default=None, repr=False)  # None if tracked from the previous frame
    covariance: np.ndarray | Any = field(default=None, repr=False)  # never None after construction
    visible_fraction: float | None = None  # of the silhouette; None if neither refiner nor coarse method measures it
    support_plane: Plane | None = field(default=None, repr=False)  # the scene's plane, if one is known
    resting: bool = False  # whether the object rests on `support_plane`, which then constrains the pose

    def __post_init__(self) -> None:
        covariance = self.covariance
        if covariance is None:
            covariance = COARSE_POSE_ERROR.compute_covariance(self.center)
        object.__setattr__(self, "covariance", release_rotation_axes(covariance, self.free_rotation_axes))
        if self.visible_fraction is None and self.coarse is not None:
            object.__setattr__(self, "visible_fraction", self.coarse.visible_fraction)

    @property
    def obj_id(self) -> int:
        """The object's ID in the model."""
        return self.obj.obj_id

    @property
    def name(self) -> str:
        """The object's name."""
        return self.obj.name

    @property
    def center(self) -> np.ndarray:
        """The center `(3,)` of the object's bounding box in the camera frame, in mm."""
        return self.cam_from_obj.apply(self.obj.center)

    @property
    def free_rotation_axes(self) -> np.ndarray:
        """The axes `(N, 3)` of continuous symmetry in the camera frame. No image constrains a rotation about them."""
        return find_continuous_axes(self.obj) @ self.cam_from_obj.R.T

    @property
    def position_std_mm(self) -> float:
        """The expected RMS distance between `center` and its true position."""
        return float(self.covariance[:3, :3].trace() ** 0.5)

    @property
    def rotation_std_deg(self) -> float:
        """The expected RMS angle to the nearest equivalent of the true rotation; free axes do not count."""
        variance = self.covariance[3:, 3:].trace() - FREE_ROTATION_VARIANCE * len(self.free_rotation_axes)
        return float(np.degrees(max(variance, 0) ** 0.5))

    def as_dict(self, world_from_cam: Pose | None = None) -> dict[str, Any]:
        """Return the record that `--json` prints. `world_from_cam`, in mm, adds the pose in that frame, in meters."""
        record = {
            "obj_id": self.obj_id,
            "name": self.name,
            "score": round(self.score, 4),
            "R": self.cam_from_obj.R.round(8).tolist(),
            "t_mm": self.cam_from_obj.t.round(4).tolist(),
            "box": self.box.astype(float).round(1).tolist(),
            "refined": self.refined,
            "covariance": self.covariance.round(10).tolist(),
            "position_std_mm": round(self.position_std_mm, 3),
            "rotation_std_deg": round(self.rotation_std_deg, 3),
            "free_rotation_axes": self.free_rotation_axes.round(6).tolist(),
            "visible_fraction": self.visible_fraction and round(self.visible_fraction, 3),
        }
        if (plane := self.support_plane) is not None:
            record["support_plane"] = {"normal": plane.normal.round(6).tolist(), "offset_mm": round(plane.offset, 3)}
            record["resting"] = self.resting
        if world_from_cam is not None:
            record["world"] = (world_from_cam @ self.cam_from_obj).as_position_quaternion()
        return record


def _validate_depth(depth: Any, shape: tuple[int, int]) -> np.ndarray:
    """Return `depth` as float32 of `shape`, with 0 for every missing reading."""
    try:
        values = np.asarray(depth)
    except ValueError:
        raise InputError("depth has rows of unequal length; give an array (H, W) in mm") from None
    if values.dtype.kind not in "fiu" or values.dtype.itemsize == 1:
        raise InputError(f"depth has dtype {values.dtype}; give an array of mm as floats or 16-bit integers")
    if values.shape not in (shape, (*shape, 1)):
        raise InputError(f"depth has shape {values.shape}, not {shape}; register it to the image")
    values = values.reshape(shape).astype(np.float32)
    values[~((values > 0) & (values < np.inf)) | (values == SATURATED_DEPTH)] = 0
    samples = values[::DEPTH_SAMPLE_STRIDE_PX, ::DEPTH_SAMPLE_STRIDE_PX]
    samples = samples[samples > 0]
    plausible_count = np.count_nonzero((samples > PLAUSIBLE_DEPTH_MM[0]) & (samples < PLAUSIBLE_DEPTH_MM[1]))
    if plausible_count < MIN_PLAUSIBLE_DEPTH_FRACTION * samples.size:
        raise InputError(
            f"the median depth is {np.median(samples):.4g} mm, which is implausible; "
            "give it in mm, or set --depth-scale to the mm per unit (1000 for meters)"
        )
    return values
