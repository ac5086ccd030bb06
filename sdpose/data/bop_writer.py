"""Writing a scene in the BOP layout."""

import re
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from sdpose.geometry.camera import Camera
from sdpose.geometry.pose import Pose
from sdpose.io.files import write_atomically, write_json
from sdpose.io.images import write_image

# The relative paths of the files that `SceneWriter` writes, including the temporary files of `write_atomically`.
SCENE_FILE_PATTERN = re.compile(
    r"(rgb|depth|mask|mask_visib|xyz)/(\.\d+\.)?\d{6,}(_\d{6})?\.(jpg|png|npz)|(\.\d+\.)?scene_(camera|gt|gt_info)\.json"
)
EMPTY_BOX = (-1, -1, -1, -1)


class SceneWriter:
    """Writes one scene to `directory`. `scene_gt.json` is written last, so its presence marks a complete scene."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.cameras: dict[int, dict] = {}
        self.annotations: dict[int, list[dict]] = defaultdict(list)
        self.info: dict[int, list[dict]] = defaultdict(list)

    def add_image(self, im_id: int, image: np.ndarray, camera: Camera, depth: np.ndarray) -> None:
        """Write the RGB uint8 `image` `(H, W, 3)` and the `depth` map `(H, W)` in mm of frame `im_id`."""
        depth_scale = 10.0 ** np.ceil(np.log10(max(depth.max(), 1) / 65535))  # finest power of 10 for uint16
        write_image(self.directory / "rgb" / f"{im_id:06d}.jpg", image)
        write_image(self.directory / "depth" / f"{im_id:06d}.png", (depth / depth_scale).round().astype(np.uint16))
        self.cameras[im_id] = {"cam_K": camera.K.ravel().tolist(), "depth_scale": float(depth_scale)}

    def add_instance(
        self,
        im_id: int,
        obj_id: int,
        cam_from_obj: Pose,
        amodal_mask: np.ndarray,
        visible_mask: np.ndarray,
        amodal_pixel_count: int,
        points_obj: np.ndarray | None,
        vertices_uv: np.ndarray | None = None,
    ) -> None:
        """Write the boolean masks `(H, W)` of one instance in frame `im_id`, and record its annotation.

        `amodal_pixel_count` includes pixels outside the image. `points_obj` `(H, W, 3)`, if given, are object
        coordinates in mm. `vertices_uv` `(V, 2)` are the projected vertices, by which `bbox_obj` extends beyond the
        image as in BOP.
        """
        name = f"{im_id:06d}_{len(self.annotations[im_id]):06d}"
        masks = {"mask": amodal_mask.astype(np.uint8), "mask_visib": visible_mask.astype(np.uint8)}
        for subdirectory, mask in masks.items():
            write_image(self.directory / subdirectory / f"{name}.png", 255 * mask)
        if points_obj is not None:
            with write_atomically(self.directory / "xyz" / f"{name}.npz") as temporary_path:
                np.savez_compressed(temporary_path, xyz=(points_obj * amodal_mask[..., None]).astype(np.float32))
        pose = {"cam_R_m2c": cam_from_obj.R.ravel().tolist(), "cam_t_m2c": cam_from_obj.t.tolist()}
        self.annotations[im_id].append({"obj_id": obj_id, **pose})
        boxes = {
            "bbox_obj": _compute_box(masks["mask"], vertices_uv),
            "bbox_visib": _compute_box(masks["mask_visib"]),
        }
        counts = {
            "px_count_all": amodal_pixel_count,
            "px_count_valid": int(amodal_mask.sum()),
            "px_count_visib": int(visible_mask.sum()),
        }
        self.info[im_id].append(
            {**boxes, **counts, "visib_fract": counts["px_count_visib"] / max(amodal_pixel_count, 1)}
        )

    def finish(self) -> None:
        """Write the scene's three JSON files."""
        for name, content in (("camera", self.cameras), ("gt_info", self.info), ("gt", self.annotations)):
            write_json(self.directory / f"scene_{name}.json", content)


def _compute_box(mask: np.ndarray, vertices_uv: np.ndarray | None = None) -> tuple[int, ...]:
    """Return the box `x, y, width, height` of the uint8 `mask`, or that of `vertices_uv` if they leave the image."""
    if vertices_uv is not None and len(vertices_uv):
        first_uv, last_uv = np.ceil(vertices_uv.min(0)), np.floor(vertices_uv.max(0))
        if (first_uv < 0).any() or (last_uv >= mask.shape[::-1]).any():
            return tuple(map(int, (*first_uv, *(last_uv - first_uv + 1))))
    return tuple(cv2.boundingRect(mask)) if mask.any() else EMPTY_BOX
