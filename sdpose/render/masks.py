"""Instance masks of objects at known poses, independent of the renderer or camera that produced the image."""

from collections.abc import Sequence

import numpy as np

from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose
from sdpose.render.rasterizer import render_depth

PosedObjects = Sequence[tuple[RigidObject, Pose]]
VISIBILITY_WIDTH_PX = 160


def render_instance_depths(posed_objects: PosedObjects, camera: Camera) -> np.ndarray:
    """Render each object's own depth map `(N, H, W)` in mm. Its nonzero pixels are the amodal mask."""
    depths = [render_depth(obj.require_mesh(), cam_from_obj, camera) for obj, cam_from_obj in posed_objects]
    return np.array(depths, np.float32).reshape(-1, camera.height, camera.width)


def compute_visible_masks(depths: np.ndarray) -> np.ndarray:
    """Return the masks `(N, H, W)` of the pixels where each instance is nearest, from `depths` `(N, H, W)`."""
    return (depths > 0) & (depths <= np.where(depths > 0, depths, np.inf).min(0, initial=np.inf))


def compute_visible_fractions(posed_objects: PosedObjects, camera: Camera) -> list[float]:
    """Estimate each object's unoccluded fraction from a low-resolution render."""
    height = max(VISIBILITY_WIDTH_PX * camera.height // camera.width, 1)
    depths = render_instance_depths(posed_objects, camera.resize(VISIBILITY_WIDTH_PX, height))
    return (compute_visible_masks(depths).sum((1, 2)) / (depths > 0).sum((1, 2)).clip(1)).tolist()
