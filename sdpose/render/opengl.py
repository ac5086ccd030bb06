"""Headless rendering with pyrender. A process must not fork after it has rendered."""

import os
import sys
from functools import cache

import cv2
import numpy as np

from sdpose.geometry.camera import Camera
from sdpose.geometry.pose import Pose
from sdpose.geometry.rotations import align_vectors
from sdpose.render.ambient_occlusion import bake_ambient_occlusion
from sdpose.render.rasterizer import prepare_mesh
from sdpose.render.scene import QUAD, QUAD_UV, Scene, SceneObject

if sys.platform == "linux":
    os.environ.setdefault("PYOPENGL_PLATFORM", "egl")

import pyrender

GRID_RESOLUTIONS = (16, 24, 34, 48, 68, 96)  # the levels of detail, in cells per diameter
MAX_CELL_SIZE_PX = 2.5


def to_opengl_matrix(cam_from_node: Pose) -> np.ndarray:
    """Convert `cam_from_node` to a node matrix `(4, 4)` in OpenGL's camera frame (-z forward, y up)."""
    return np.diag([1.0, -1, -1, 1]) @ cam_from_node.as_matrix()


def render_scene(scene: Scene) -> np.ndarray:
    """Render `scene` with lights and shadows, as premultiplied sRGB and coverage `(H, W, 4)` in [0, 1]."""
    gl_scene = pyrender.Scene(bg_color=[0.0] * 4, ambient_light=scene.ambient)
    camera = scene.camera
    objects = {item.obj for item in scene.objects}
    textures = {obj: _make_texture(texture.image) for obj in objects if (texture := obj.require_mesh().texture)}
    for item in scene.objects:
        primitive = _make_primitive(item, camera, textures.get(item.obj))
        gl_scene.add(pyrender.Mesh([primitive]), pose=to_opengl_matrix(item.cam_from_obj))
    material = pyrender.MetallicRoughnessMaterial(
        baseColorTexture=_make_texture(scene.ground_texture), metallicFactor=0.0, roughnessFactor=0.9, doubleSided=True
    )
    ground = pyrender.Primitive(
        scene.ground, np.tile(scene.up, (4, 1)), texcoord_0=QUAD_UV, indices=QUAD, material=material
    )
    gl_scene.add(pyrender.Mesh([ground]), pose=to_opengl_matrix(Pose()))
    for light in scene.lights:  # a light shines along its own -z
        gl_light = pyrender.DirectionalLight(light.power / light.power.max(), np.pi * float(light.power.max()))
        gl_scene.add(gl_light, pose=to_opengl_matrix(Pose(align_vectors(np.eye(3)[2], light.direction))))
    far = float(np.linalg.norm(scene.ground, axis=1).max()) * 2
    # pyrender has its origin at the corner of the first pixel, not at its center.
    gl_scene.add(pyrender.IntrinsicsCamera(camera.fx, camera.fy, camera.cx + 0.5, camera.cy + 0.5, far / 200, far))
    renderer = _get_renderer()
    renderer.viewport_width, renderer.viewport_height = camera.width, camera.height
    rgba, _ = renderer.render(gl_scene, pyrender.RenderFlags.RGBA | pyrender.RenderFlags.SHADOWS_DIRECTIONAL)
    return rgba / np.float32(255)


def _make_primitive(item: SceneObject, camera: Camera, texture: pyrender.Texture | None) -> pyrender.Primitive:
    """Software OpenGL spends its time per triangle, so the mesh is only as fine as `camera` can resolve."""
    diameter_px = max(camera.fx, camera.fy) * item.obj.diameter / max(item.cam_from_obj.apply(item.obj.center)[2], 1e-3)
    resolution = next((count for count in GRID_RESOLUTIONS if diameter_px <= MAX_CELL_SIZE_PX * count), None)
    mesh, normals, ambient_occlusion = bake_ambient_occlusion(item.obj, resolution)
    material = pyrender.MetallicRoughnessMaterial(
        baseColorTexture=texture,
        metallicFactor=0.3 * item.metallic,
        roughnessFactor=item.roughness,
        # Decimation keeps a closed surface closed.
        doubleSided=bool((prepare_mesh(item.obj.require_mesh()).orientations < 1).any()),
    )
    colors = item.get_linear_colors(mesh) * ambient_occlusion[:, None]
    return pyrender.Primitive(
        mesh.vertices,
        normals,
        texcoord_0=mesh.texture and mesh.texture.uv,
        color_0=np.column_stack([colors, np.ones(len(colors))]).astype(np.float32),
        indices=mesh.faces,
        material=material,
    )


def _make_texture(image: np.ndarray) -> pyrender.Texture:
    """OpenGL expects rows aligned to 4 bytes, so the RGB `image` is uploaded as RGBA."""
    clamp = pyrender.constants.GLTF.CLAMP_TO_EDGE
    rgba = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    return pyrender.Texture(sampler=pyrender.Sampler(wrapS=clamp, wrapT=clamp), source=rgba, source_channels="RGBA")


@cache
def _get_renderer() -> pyrender.OffscreenRenderer:
    return pyrender.OffscreenRenderer(1, 1)
