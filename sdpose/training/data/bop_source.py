"""Training samples from a BOP split, such as `train_pbr` or the output of `sdpose render`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch

from sdpose.data.bop import Frame, Instance, read_split
from sdpose.data.objects import find_matching_object, read_models
from sdpose.errors import InputError
from sdpose.geometry.boxes import project_bounding_box
from sdpose.geometry.camera import Camera
from sdpose.geometry.crop_camera import BOX_CROP_SCALE, CropCamera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.io.images import read_image
from sdpose.render.masks import compute_visible_masks, render_instance_depths
from sdpose.render.rasterizer import render_depth
from sdpose.render.reference import crop_observation, decimate_for_crop, render_clean
from sdpose.synthesis.augmentation import simulate_camera
from sdpose.synthesis.tensors import to_device
from sdpose.training.data.batches import CropBatch, DetectionSample

MAX_CACHED_PIXEL_COUNT = 150_000_000  # a small split is decoded only once
MIN_VISIBLE_FRACTION = 0.2
MIN_MASK_AREA_PX = 60
OBJECT_SIZE_PX = (30, 110)  # in a detector window
BOX_ERROR_STD = 0.08  # relative to the box's size


class BopSource:
    """Crops the images of the split in `directory`. Coordinates, and missing masks, are rendered from its poses.

    `centered` selects the framing, as in `CompositeSource`. With 4 `channels`, only frames with depth are used.
    """

    def __init__(
        self,
        directory: Path,
        objects: list[RigidObject],
        device: torch.device,
        centered: bool = False,
        channels: int = 3,
    ) -> None:
        self.directory, self.objects, self.device = directory, objects, device
        self.centered, self.channels = centered, channels
        self.frames = [frame for frame in read_split(directory) if channels == 3 or frame.depth]
        matches = {obj: find_matching_object(obj, objects) for obj in read_models(directory.parent)}
        self.labels_by_id = {obj.obj_id: objects.index(match) for obj, match in matches.items() if match is not None}
        self.objects_by_id = {obj.obj_id: match or obj for obj, match in matches.items()}
        self.instances: dict[int, list[tuple[Frame, int]]] = {}
        for frame in self.frames:
            for index, instance in enumerate(frame.instances):
                is_visible = instance.visible_fraction is None or instance.visible_fraction > MIN_VISIBLE_FRACTION
                if instance.obj_id in self.labels_by_id and is_visible:
                    self.instances.setdefault(self.labels_by_id[instance.obj_id], []).append((frame, index))
        if not self.instances:
            expected = "the objects with depth" if channels > 3 else "the objects"
            raise InputError(f"{directory} shows none of {expected}; give a split of a dataset with their meshes")
        self.available_labels = list(self.instances)
        pixel_count = max(frame.camera.width * frame.camera.height for frame in self.frames)
        self._read_cached_image = lru_cache(MAX_CACHED_PIXEL_COUNT // pixel_count)(read_image)
        self._pool = ThreadPoolExecutor(torch.get_num_threads())

    def sample_crops(self, labels: np.ndarray, size: int, rng: np.random.Generator) -> CropBatch:
        """Sample one crop of `size` pixels for each object index in `labels`, substituting those the split lacks."""
        labels = resample_missing_labels(labels, self.available_labels, rng)
        rows = self._pool.map(self._sample_crop, labels.tolist(), [size] * len(labels), rng.spawn(len(labels)))
        maps, depth, R, t, focal, principal_point = (
            to_device(column, self.device) for column in zip(*rows, strict=True)
        )
        image, clean, amodal, visible = maps.permute(0, 3, 1, 2).split([self.channels, self.channels, 1, 1], 1)
        image = torch.cat([simulate_camera(image[:, :3].square(), size / 80), image[:, 3:]], 1)
        label = to_device(labels, self.device, np.int64)
        return CropBatch(image, clean, amodal, visible * amodal, depth[:, None], label, R, t, focal, principal_point)

    def sample_windows(self, count: int, size: int, rng: np.random.Generator) -> list[DetectionSample]:
        """Sample `count` windows of `size` pixels, each with random camera effects."""
        windows = list(self._pool.map(self.crop_window, [size] * count, rng.spawn(count)))
        images = simulate_camera(torch.stack([window.image for window in windows]).square(), 0.8)
        return [replace(window, image=image) for window, image in zip(windows, images, strict=True)]

    def crop_instance(self, frame: Frame, index: int, crop_camera: CropCamera) -> tuple[np.ndarray, ...]:
        """Crop instance `index` of `frame`.

        Returns the stacked image, clean render, amodal mask and visible mask `(S, S, 2 * channels + 2)`; then the
        depth, rotation, translation, focal length and principal point.
        """
        instance = frame.instances[index]
        obj, camera = self.objects_by_id[instance.obj_id], crop_camera.camera
        distance = float(np.linalg.norm(instance.cam_from_obj.apply(obj.center)))
        pose, mesh = crop_camera.crop_from_cam @ instance.cam_from_obj, decimate_for_crop(obj.require_mesh())
        clean, depth = render_clean(mesh, pose, camera, distance, obj.diameter), render_depth(mesh, pose, camera)
        if frame.get_mask_path(index).exists():
            visible = crop_camera.warp_image(read_image(frame.get_mask_path(index)), frame.camera)[..., 0] / 255
        elif len(frame.instances) > 1:
            visible = self._render_visible_masks(frame, camera, crop_camera.crop_from_cam)[index]
        else:
            visible = depth > 0
        sensor_data = self._read_cached_image(frame.image), frame.read_depth() if self.channels > 3 else None
        image = crop_observation(*sensor_data, frame.camera, crop_camera, distance, obj.diameter)
        maps = np.dstack([image, clean[..., : self.channels], depth > 0, visible])
        return maps, depth, pose.R, pose.t, np.array(camera.fx), np.array([camera.cx, camera.cy])

    def crop_window(self, size: int, rng: np.random.Generator) -> DetectionSample:
        """Crop a window of `size` pixels around a random instance, scaled so that it spans `OBJECT_SIZE_PX`."""
        frame, index = self._sample_instance(int(rng.choice(self.available_labels)), rng)
        box = self._project_box(frame.instances[index], frame.camera)
        image_size = np.array([frame.camera.width, frame.camera.height])
        scale = np.exp(rng.uniform(*np.log(OBJECT_SIZE_PX))) / max(*(box[2:] - box[:2]), 8)
        side = int(min(size / scale, *image_size))
        corner = (box[:2] + box[2:]) / 2 - side * rng.uniform(0.1, 0.9, 2)
        x, y = corner.clip(0, image_size - side).astype(int).tolist()
        camera = frame.camera.crop(x, y, side, side).resize(size, size)

        def read_window(path: Path) -> np.ndarray:
            return cv2.resize(read_image(path)[y : y + side, x : x + side], (size, size), interpolation=cv2.INTER_AREA)

        mask_paths = [frame.get_mask_path(index) for index in range(len(frame.instances))]
        if all(map(Path.exists, mask_paths)):
            masks = [read_window(path)[..., 0] > 127 for path in mask_paths]
        else:
            masks = list(self._render_visible_masks(frame, camera, Pose()))
        labeled = [
            (instance, mask)
            for instance, mask in zip(frame.instances, masks, strict=True)
            if instance.obj_id in self.labels_by_id and mask.sum() > MIN_MASK_AREA_PX
        ]
        return DetectionSample(
            to_device(read_window(frame.image) / 255, self.device).permute(2, 0, 1),
            to_device([self._project_box(instance, camera) for instance, _ in labeled], self.device).view(-1, 4),
            to_device([mask for _, mask in labeled], self.device, bool).view(-1, size, size),
            to_device([self.labels_by_id[instance.obj_id] for instance, _ in labeled], self.device, np.int64),
        )

    def _sample_instance(self, label: int, rng: np.random.Generator) -> tuple[Frame, int]:
        return self.instances[label][rng.integers(len(self.instances[label]))]

    def _sample_crop(self, label: int, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The crop camera has the position and scale error of a detection."""
        frame, index = self._sample_instance(label, rng)
        obj, cam_from_obj = self.objects[label], frame.instances[index].cam_from_obj
        error = rng.normal(0, BOX_ERROR_STD, 3)
        if self.centered:
            crop_camera = CropCamera.from_center(cam_from_obj.apply(obj.center), obj.diameter * np.exp(error[2]), size)
            crop_camera = crop_camera.apply_roll(rng.normal(0, 0.4))
        else:
            points_cam = cam_from_obj.apply(obj.require_mesh().support_points)
            crop_camera = CropCamera.from_points(points_cam, size, BOX_CROP_SCALE * np.exp(error[2]))
        cx, cy = np.array([crop_camera.camera.cx, crop_camera.camera.cy]) + error[:2] * size / 2
        return self.crop_instance(frame, index, replace(crop_camera, camera=replace(crop_camera.camera, cx=cx, cy=cy)))

    def _project_box(self, instance: Instance, camera: Camera) -> np.ndarray:
        support_points = self.objects_by_id[instance.obj_id].require_mesh().support_points
        return project_bounding_box(instance.cam_from_obj.apply(support_points), camera)

    def _render_visible_masks(self, frame: Frame, camera: Camera, view_from_cam: Pose) -> np.ndarray:
        posed = [(self.objects_by_id[item.obj_id], view_from_cam @ item.cam_from_obj) for item in frame.instances]
        return compute_visible_masks(render_instance_depths(posed, camera))


def resample_missing_labels(labels: np.ndarray, available_labels: list[int], rng: np.random.Generator) -> np.ndarray:
    """Replace each of `labels` that is not in `available_labels` with a random one that is."""
    replacements = rng.choice(available_labels, len(labels))
    return np.where(np.isin(labels, available_labels), labels, replacements)
