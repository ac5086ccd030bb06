"""A BOP split as fixed-size records: one crop per instance, and tiles for the detector."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from sdpose.geometry.camera import Camera
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.objects import RigidObject
from sdpose.training.data.bop_source import BopSource
from sdpose.training.data.record_store import RecordStore, write_missing_files
from sdpose.training.data.view_cache import compute_support_points, make_view_dtype, quantize_depth

CROP_SIZE_PX = 160
CROP_SCALE = 1.7  # the crop's side over the object's width
MAX_ROLL_RAD = 0.4  # small, because the split's cameras already roll
TILE_SIZE_PX = 256
TILE_FILE_COUNT = 7
MAX_TILE_OBJECT_COUNT = 16
TILE_DTYPE = np.dtype(
    [
        ("maps", np.uint8, (4, TILE_SIZE_PX, TILE_SIZE_PX)),  # RGB, and the 1-based index of each pixel's instance
        ("boxes", np.float32, (MAX_TILE_OBJECT_COUNT, 4)),
        ("labels", np.int64, MAX_TILE_OBJECT_COUNT),
    ]
)


def cache_split(split: BopSource, directory: Path, seed: int) -> tuple[RecordStore, RecordStore]:
    """Write what `directory` lacks; return the instance crops, with one file per available label, and the tiles."""
    crops = RecordStore([directory / f"cuts{label}.npy" for label in split.available_labels])
    tiles = RecordStore([directory / f"tiles{index}.npy" for index in range(TILE_FILE_COUNT)])
    factories = [partial(_crop_instances, split.directory, split.objects, label) for label in split.available_labels]
    factories += [
        partial(_crop_tiles, split.directory, split.objects, np.random.default_rng([seed, index]))
        for index in range(TILE_FILE_COUNT)
    ]
    write_missing_files(crops.paths + tiles.paths, factories, "crop")
    return crops, tiles


def _crop_instances(directory: Path, objects: list[RigidObject], label: int) -> np.ndarray:
    """Every instance of one object, as a view with the channels of `BopSource.crop_instance` followed by depth."""
    split, obj = BopSource(directory, objects, torch.device("cpu")), objects[label]
    views = np.zeros(len(split.instances[label]), make_view_dtype(CROP_SIZE_PX, 9))
    for view, (frame, index) in zip(views, split.instances[label], strict=True):
        cam_from_obj = frame.instances[index].cam_from_obj
        center = cam_from_obj.apply(obj.center)
        distance = float(np.linalg.norm(center))
        crop_from_cam = CropCamera.from_center(center, obj.diameter, CROP_SIZE_PX).crop_from_cam
        xy = Camera(1, 1, 0, 0).project((crop_from_cam @ cam_from_obj).apply(obj.require_mesh().support_points))
        focal = 1 / CROP_SCALE / np.abs(xy).max()
        camera = Camera.from_focal_length(focal * CROP_SIZE_PX / 2, CROP_SIZE_PX, CROP_SIZE_PX)
        maps, depth, R, *_ = split.crop_instance(frame, index, CropCamera(camera, crop_from_cam))
        view["maps"] = np.dstack([255 * maps + 0.5, quantize_depth(depth, distance, obj.diameter)]).transpose(2, 0, 1)
        view["R"], view["distance"], view["focal"], view["roll"] = R, distance, focal, MAX_ROLL_RAD
        view["outline"] = compute_support_points(focal * xy)
    return views


def _crop_tiles(directory: Path, objects: list[RigidObject], rng: np.random.Generator) -> np.ndarray:
    """One file's part of two tiles per frame."""
    split = BopSource(directory, objects, torch.device("cpu"))
    tiles = np.zeros(2 * len(split.frames) // TILE_FILE_COUNT + 1, TILE_DTYPE)
    for tile in tiles:
        window = split.crop_window(TILE_SIZE_PX, rng)
        tile["maps"][:3] = 255 * window.image.numpy() + 0.5
        for index in range(min(len(window.labels), MAX_TILE_OBJECT_COUNT)):
            tile["maps"][3][window.masks[index].numpy()] = index + 1
            tile["boxes"][index], tile["labels"][index] = window.boxes[index].numpy(), window.labels[index].numpy()
    return tiles
