"""Reading another detector's boxes from BOP or COCO detection JSON."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from sdpose.data import linemod
from sdpose.errors import InputError
from sdpose.geometry.objects import RigidObject
from sdpose.io.files import read_json, wrap_read_errors

type Identifier = int | str
type ImageKey = tuple[int | None, Identifier]  # the scene id, if the file has any, and the image id

log = logging.getLogger(__name__)


class LabeledBox(NamedTuple):
    """The `box` `x0, y0, x1, y1` of `obj` in pixels, and its `score` in [0, 1]: the arguments of `Detection`."""

    obj: RigidObject
    box: np.ndarray
    score: float


@dataclass(frozen=True)
class DetectionFile:
    """The boxes in the file `path` by image, and the images' `file_names` where the file gives them."""

    path: Path
    boxes: dict[ImageKey, list[LabeledBox]]
    file_names: dict[ImageKey, tuple[str, ...]]  # path components

    @classmethod
    def read(cls, path: Path, objects: Sequence[RigidObject]) -> DetectionFile:
        """Read a list of BOP or COCO results, or a COCO dataset with `images`, `annotations` and `categories`.

        Only the boxes of `objects` are kept. A category is matched by name, or by id if it or the object has no
        name. A file's only category also matches an only object.
        """
        content = read_json(path)
        with wrap_read_errors(path, "BOP or COCO detections"):
            dataset = content if isinstance(content, dict) else {"annotations": content}
            rows = dataset["annotations"]
            categories = {_parse_id(row["category_id"]): "" for row in rows}
            categories |= {
                _parse_id(entry["id"]): str(entry.get("name") or "") for entry in dataset.get("categories", [])
            }
            objects_by_category = _match_categories(path, categories, objects)
            names: dict[ImageKey, str]
            names = {(None, _parse_id(entry["id"])): entry["file_name"] for entry in dataset.get("images", [])}
            boxes: dict[ImageKey, list[LabeledBox]] = defaultdict(list, {key: [] for key in names})
            for index, row in enumerate(rows):
                scene_id = int(row["scene_id"]) if "scene_id" in row and not names else None
                image_id = row["im_id" if "im_id" in row else "image_id"]
                image_boxes = boxes[scene_id, _parse_id(image_id)]
                box, score = _parse_box(row, f"{path}, detection {index},")
                obj = objects_by_category.get(_parse_id(row["category_id"]))
                if obj is not None and (box[2:] > box[:2]).all() and not float(row.get("iscrowd") or 0):
                    image_boxes.append(LabeledBox(obj, box, score))
            if rows and 0 < max(float(value) for row in rows for value in row["bbox"]) <= 1:
                raise InputError(f"{path} has normalized boxes; write bbox as x, y, width, height in pixels")
            names = names or {key: key[1] for key in boxes if isinstance(key[1], str)}
            return cls(path, dict(boxes), {key: PureWindowsPath(name).parts for key, name in names.items()})

    def find_boxes(self, image: Path, frame_index: int | None = None, is_only_image: bool = False) -> list[LabeledBox]:
        """Return the boxes of the file `image`, or of the video frame `frame_index`, by descending score.

        An image is matched by file name, else by its number and that of its BOP scene directory. If `is_only_image`,
        an image with no number also matches a file that describes one image. Raises `InputError` if the file cannot
        identify the image.
        """
        return self._get_boxes(self._find_image_key(image, frame_index, is_only_image))

    def find_dataset_boxes(self, images: Sequence[Path]) -> list[list[LabeledBox]]:
        """Return `find_boxes` for each of `images`. Raises `InputError` if none matches, or two match one entry."""
        keys = [self._find_image_key(image, None, len(images) == 1) for image in images]
        matched_keys = [key for key in keys if key is not None]
        if self.boxes and not matched_keys:
            raise InputError(f"{self.path} has none of the dataset's images; check its scene_id and image_id")
        if len(set(matched_keys)) < len(matched_keys):
            raise InputError(f"{self.path} does not distinguish the dataset's scenes; add scene_id to each detection")
        return [self._get_boxes(key) for key in keys]

    def _get_boxes(self, key: ImageKey | None) -> list[LabeledBox]:
        return [] if key is None else sorted(self.boxes[key], key=lambda box: -box.score)

    def _find_image_key(self, image: Path, frame_index: int | None, is_only_image: bool) -> ImageKey | None:
        if frame_index is not None:
            keys = [key for key in self.boxes if key[1] == frame_index]
        else:
            keys = self._match_file_name(image) or self._match_number(image, is_only_image)
        if len(keys) > 1:
            raise InputError(
                f"{self.path} has {len(keys)} images that match {image}; "
                "keep the image in its scene directory, or give a file with one scene"
            )
        return keys[0] if keys else None

    def _match_number(self, image: Path, is_only_image: bool) -> list[ImageKey]:
        """Return the images that have the number of `image`, and that of its BOP scene if it is in one."""
        if any(isinstance(key[1], int) for key in self.file_names):  # a COCO dataset lists every image
            raise InputError(f"{self.path} does not list {image} under `images`; run the detector on that image")
        if image.stem.isdecimal():
            scene_name = image.absolute().parent.parent.name
            keys = [key for key in self.boxes if key[1] == int(image.stem)]
            return [key for key in keys if not scene_name.isdecimal() or key[0] in (None, int(scene_name))]
        if self.file_names or not self.boxes:
            return []
        if is_only_image and len(self.boxes) == 1:
            return list(self.boxes)
        raise InputError(
            f"{self.path} identifies images by number, and {image.name} has none; "
            "name each image by its image_id, or list the file names under `images`"
        )

    def _match_file_name(self, image: Path) -> list[ImageKey]:
        """Return the images whose file names share the most trailing path components with `image`."""
        *directories, file_name = image.absolute().parts
        # The extension only breaks ties, since images are often converted after detection.
        ranks = {}
        for key, (*listed_directories, listed_name) in self.file_names.items():
            if image.stem in (listed_name, listed_name.rpartition(".")[0]):
                pairs = zip(reversed(directories), reversed(listed_directories), strict=False)
                mismatch = next((pair for pair in pairs if pair[0] != pair[1]), ("", ""))
                if not all(name.isdecimal() for name in mismatch):  # else the frame of another scene
                    ranks[key] = _count_common_suffix(directories, listed_directories), listed_name == file_name
        return [key for key, rank in ranks.items() if rank == max(ranks.values())]


def _count_common_suffix(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))


def _parse_id(value: Any) -> Identifier:
    """Return `value` as an integer if it spells one, else as a string."""
    text = str(value).strip()
    return int(text.removesuffix(".0")) if text.removesuffix(".0").isdecimal() else text


def _parse_box(row: dict, location: str) -> tuple[np.ndarray, float]:
    """Return the corners `x0, y0, x1, y1` and the score of `row`. `location` names it in errors."""
    box, score = np.array(row["bbox"], float), float(row.get("score", 1))
    # BOP writes -1 four times for an invisible instance.
    if box.shape != (4,) or not np.isfinite(box).all() or (box[2:].min() < 0 and (box != -1).any()):
        raise InputError(f"{location} has the bbox {row['bbox']}; write x, y, width, height in pixels")
    if not 0 <= score <= 1:
        raise InputError(f"{location} has the score {score}; scale the scores to the range 0 to 1")
    return np.concatenate([box[:2], box[:2] + box[2:]]), score


def _match_categories(
    path: Path, categories: dict[Identifier, str], objects: Sequence[RigidObject]
) -> dict[Identifier, RigidObject]:
    """Map the ids of `categories` (names by id; empty if unnamed) to `objects`."""
    matches = {key: obj for key, name in categories.items() if (obj := _find_object(key, name, objects))}
    if not matches and len(categories) == len(objects) == 1:
        return dict(zip(categories, objects, strict=True))
    unmatched_categories = [name or str(key) for key, name in categories.items() if key not in matches]
    unmatched_objects = ", ".join(f"{obj.obj_id} ({obj.name})" for obj in objects if obj not in matches.values())
    if unmatched_categories and not matches:
        raise InputError(f"no category of {path} is one of the objects {unmatched_objects}; use their ids or names")
    if unmatched_categories and unmatched_objects:
        log.warning(f"{path}: ignoring the categories {unmatched_categories}, and none matches {unmatched_objects!r}")
    return matches


def _find_object(category_id: Identifier, name: str, objects: Sequence[RigidObject]) -> RigidObject | None:
    """Return the object of one category. COCO's category 1, "person", must not match an object 1 named "part"."""
    label = (name or str(category_id)).strip().lower()
    by_name = (obj for obj in objects if obj.name.lower() in (label, linemod.resolve_alias(label)))
    if isinstance(number := _parse_id(label.removeprefix("obj_")), int):
        by_id = [obj for obj in objects if obj.obj_id == number]
    else:
        by_id = [obj for obj in objects if obj.obj_id == category_id and obj.name.startswith("obj_")]
    return next(chain(by_name, by_id), None)
