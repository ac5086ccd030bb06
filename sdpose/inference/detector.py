"""Multi-scale detection with Mask R-CNN, box voting and non-maximum suppression."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from sdpose.data.model_directory import ModelDirectory
from sdpose.data.objects import find_matching_object
from sdpose.geometry.boxes import compute_iou
from sdpose.geometry.objects import RigidObject
from sdpose.inference.backends.interface import Backend, Network
from sdpose.inference.backends.onnx import make_image_batch
from sdpose.inference.config import InferenceConfig
from sdpose.inference.types import Detection

# Each pass has a factor on the input size, and the range of the longer box side that it finds, in its input's pixels.
PASSES = ((1, (0, np.inf)), (0.4, (56, np.inf)), (0.2, (64, np.inf)))
SMALL_OBJECT_PASS = (1.75, (0, 80))  # it triples the cost, so it runs only if no object's best box is large
MAX_SMALL_BOX_IMAGE_FRACTION = 0.08  # longer side over longer side
MIN_PILE_SCORE_SUM = 3.5  # over the likely detections of one object; false ones seldom reach it
MIN_BOX_SIDE_PX = 2  # shorter side, in image pixels
MIN_BOX_STD = 2  # of 255, in any channel
INPUT_SIZE_MULTIPLE = 32
# Convolutions pad with gray, which makes a plain corner of the image look like an object. A margin moves that away.
DOWNSCALED_MARGIN_PX = 32
MIN_IN_IMAGE_FRACTION = 0.4  # of the area of a box


@dataclass(frozen=True)
class ObjectDetector:
    """A detection network whose input has a longer side of `input_side_px`."""

    network: Network
    input_side_px: int
    class_indices: dict[int, int]  # by object ID, for the objects that the network was trained on

    @classmethod
    def load(cls, model: ModelDirectory, objects: Sequence[RigidObject], backend: Backend) -> ObjectDetector:
        """Load `model`'s detector on `backend`, for those of `objects` that it was trained on."""
        class_indices = {
            obj.obj_id: model.objects.index(model_object)
            for obj in objects
            if (model_object := find_matching_object(obj, model.objects)) is not None
        }
        return cls(backend.load_network(model, "detector"), model.networks["detector_side"], class_indices)

    def detect_objects(
        self,
        image: np.ndarray,
        objects: Sequence[RigidObject],
        config: InferenceConfig,
        pixel_aspect_ratio: float = 1.0,
    ) -> list[Detection]:
        """Return the detections of `objects` in an RGB uint8 `image` `(H, W, 3)`, by descending score.

        `pixel_aspect_ratio` is a pixel's width over its height: `fy / fx`.
        """
        objects = [obj for obj in objects if obj.obj_id in self.class_indices]
        class_indices = [self.class_indices[obj.obj_id] for obj in objects]
        passes = [self._predict_boxes(image, pixel_aspect_ratio, *arguments) for arguments in PASSES]
        boxes, scores = map(np.concatenate, zip(*passes, strict=True))
        is_large = (boxes[:, 2:] - boxes[:, :2]).max(1) > MAX_SMALL_BOX_IMAGE_FRACTION * max(image.shape)
        best_scores, best_large_scores = (s[:, class_indices].max(0, initial=0) for s in (scores, scores[is_large]))
        if not ((best_large_scores == best_scores) & (best_scores > config.max_fallback_score)).any():
            small_boxes, small_scores = self._predict_boxes(image, pixel_aspect_ratio, *SMALL_OBJECT_PASS)
            boxes, scores = np.vstack([boxes[is_large], small_boxes]), np.vstack([scores[is_large], small_scores])
        detections = [
            detection
            for obj, class_index in zip(objects, class_indices, strict=True)
            for detection in select_detections(obj, boxes, scores[:, class_index], config)
            if has_contrast(image, detection.box)
        ]
        return sorted(detections, key=lambda detection: -detection.score)[: config.max_detection_count]

    def _predict_boxes(
        self, image: np.ndarray, pixel_aspect_ratio: float, scale: float, side_range_px: tuple[float, float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes `(N, 4)` in image pixels and the class scores `(N, C)` of one pass."""
        side_px, margin_px = round(scale * self.input_side_px), DOWNSCALED_MARGIN_PX if scale < 1 else 0
        network_input, box_scale = preprocess_image(image, side_px, pixel_aspect_ratio, margin_px)
        input_boxes, scores = self.network(image=network_input)
        longer_sides = (input_boxes[:, 2:] - input_boxes[:, :2]).max(1)
        amodal_boxes = (input_boxes - margin_px) / box_scale
        boxes = amodal_boxes.clip(0, [*image.shape[1::-1]] * 2)
        is_retained = (
            (side_range_px[0] < longer_sides)
            & (longer_sides < side_range_px[1])
            & (compute_iou(boxes, amodal_boxes) > MIN_IN_IMAGE_FRACTION)
            & ((boxes[:, 2:] - boxes[:, :2]).min(1) > MIN_BOX_SIDE_PX)
        )
        return boxes[is_retained], scores[is_retained]


def select_detections(
    obj: RigidObject, boxes: np.ndarray, scores: np.ndarray, config: InferenceConfig
) -> list[Detection]:
    """Return detections of `obj` from `boxes` `(N, 4)` and `scores` `(N,)`, by greedy NMS with box voting.

    Copies in a pile overlap by more than `nms_iou`, so there the suppressed boxes return as fallback detections.
    """
    detections = [
        Detection(obj, box, score, score <= config.max_fallback_score)
        for box, score in _suppress_non_maxima(boxes, scores, config.nms_iou, config)
    ]
    likely_count = sum(detection.score > config.min_second_copy_score for detection in detections)
    if is_pile(detections, config):
        ious = compute_iou(boxes[:, None], np.array([detection.box for detection in detections])).max(1)
        overlapped = _suppress_non_maxima(
            boxes, scores * (1 - ious) * (ious < config.box_voting_iou), config.box_voting_iou, config
        )
        detections += [Detection(obj, box, score, True) for box, score in overlapped]
    fallbacks = sorted((detection for detection in detections if detection.spare), key=lambda d: -d.score)
    max_fallback_count = config.max_fallbacks_per_object * max(likely_count, 1)
    return [detection for detection in detections if not detection.spare] + fallbacks[:max_fallback_count]


def has_contrast(image: np.ndarray, box: np.ndarray) -> bool:
    """Return whether `image` varies within `box` by more than sensor noise does."""
    x0, y0, x1, y1 = box.round().astype(int)
    return bool(cv2.meanStdDev(image[y0:y1, x0:x1])[1].max() > MIN_BOX_STD)


def is_pile(detections: Iterable[Detection], config: InferenceConfig) -> bool:
    """Return whether one object's `detections` indicate many copies."""
    return sum(d.score for d in detections if d.score > config.max_fallback_score) >= MIN_PILE_SCORE_SUM


def _suppress_non_maxima(
    boxes: np.ndarray, scores: np.ndarray, max_iou: float, config: InferenceConfig
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the voted box and the score of each local maximum above `min_detection_score`, by descending score."""
    while scores.max(initial=0) > config.min_detection_score:
        best_index = scores.argmax()
        ious = compute_iou(boxes, boxes[best_index])
        box_voting_weights = scores * (ious >= config.box_voting_iou)
        yield box_voting_weights @ boxes / box_voting_weights.sum(), float(scores[best_index])
        scores = scores * (ious < max_iou)
        scores[best_index] = 0  # terminates for any `max_iou`


def preprocess_image(
    image: np.ndarray, longer_side_px: int, pixel_aspect_ratio: float = 1.0, margin_px: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Resize `image` `(H, W, 3)` to square pixels and `longer_side_px`, and pad it by repeating its edges.

    The padding is `margin_px` on each side, plus what makes the size a multiple of 32.
    Returns the network input `(1, 3, H', W')` and the factors `(4,)` that scale a box from `image` to that input.
    """
    size = np.array(image.shape[1::-1])
    square_size = size * [pixel_aspect_ratio, 1]
    width, height = np.maximum(square_size * longer_side_px / square_size.max(), 1).round().astype(int).tolist()
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:  # much faster than INTER_AREA
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    bottom, right = (margin_px + -(side + 2 * margin_px) % INPUT_SIZE_MULTIPLE for side in (height, width))
    padded = cv2.copyMakeBorder(resized, margin_px, bottom, margin_px, right, cv2.BORDER_REPLICATE)
    return make_image_batch([padded]), np.tile([width, height] / size, 2)
