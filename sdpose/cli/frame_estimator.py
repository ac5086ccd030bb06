"""Estimating the poses in one frame of `sdpose infer`, with the boxes and depth that its options supply."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sdpose.data.bop_detections import DetectionFile
from sdpose.data.cameras import ResolvedCamera
from sdpose.errors import InputError
from sdpose.inference.types import Detection, Estimate
from sdpose.io.depth import DepthFiles, read_depth
from sdpose.pipeline import PoseEstimator
from sdpose.tracking import Tracker


@dataclass(frozen=True, eq=False)
class Frame:
    """The upright `image` of the file `path`, or of its video frame `index`, after the EXIF `orientation`."""

    path: Path
    index: int | None
    image: np.ndarray
    orientation: int
    resolved_camera: ResolvedCamera


@dataclass
class FrameEstimator:
    """Runs `estimator`, or a tracker, on the frames of one source after another."""

    estimator: PoseEstimator
    track: bool = False
    boxes: Sequence[np.ndarray] = ()  # x0, y0, x1, y1 in a source's first frame
    detection_file: DetectionFile | None = None
    depth_files: DepthFiles | None = None
    depth_scale_mm: float | None = None
    has_single_image: bool = False  # whether the command has one image as its only input
    _tracker: Tracker | None = field(default=None, init=False)
    _is_first_frame: bool = field(default=True, init=False)

    def start_source(self) -> None:
        """Discard the tracks of the previous source."""
        self._tracker = Tracker(self.estimator) if self.track else None
        self._is_first_frame = True

    def estimate_poses(self, frame: Frame) -> list[Estimate]:
        """Return the poses in `frame`, the next one of the current source, by descending score."""
        camera = frame.resolved_camera.camera
        if frame.resolved_camera.is_assumed and (self.depth_files or self.estimator.support_plane is not None):
            option = "--depth" if self.depth_files else "--support-plane"
            raise InputError(f"{frame.path} has no known camera, which {option} requires; give one with --camera")
        detections, depth_path = self._find_detections(frame), self._find_depth_path(frame)
        depth = None
        if depth_path is not None:
            depth = read_depth(depth_path, self.depth_scale_mm, frame.image.shape[1::-1], frame.orientation)
        self._is_first_frame = False
        try:
            if self._tracker is not None:
                return self._tracker(frame.image, camera, depth, detections)
            if detections is not None:
                return self.estimator.estimate(frame.image, camera, detections, depth)
            return self.estimator(frame.image, camera, depth)
        except InputError as error:
            raise InputError(f"{frame.path}{f' with {depth_path}' if depth_path else ''}: {error}") from None

    def _find_detections(self, frame: Frame) -> list[Detection] | None:
        """Return the detections that replace the detector's in `frame`, or None if there are none."""
        objects = self.estimator.target_objects or self.estimator.objects
        if self.detection_file is not None:
            labeled_boxes = self.detection_file.find_boxes(frame.path, frame.index, self.has_single_image)
            return [Detection(*labeled_box) for labeled_box in labeled_boxes if labeled_box.obj in objects]
        if not self.boxes or not self._is_first_frame:
            return None
        height, width = frame.image.shape[:2]
        for box in self.boxes:
            if (box[2:] <= 1).any() or (box[:2] >= (width, height)).any():
                raise InputError(f"--box is outside {frame.path} ({width}×{height}); give X0,Y0,X1,Y1 in its pixels")
        return [Detection(obj, box) for box in self.boxes for obj in objects]

    def _find_depth_path(self, frame: Frame) -> Path | None:
        if self.depth_files is None:
            return None
        if frame.index is None:
            return self.depth_files.find_for_image(frame.path)
        return self.depth_files.find_for_frame(frame.index)
