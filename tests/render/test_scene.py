import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from sdpose import Camera
from sdpose.data.meshes import read_mesh
from sdpose.geometry.objects import RigidObject
from sdpose.render.rasterizer import render_depth, render_gbuffer
from sdpose.render.scene import DirectionalLight
from sdpose.synthesis.pose_sampling import PoseDistribution
from sdpose.synthesis.scene_sampling import SceneConfig, sample_scene

WHITE_BACKGROUNDS = np.full((1, 8, 8, 3), 255, np.uint8)


def get_renderer(name):
    if name == "opengl":
        from sdpose.render.opengl import render_scene

        return render_scene
    from sdpose.render.pathtracer import trace_scene

    return lambda scene: trace_scene(scene, 16)


def compute_centroid(mask, camera):
    return (camera.make_pixel_grid() * mask[..., None]).sum((0, 1)) / mask.sum()


@pytest.mark.parametrize("name", ["opengl", "pathtracer"])
@pytest.mark.parametrize("variant", ["original", "reversed", "open", "distant origin"])
def test_scene_renderer_coverage_matches_rasterizer(name, variant, widget, anisotropic_camera, rng):
    changes = {
        "original": {},
        "reversed": {"faces": widget.mesh.faces[:, ::-1]},
        "open": {"faces": widget.mesh.faces[widget.mesh.area_vectors[:, 2] > -1e-6]},
        "distant origin": {"vertices": widget.mesh.vertices + 5 * widget.diameter},
    }
    widget = RigidObject.from_mesh(1, variant, replace(widget.mesh, **changes[variant]))
    camera = anisotropic_camera.resize(240, 180)
    scene = sample_scene(
        [widget], [], camera, WHITE_BACKGROUNDS, SceneConfig(PoseDistribution(distance=(3, 3)), (1,)), rng
    )
    coverage = get_renderer(name)(replace(scene, ground=scene.ground + [1e4, 0, 0]))[..., 3]
    expected = (
        (render_depth(widget.mesh, scene.objects[0].cam_from_obj, camera.resize(960, 720)) > 0)
        .reshape(180, 4, 240, 4)
        .mean((1, 3))
    )
    assert np.allclose(compute_centroid(coverage, camera), compute_centroid(expected, camera), atol=0.05)
    assert coverage.sum() == pytest.approx(expected.sum(), rel=0.01)


@pytest.mark.parametrize("name", ["opengl", "pathtracer"])
def test_scene_renderer_casts_shadows_on_ground(name, widget, rng):
    config = SceneConfig(PoseDistribution("z", (89, 90), 0, 0, (3, 3)), (1,))
    scene = sample_scene([widget], [], Camera.from_focal_length(160, 160, 160), WHITE_BACKGROUNDS, config, rng)
    scene = replace(scene, lights=[DirectionalLight(np.array([0.8, 0, -0.6]), np.ones(3))], ambient=np.full(3, 0.05))
    image = get_renderer(name)(scene)
    ground = image[
        (render_depth(widget.mesh, scene.objects[0].cam_from_obj, scene.camera) == 0) & (image[..., 3] > 0.99), 1
    ]
    assert np.median(ground) > 0.6 and 0.01 < (ground < 0.45).mean() < 0.3


@pytest.mark.parametrize("name", ["opengl", "pathtracer"])
def test_scene_renderer_prints_text_where_rasterizer_does(name, anisotropic_camera, rng):
    mesh = read_mesh(Path(__file__).parents[1] / "fixtures" / "printed_box.obj")
    mesh = replace(
        mesh, colors=replace(mesh.texture, image=cv2.resize(mesh.texture.image, (721, 321)))
    )  # unaligned rows
    camera, config = anisotropic_camera.resize(200, 150), SceneConfig(PoseDistribution(distance=(2, 2)), (1,))
    scene = sample_scene([RigidObject.from_mesh(1, "box", mesh)], [], camera, WHITE_BACKGROUNDS, config, rng)
    item = replace(scene.objects[0], metallic=0.0, roughness=1.0)
    lights = [DirectionalLight(np.array([0, 0, -1.0]), np.full(3, 1e-3))]
    scene = replace(scene, objects=[item], lights=lights, ambient=np.ones(3), ground=scene.ground + [1e4, 0, 0])
    gbuffer = render_gbuffer(mesh, item.cam_from_obj, camera)
    is_inside = cv2.erode(np.uint8(gbuffer[..., 6] == 1), None) > 0
    ink, expected = ((0.75 - image[..., 1]).clip(0) * is_inside for image in (get_renderer(name)(scene), gbuffer))
    assert expected.sum() > 50 and np.corrcoef(ink.ravel(), expected.ravel())[0, 1] > 0.9
    assert np.allclose(cv2.phaseCorrelate(ink, expected)[0], 0, atol=0.15)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
def test_trace_scene_finishes_on_one_cpu(demo_directory):
    script = f"""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import drjit, numpy as np, pathlib
from sdpose import Camera, RigidObject
from sdpose.data.meshes import read_mesh
from sdpose.render.pathtracer import trace_scene
from sdpose.synthesis.scene_sampling import SceneConfig, sample_scene
obj = RigidObject.from_mesh(1, "widget", read_mesh(pathlib.Path({str(demo_directory / "widget.ply")!r})))
camera, backgrounds = Camera.from_focal_length(32, 32, 32), np.zeros((1, 8, 8, 3), np.uint8)
image = trace_scene(sample_scene([obj], [], camera, backgrounds, SceneConfig(), np.random.default_rng(0)), 4)
assert image.any() and drjit.thread_count() == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, cwd=Path(__file__).parents[2])
