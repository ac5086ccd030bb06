"""Physically based rendering with Mitsuba 3."""

from typing import Any

import drjit
import mitsuba as mi
import numpy as np

from sdpose.cpus import count_usable_cpus
from sdpose.geometry.mesh import Mesh
from sdpose.render.ambient_occlusion import bake_ambient_occlusion
from sdpose.render.scene import QUAD, QUAD_UV, Scene

mi.set_variant("scalar_rgb")  # the vectorized variants would recompile for every scene
HIDDEN_FROM_CAMERA = {"visibility": "secondary"}  # emits light, but camera rays pass through


def trace_scene(scene: Scene, paths: int) -> np.ndarray:
    """Path-trace `scene` with `paths` samples per pixel, as premultiplied sRGB and coverage `(H, W, 4)` in [0, 1]."""
    drjit.set_thread_count(count_usable_cpus())
    camera = scene.camera
    # Mitsuba's x and y point left and up, and its pixels are square, so the scene is rotated and scaled to match.
    axis_scales = np.array([-1, -camera.fy / camera.fx, 1])
    far = float(np.linalg.norm(scene.ground, axis=1).max())
    description: dict = {
        "type": "scene",
        "integrator": {"type": "path", "max_depth": 4},
        "sky": {"type": "constant", "radiance": {"type": "rgb", "value": scene.ambient.tolist()}} | HIDDEN_FROM_CAMERA,
        "sensor": {
            "type": "perspective",
            "fov": float(np.degrees(2 * np.arctan(camera.width / 2 / camera.fx))),
            "principal_point_offset_x": 0.5 - (camera.cx + 0.5) / camera.width,
            "principal_point_offset_y": 0.5 - (camera.cy + 0.5) / camera.height,
            "sampler": {"type": "ldsampler", "sample_count": paths},
            "far_clip": 4 * far,
            "film": {
                "type": "hdrfilm",
                "width": camera.width,
                "height": camera.height,
                "pixel_format": "rgba",
                "rfilter": {"type": "box"},
            },
        },
    }
    for index, light in enumerate(scene.lights):  # large spherical emitters cast soft shadows
        emitter = {"type": "area", "radiance": {"type": "rgb", "value": (light.power * 36).tolist()}}
        center = (scene.ground.mean(0) + 6 * far * light.direction) * axis_scales
        description[f"lamp{index}"] = {
            "type": "sphere",
            "center": center.tolist(),
            "radius": far,
            "emitter": emitter,
        } | HIDDEN_FROM_CAMERA
    textures = {}
    for index, scene_object in enumerate(scene.objects):
        mesh, normals, _ = bake_ambient_occlusion(scene_object.obj)
        base_color: Any = {"type": "mesh_attribute", "name": "vertex_color"}
        fields = {"normals": normals @ scene_object.cam_from_obj.R.T * np.sign(axis_scales)}
        if mesh.texture:
            if scene_object.obj not in textures:
                textures[scene_object.obj] = _make_texture(mesh.texture.image)
            base_color, fields["texcoords"] = textures[scene_object.obj], mesh.texture.uv
        bsdf = {
            "type": "principled",
            "base_color": base_color,
            "roughness": scene_object.roughness,
            "metallic": scene_object.metallic,
        }
        vertices = scene_object.cam_from_obj.apply(mesh.vertices) * axis_scales
        posed_mesh = Mesh(vertices, mesh.faces, scene_object.get_linear_colors(mesh))
        description[f"prop{index}"] = _make_shape(posed_mesh, bsdf, **fields)
    bsdf = {"type": "principled", "base_color": _make_texture(scene.ground_texture), "roughness": 0.7}
    description["ground"] = _make_shape(Mesh(scene.ground * axis_scales, QUAD), bsdf, texcoords=QUAD_UV)
    rgba = np.array(mi.render(_load_plugin(description))).clip(0, 1)
    coverage = rgba[..., 3:]
    return np.dstack([(rgba[..., :3] / coverage.clip(1e-3)).clip(0, 1) ** (1 / 2.2) * coverage, coverage])


def _make_shape(mesh: Mesh, bsdf: dict, **fields: np.ndarray) -> "mi.Mesh":
    tensors = {name: mi.TensorXf(values) for name, values in (fields | {"positions": mesh.vertices}).items()}
    shape = mi.Mesh("mesh", mi.TensorXu(mesh.faces), **tensors)  # type: ignore[call-overload, attr-defined]
    shape.add_attribute("vertex_color", mi.TensorXf(np.ascontiguousarray(mesh.albedo)))
    shape.set_bsdf(_load_plugin({"type": "twosided", "bsdf": bsdf}))
    return shape


def _make_texture(image: np.ndarray) -> Any:
    bitmap = mi.Bitmap(np.ascontiguousarray(image[::-1]))
    return _load_plugin({"type": "bitmap", "bitmap": bitmap, "wrap_mode": "clamp"})


def _load_plugin(description: dict) -> Any:
    """Parallel loading never returns if the thread pool has no worker, as on one CPU."""
    return mi.load_dict(description, parallel=False)
