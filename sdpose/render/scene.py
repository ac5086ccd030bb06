"""The renderer-independent description of a scene. All geometry is in the camera frame."""

from dataclasses import dataclass

import numpy as np

from sdpose.geometry.camera import Camera
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.pose import Pose

# Faces and texture coordinates of the ground quadrilateral.
QUAD = np.array([[0, 1, 2], [0, 2, 3]])
QUAD_UV = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass(frozen=True)
class SceneObject:
    """An object with its pose and its metallic-roughness material."""

    obj: RigidObject
    cam_from_obj: Pose
    paint: np.ndarray  # sRGB (3,), used if the mesh has no colors
    roughness: float
    metallic: float

    def get_linear_colors(self, mesh: Mesh) -> np.ndarray:
        """Return the linear RGB vertex colors `(V, 3)` of `mesh`, a remeshed copy of the object's; 1 if textured."""
        if mesh.texture:
            return np.ones(mesh.vertices.shape)
        return np.broadcast_to((self.paint if mesh.colors is None else mesh.albedo) ** 2.2, mesh.vertices.shape)


@dataclass(frozen=True)
class DirectionalLight:
    """A light at infinity."""

    direction: np.ndarray  # unit vector towards the light
    power: np.ndarray  # linear RGB; at 1, a white surface that faces the light renders white


@dataclass(frozen=True)
class Scene:
    """Everything that a renderer needs for one image."""

    camera: Camera
    objects: list[SceneObject]
    lights: list[DirectionalLight]
    ambient: np.ndarray  # linear RGB (3,)
    ground: np.ndarray  # corners (4, 3), in mm
    up: np.ndarray  # the ground's unit normal
    ground_texture: np.ndarray  # RGB uint8
    backdrop: np.ndarray  # the image behind the rendered geometry
