from dataclasses import replace

import numpy as np
import pytest
import trimesh

from sdpose import Camera, Pose
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.texture import Texture
from sdpose.render.rasterizer import compute_object_coordinates, fill_gbuffer, render_depth, render_gbuffer

CAMERA = Camera(301.0, 330.0, 47.3, 44.8, 99, 90)
SPHERE = trimesh.creation.icosphere(3, 40)
QUAD_UV = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
QUAD = Mesh(np.pad(100 * QUAD_UV - 50, ((0, 0), (0, 1))), np.array([[0, 1, 2], [0, 2, 3]]))
TILTED_POSE = Pose(trimesh.transformations.euler_matrix(0.9, 0.3, 0.2)[:3, :3], np.array([0, 0, 250.0]))


def test_render_depth_is_exact_at_pixel_centers(anisotropic_camera):
    corners = np.array([[-900.0, -900, 0], [900, -900, 0], [0, 900, 0]])
    plane = Mesh(corners + [0, 0, 700] + np.outer(corners @ [0.3, 0.1, 0], [0, 0, 1]), np.array([[0, 1, 2]]))
    depth = render_depth(plane, Pose(), anisotropic_camera)
    expected = 700 / (anisotropic_camera.unproject(anisotropic_camera.make_pixel_grid()) @ [-0.3, -0.1, 1])
    assert (depth > 0).mean() > 0.9 and np.allclose(depth[depth > 0], expected[depth > 0], atol=1e-3)


@pytest.mark.parametrize(
    "faces",
    [SPHERE.faces, SPHERE.faces[:, ::-1], SPHERE.faces[:900], np.vstack([SPHERE.faces[::2], SPHERE.faces[1::2, ::-1]])],
    ids=["closed", "reversed", "open", "mixed winding"],
)
def test_back_face_culling_changes_no_pixel(faces, sample_pose):
    mesh = Mesh(np.array(SPHERE.vertices), np.array(faces), abs(SPHERE.vertices) / 40)
    for _ in range(4):
        pose = Pose(sample_pose().R, np.array([0, 0, 300.0]))
        expected = np.empty((CAMERA.height, CAMERA.width, 10), np.float32)
        fill_gbuffer(expected, pose.apply(mesh.vertices), mesh.faces, mesh.albedo, CAMERA.K)
        gbuffer = render_gbuffer(mesh, pose, CAMERA)
        assert gbuffer[..., 6].mean() > 0.3 and np.allclose(gbuffer, expected, atol=0.03)


def test_render_depth_shows_closed_mesh_from_inside():
    assert (render_depth(Mesh(np.array(SPHERE.vertices), np.array(SPHERE.faces)), Pose(), CAMERA) > 38).all()


def test_render_depth_leaves_no_gap_on_edges_through_pixel_centers():
    grid = trimesh.Trimesh(QUAD.vertices, QUAD.faces).subdivide(iterations=5)
    camera = Camera.from_focal_length(3 * 128, 121, 121)
    assert render_depth(Mesh(grid.vertices, grid.faces), Pose(t=np.array([0, 0, 300.0])), camera).all()


@pytest.mark.parametrize("translation", [(np.nan, 0, 300), (0, np.inf, 300), (1e30, 0, 1), (0, 0, -300)])
def test_render_gbuffer_is_empty_for_pose_outside_view(translation):
    assert not render_gbuffer(QUAD, Pose(t=np.array(translation, float)), CAMERA)[..., 6].any()


def test_render_gbuffer_samples_texture_with_perspective():
    ramp = np.arange(256, dtype=np.uint8)
    image = np.dstack(np.broadcast_arrays(ramp, ramp[::-1, None], np.uint8(0)))
    gbuffer = render_gbuffer(replace(QUAD, colors=Texture(QUAD_UV, image)), TILTED_POSE, CAMERA)
    points = compute_object_coordinates(render_depth(QUAD, TILTED_POSE, CAMERA), TILTED_POSE, CAMERA)
    is_inside = gbuffer[..., 6] == 1
    assert np.allclose(gbuffer[is_inside, :2], points[is_inside, :2] / 100 + 0.5, atol=0.006)
    assert np.allclose(gbuffer[is_inside, 7:], TILTED_POSE.apply(points[is_inside]), atol=0.01)


def test_render_gbuffer_minifies_fine_pattern_without_aliasing():
    checkerboard = np.uint8(255 * (np.indices((1001, 1001, 3))[:2].sum(0) % 2))
    gbuffer = render_gbuffer(replace(QUAD, colors=Texture(QUAD_UV, checkerboard)), TILTED_POSE, CAMERA)
    assert np.allclose(gbuffer[gbuffer[..., 6] == 1, :3], 0.5, atol=0.02)
