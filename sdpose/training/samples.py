"""samples.png: the meshes as they were read, and the training images made from them."""

import logging
from pathlib import Path

import numpy as np
import torch
from torchvision.utils import make_grid

from sdpose.data.network_spec import GBUFFER_ALBEDO, GBUFFER_COVERAGE, GBUFFER_NORMAL
from sdpose.geometry.crop_camera import CropCamera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import make_look_at_rotation
from sdpose.io.images import write_image
from sdpose.render.rasterizer import render_gbuffer
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.training.data.batches import Source

TILE_SIZE_PX = 128
COLUMN_COUNT = 8
BACKGROUND_GRAY = 0.9

log = logging.getLogger(__name__)


def write_sample_images(path: Path, objects: list[RigidObject], poses: PoseDistribution, source: Source) -> None:
    """Write each of `objects` in its own colors, upright as in `poses`, above crops and windows from `source`."""
    rng = np.random.default_rng(0)
    meshes = [_render_true_colors(obj, poses) for obj in objects]
    meshes += [torch.full_like(meshes[0], BACKGROUND_GRAY)] * (-len(meshes) % COLUMN_COUNT)
    crops = source.sample_crops(np.arange(4 * COLUMN_COUNT) % len(objects), TILE_SIZE_PX, rng).image[:, :3]
    windows = [window.image for window in source.sample_windows(COLUMN_COUNT // 2, 2 * TILE_SIZE_PX, rng)]
    grid = torch.cat([make_grid(images, COLUMN_COUNT, 0).cpu() for images in (meshes, crops, windows)], 1)
    write_image(path, (255 * grid.permute(1, 2, 0)).round().byte().numpy())
    log.info(f"Sample training images: {path}")


def _render_true_colors(obj: RigidObject, poses: PoseDistribution) -> torch.Tensor:
    mesh, R = obj.require_mesh(), make_look_at_rotation(-1.0, 0.5) @ poses.get_world_from_obj()
    cam_from_obj = Pose(R, np.array([0, 0, 4 * obj.diameter]) - R @ obj.center)
    crop_camera = CropCamera.from_points(cam_from_obj.apply(mesh.support_points), TILE_SIZE_PX, 1.1)
    gbuffer = render_gbuffer(mesh, crop_camera.crop_from_cam @ cam_from_obj, crop_camera.camera)
    shading = 0.6 + 0.4 * np.abs(gbuffer[..., GBUFFER_NORMAL][..., 2:])
    image = gbuffer[..., GBUFFER_ALBEDO] * shading + BACKGROUND_GRAY * (1 - gbuffer[..., GBUFFER_COVERAGE])
    return torch.from_numpy(image).permute(2, 0, 1)
