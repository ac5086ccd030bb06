"""Reading the scenes and splits of a dataset in the BOP layout or the `Linemod_preprocessed` layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags

from sdpose.data import bop_layout, linemod
from sdpose.data.bop_layout import DEFAULT_VSD_DELTA_MM, Listing, list_scene_directories
from sdpose.data.bop_units import check_distances
from sdpose.errors import InputError
from sdpose.geometry.camera import Camera
from sdpose.geometry.pose import Pose
from sdpose.io.calibration import parse_camera_matrix
from sdpose.io.depth import read_depth
from sdpose.io.files import read_json, wrap_read_errors
from sdpose.io.images import list_images, open_image

MIN_VISIBLE_FRACTION = 0.1  # BOP does not evaluate less visible instances
INCOMPLETE_MARKER_NAME = ".incomplete"  # present in a scene directory while `sdpose render` writes it


@dataclass(frozen=True)
class Instance:
    """One annotated object in a frame, with its ground-truth pose."""

    obj_id: int
    cam_from_obj: Pose
    visible_fraction: float | None = None  # the unoccluded fraction, if the dataset gives it
    target: bool = True  # whether the instance is evaluated


@dataclass(frozen=True)
class Frame:
    """One image: its file paths, camera and annotated instances. `depth_scale` is in mm per stored unit."""

    scene_id: int
    im_id: int
    image: Path
    camera: Camera
    instances: list[Instance] = field(default_factory=list)
    depth: Path | None = None
    depth_scale: float = 1.0
    vsd_delta_mm: float = DEFAULT_VSD_DELTA_MM  # a surface at most this far behind the measured depth is visible

    @property
    def targets(self) -> list[Instance]:
        """The instances that are evaluated."""
        return [instance for instance in self.instances if instance.target]

    def read_depth(self) -> np.ndarray:
        """Read the depth map `(H, W)` in mm; 0 marks a missing measurement."""
        path = Path(str(self.depth))
        depth_mm = read_depth(path, self.depth_scale, (self.camera.width, self.camera.height))
        check_distances(depth_mm[::8, ::8], path, "depth × depth_scale")
        return depth_mm

    def get_mask_path(self, index: int) -> Path:
        """Return the path of the visible mask of `instances[index]`."""
        return self.image.parent.parent / "mask_visib" / f"{self.image.stem}_{index:06d}.png"


@dataclass(frozen=True)
class Scene:
    """A scene `directory`, with the entries of its camera and annotation files by image id.

    `instances` is None if the scene has no labels.
    """

    directory: Path
    cameras: dict[int, dict]
    instances: dict[int, list[Instance]] | None

    @classmethod
    def read(cls, directory: Path) -> Scene:
        """Read the BOP scene in `directory`. Only `scene_camera.json` is required."""
        if (directory / INCOMPLETE_MARKER_NAME).exists():
            raise InputError(f"{directory} is incomplete; let `sdpose render` finish it, or repeat that command")
        annotations, info = (
            read_json(path) if path.exists() else None
            for path in (directory / "scene_gt.json", directory / "scene_gt_info.json")
        )
        return cls.from_contents(directory, annotations, read_json(directory / "scene_camera.json"), info)

    @classmethod
    def from_contents(cls, directory: Path, annotations: dict | None, cameras: dict, info: dict | None = None) -> Scene:
        """Make a scene from the contents of `scene_gt.json`, `scene_camera.json` and `scene_gt_info.json`."""
        with wrap_read_errors(directory, "a BOP scene"):
            cameras = {int(key): entry for key, entry in cameras.items()}
            if annotations is None:
                return cls(directory, cameras, None)
            instances = {int(key): _parse_instances(rows, (info or {}).get(key)) for key, rows in annotations.items()}
        translations = [instance.cam_from_obj.t for rows in instances.values() for instance in rows]
        check_distances(np.linalg.norm(np.reshape(translations, (-1, 3)), axis=1), directory, "cam_t_m2c")
        return cls(directory, cameras, instances)

    @property
    def im_ids(self) -> list[int]:
        """The sorted ids of the annotated images, or of all images if the scene has no labels."""
        return sorted(self.cameras if self.instances is None else self.instances)

    @cached_property
    def image_paths(self) -> dict[int, Path]:
        """The image files that exist, by image id."""
        return self._list_numbered_images("gray") | self._list_numbered_images("rgb")

    def read_frame(self, im_id: int, vsd_delta_mm: float = DEFAULT_VSD_DELTA_MM) -> Frame:
        """Return the frame `im_id`, a key of `image_paths`. Only the header of its image is read."""
        with open_image(self.image_paths[im_id]) as image:
            width, height = image.size
            if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
                raise InputError(
                    f"{self.image_paths[im_id]} has an EXIF rotation, which makes cam_K and the poses ambiguous; "
                    "store the pixels as they were annotated, without that tag"
                )
        if im_id not in self.cameras:
            raise InputError(f"{self.directory} has no camera for image {im_id}; add it to scene_camera.json")
        with wrap_read_errors(self.directory, "a BOP scene"):
            entry = self.cameras[im_id]
            intrinsics = parse_camera_matrix([float(value) for value in entry["cam_K"]])
            return Frame(
                int(self.directory.name),
                im_id,
                self.image_paths[im_id],
                Camera(*intrinsics._replace(width=width, height=height)),
                (self.instances or {}).get(im_id, []),
                self._depth_paths.get(im_id),
                float(entry.get("depth_scale", 1)),
                vsd_delta_mm,
            )

    @cached_property
    def _depth_paths(self) -> dict[int, Path]:
        return self._list_numbered_images("depth")

    def _list_numbered_images(self, name: str) -> dict[int, Path]:
        paths = list_images(self.directory / name) if (self.directory / name).is_dir() else []
        return {int(path.stem): path for path in paths if path.stem.isdecimal()}


class MissingFrame(NamedTuple):
    """A listed frame that cannot be scored: the ids of its targets, if they are known, and the cause as a clause."""

    obj_ids: set[int]
    cause: str


@dataclass(frozen=True)
class Split:
    """The `frames` of a dataset's split that are evaluated, and why any other listed frame is unusable."""

    name: str  # as in the name of a BOP result file: `test`, or `val-kinect` for the directory `val_kinect`
    frames: list[Frame]
    is_labeled: bool
    target_obj_ids: set[int]  # empty if neither labels nor a target list name any
    missing_frames: list[MissingFrame]

    @classmethod
    def read(cls, root: Path, name: str = "test", list_directory: Path | None = None) -> Split:
        """Read the split `name` of the dataset at `root`.

        The frames are those of the LineMOD split lists in `list_directory` if given, else BOP's test targets if the
        dataset lists any, else all annotated frames.
        """
        result_name, scenes = _read_scenes(root, name, has_lists=list_directory is not None)
        is_labeled = any(scene.instances is not None for scene in scenes.values())
        if list_directory is not None:
            source, listing = list_directory, _make_listing(linemod.read_split_lists(list_directory, name))
        elif (target_path := bop_layout.find_target_file(root, result_name)) is not None:
            source, listing = target_path, bop_layout.read_targets(target_path)
        else:
            source, listing = root, _make_listing({key: scene.im_ids for key, scene in scenes.items()})
        if not listing:
            raise InputError(f"{source} has no {name} frame; check the split and its lists")
        vsd_delta_mm = bop_layout.find_vsd_delta_mm(root)
        frames, missing_frames, target_obj_ids = [], [], set()
        for (scene_id, im_id), target_counts in sorted(listing.items()):
            scene = scenes.get(scene_id)
            instances = (scene.instances or {}).get(im_id) if scene else None
            annotated_counts = Counter(instance.obj_id for instance in instances or [])
            if scene is None or im_id not in scene.image_paths:
                cause = "has no image file"
            elif is_labeled and (instances is None or target_counts - annotated_counts):
                cause = "lacks its ground-truth poses"
            else:
                frame = _mark_targets(scene.read_frame(im_id, vsd_delta_mm), target_counts)
                frames.append(frame)
                target_obj_ids |= set(target_counts) or {target.obj_id for target in frame.targets}
                continue
            # A LineMOD scene has the id of its object.
            obj_ids = set(target_counts or annotated_counts or ([scene_id] if list_directory else []))
            target_obj_ids |= obj_ids
            cause = f"{source} lists image {im_id} of scene {scene_id}, which {cause}"
            missing_frames.append(MissingFrame(obj_ids, cause))
        return cls(result_name, frames, is_labeled, target_obj_ids, missing_frames)

    def require_complete(self, ignored_obj_ids: Set[int] = frozenset()) -> None:
        """Raise `InputError` if a listed frame is missing, unless it has only targets of `ignored_obj_ids`."""
        missing = [frame for frame in self.missing_frames if not frame.obj_ids or frame.obj_ids - ignored_obj_ids]
        if missing:
            raise InputError(
                f"{missing[0].cause} ({len(missing)} listed frame(s) are incomplete); "
                "restore the data, or select a subset with --objects or --split-lists"
            )


def read_frames(root: Path, split: str = "test") -> list[Frame]:
    """Return the frames of `Split.read(root, split)`. Raises `InputError` if a listed frame is missing."""
    contents = Split.read(root, split)
    contents.require_complete()
    return contents.frames


def read_split(directory: Path) -> list[Frame]:
    """Read every frame of the BOP split in `directory` that has both an image and annotations, for training."""
    scenes = [scene for scene in map(Scene.read, list_scene_directories(directory)) if scene.instances]
    return [scene.read_frame(im_id) for scene in scenes for im_id in scene.im_ids if im_id in scene.image_paths]


def _read_scenes(root: Path, name: str, has_lists: bool) -> tuple[str, dict[int, Scene]]:
    """Return the name of the split `name` as in a result file, and its scenes by id."""
    if (directory := linemod.find_preprocessed_directory(root, name)) is not None:
        return name, {
            int(path.name): Scene.from_contents(
                path, *linemod.read_preprocessed_scene(path, None if has_lists else name)
            )
            for path in list_scene_directories(directory)
        }
    name, directory = bop_layout.find_split_directory(root, name)
    return name, {int(path.name): Scene.read(path) for path in list_scene_directories(directory)}


def _make_listing(im_ids_by_scene: Mapping[int, Iterable[int]]) -> Listing:
    return {(scene_id, im_id): Counter() for scene_id, im_ids in im_ids_by_scene.items() for im_id in im_ids}


def _mark_targets(frame: Frame, target_counts: Counter[int]) -> Frame:
    """Apply one entry of a `Listing`. A count of n marks the object's n most visible instances as targets."""
    if not target_counts:
        return frame
    remaining_counts, instances = target_counts.copy(), list(frame.instances)
    for index in np.argsort([-(instance.visible_fraction or 0) for instance in instances], kind="stable"):
        instances[index] = replace(instances[index], target=remaining_counts[instances[index].obj_id] > 0)
        remaining_counts[instances[index].obj_id] -= 1
    return replace(frame, instances=instances)


def _parse_instances(rows: list[dict], info: list[dict] | None) -> list[Instance]:
    fractions = [None] * len(rows) if info is None else [entry["visib_fract"] for entry in info]
    return [
        Instance(int(row["obj_id"]), _parse_pose(row), fraction, fraction is None or fraction >= MIN_VISIBLE_FRACTION)
        for row, fraction in zip(rows, fractions, strict=True)
    ]


def _parse_pose(row: dict) -> Pose:
    R, t = (np.asarray_chkfinite(row[key], float) for key in ("cam_R_m2c", "cam_t_m2c"))
    return Pose(R.reshape(3, 3), t.reshape(3))
