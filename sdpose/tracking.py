"""Video tracking: refine each object's predicted pose, and run the detector only at intervals or after a loss."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sdpose.geometry.boxes import compute_iou
from sdpose.geometry.camera import Camera
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import matrix_to_rotvec, rotvec_to_matrix
from sdpose.inference.backends.onnx import limit_blas_threads
from sdpose.inference.confidence import make_refined_estimate, suppress_duplicates
from sdpose.inference.config import InferenceConfig
from sdpose.inference.recovery import LostObject
from sdpose.inference.refinement import RefinementState
from sdpose.inference.support_plane import apply_support_plane, find_support_plane
from sdpose.inference.types import Detection, Estimate, Observation
from sdpose.pipeline import PoseEstimator, validate_detections

MIN_FOUND_IOU = 0.4  # an estimate that overlaps a lost object's last box by more is that object


@dataclass(frozen=True, eq=False)
class Track:
    """An object's latest `estimate`, and its `velocity` `(6,)` per frame.

    `velocity` is a rotation vector in radians, then the change of the center's `x/z`, `y/z` and `log z`.
    """

    estimate: Estimate
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(6))

    def predict_pose(self) -> Pose:
        """Return `cam_from_obj` in the next frame, at constant velocity."""
        R = rotvec_to_matrix(self.velocity[:3]) @ self.estimate.cam_from_obj.R
        x, y, log_depth = _encode_position(self.estimate) + self.velocity[3:]
        return Pose(R, np.exp(log_depth) * np.array([x, y, 1]) - R @ self.estimate.obj.center)

    def apply_estimate(self, estimate: Estimate, config: InferenceConfig) -> Track:
        """Return the track after the next frame's `estimate`, with an exponentially smoothed velocity."""
        rotation = matrix_to_rotvec(estimate.cam_from_obj.R @ self.estimate.cam_from_obj.R.T)
        measured_velocity = np.append(rotation, _encode_position(estimate) - _encode_position(self.estimate))
        gains = [config.rotation_velocity_gain, config.lateral_velocity_gain, config.depth_velocity_gain]
        return Track(estimate, self.velocity + np.repeat(gains, [3, 2, 1]) * (measured_velocity - self.velocity))


@dataclass
class Tracker:
    """Call it with each frame in order. It reads its thresholds from `estimator.config`.

    An object without a mesh cannot be tracked, and is reported only in frames where the detector runs. One that no
    detector knows starts from a given box, and after a loss is searched for near its last box.
    """

    estimator: PoseEstimator
    tracks: list[Track] = field(default_factory=list, init=False)
    _lost_objects: list[LostObject] = field(default_factory=list, init=False)
    _frames_since_detection: int = field(default=0, init=False)
    _expected_track_count: int = field(default=1, init=False)
    _missing_frame_count: int = field(default=0, init=False)

    def __call__(
        self,
        image: np.ndarray,
        camera: Camera,
        depth: np.ndarray | None = None,
        detections: Sequence[Detection] | None = None,
    ) -> list[Estimate]:
        """Return the poses in the next RGB uint8 frame `image` `(H, W, 3)` of `camera`, by descending score.

        `depth` `(H, W)` is in mm. `detections` replace the detector in this frame, and start tracks.
        """
        observation, config = Observation(image, camera, depth), self.estimator.config
        updates = self._update_tracks(observation)
        tracks = {track.estimate: track for track in updates.values()}
        estimates = list(tracks)

        degraded_tracks = [track for track in self.tracks if _is_degraded(track, updates.get(track), config)]
        track_degraded = not updates or bool(degraded_tracks)
        object_missing = len(updates) < self._expected_track_count
        interval = config.recovery_detection_interval if object_missing else config.detection_interval
        self._frames_since_detection += 1
        is_detection_due = self._frames_since_detection >= interval
        if track_degraded or is_detection_due:
            self._frames_since_detection = 0

        if detections is not None:
            detections = validate_detections(detections)
            estimates += self._estimate_untracked(observation, estimates, detections)
            self._lost_objects = self._select_undetectable([LostObject(detection) for detection in detections])
        else:
            if self.estimator.detectable_objects and (track_degraded or is_detection_due):
                detected = self.estimator.detect(observation.image, observation.camera)
                detected = [d for d in detected if track_degraded or object_missing or not d.spare]
                estimates += self._estimate_untracked(observation, estimates, detected)
            # An unconfirmed track may have the wrong rotation, so it is searched for at the detector's interval too.
            self._lost_objects += self._select_undetectable(
                LostObject(Detection(track.estimate.obj, track.estimate.box), track.estimate.cam_from_obj)
                for track in self.tracks
                if track not in updates
                or track in degraded_tracks
                or (is_detection_due and track.estimate.score <= config.confirmed_track_score)
            )
            estimates += self._recover_lost_objects(observation)

        estimates = suppress_duplicates(estimates, config)
        self._lost_objects = [lost for lost in self._lost_objects if not _is_found(lost.detection, estimates)]
        self.tracks = [tracks.get(estimate) or Track(estimate) for estimate in estimates]
        self._update_expected_track_count()
        return estimates

    @limit_blas_threads()
    def _update_tracks(self, observation: Observation) -> dict[Track, Track]:
        """Map each track whose refined pose still matches `observation` to its successor."""
        config = self.estimator.config
        tracks = [track for track in self.tracks if track.estimate.refined]
        states = [RefinementState(track.estimate.obj, track.predict_pose()) for track in tracks]
        states = self.estimator.refiner.refine(observation, states, config.tracking_iteration_count, config)
        estimates = {
            track: estimate
            for track, state in zip(tracks, states, strict=True)
            if (estimate := _score_track(state, observation.camera)).score
            > max(config.min_score, config.min_track_score)
        }
        plane = find_support_plane(self.estimator.support_plane, observation, list(estimates.values()))
        supported = apply_support_plane(list(estimates.values()), plane)
        return {track: track.apply_estimate(e, config) for track, e in zip(estimates, supported, strict=True)}

    def _select_undetectable(self, lost_objects: Iterable[LostObject]) -> list[LostObject]:
        detectable = self.estimator.detectable_objects
        return [lost for lost in lost_objects if lost.detection.obj not in detectable]

    @limit_blas_threads()
    def _recover_lost_objects(self, observation: Observation) -> list[Estimate]:
        """Try each lost object's last pose at nearby positions, else search its rotations; return those found."""
        config, recovered = self.estimator.config, []
        for lost in list(self._lost_objects):
            states = lost.match_last_pose(self.estimator.refiner, observation, config)
            estimates = [_score_track(state, observation.camera) for state in states]
            estimates = [e for e in estimates if e.score > max(config.min_score, config.confirmed_track_score)]
            estimates = estimates or self.estimator.estimate_poses(observation, lost.select_search_boxes(config))
            lost.frame_count += 1
            if estimates:
                recovered.append(max(estimates, key=lambda estimate: estimate.score))
                self._lost_objects.remove(lost)
        return recovered

    def _estimate_untracked(
        self, observation: Observation, tracked: Sequence[Estimate], detections: Sequence[Detection]
    ) -> list[Estimate]:
        """Estimate poses for the `detections` that no confirmed one of the `tracked` estimates covers."""
        config = self.estimator.config
        confirmed = [estimate for estimate in tracked if estimate.score > config.confirmed_track_score]
        untracked = [d for d in detections if not any(_covers_detection(e, d, config) for e in confirmed)]
        return self.estimator.estimate_poses(observation, untracked)

    def _update_expected_track_count(self) -> None:
        """Raise the count to that of confirmed tracks; lower it once an object is missing for `detection_interval`."""
        config = self.estimator.config
        object_missing = len(self.tracks) < self._expected_track_count
        self._missing_frame_count = self._missing_frame_count + 1 if object_missing else 0
        confirmed_count = sum(track.estimate.score > config.confirmed_track_score for track in self.tracks)
        if self._missing_frame_count > config.detection_interval or confirmed_count > self._expected_track_count:
            self._expected_track_count = max(confirmed_count, 1)


def _score_track(state: RefinementState, camera: Camera) -> Estimate:
    return make_refined_estimate(state, min(state.aligned_fraction, state.quality), camera)


def _is_found(detection: Detection, estimates: Sequence[Estimate]) -> bool:
    return any(e.obj is detection.obj and compute_iou(e.box, detection.box) > MIN_FOUND_IOU for e in estimates)


def _is_degraded(track: Track, successor: Track | None, config: InferenceConfig) -> bool:
    """Return whether a confirmed `track` was lost, or its score fell below `degraded_score_ratio` of its value."""
    if track.estimate.score <= config.confirmed_track_score:
        return False
    return successor is None or successor.estimate.score < config.degraded_score_ratio * track.estimate.score


def _covers_detection(estimate: Estimate, detection: Detection, config: InferenceConfig) -> bool:
    if detection.obj is not estimate.obj:
        return False
    return detection.spare or bool(compute_iou(detection.box, estimate.box) > config.tracked_detection_iou)


def _encode_position(estimate: Estimate) -> np.ndarray:
    """Return the center's `x/z`, `y/z` and `log z`, so that a depth error causes no lateral velocity."""
    x, y, z = estimate.cam_from_obj.apply(estimate.obj.center)
    return np.array([x / z, y / z, np.log(z)])
