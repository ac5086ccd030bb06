from pathlib import Path

import numpy as np
import pytest
import trimesh

from sdpose import Camera, Pose
from sdpose.data.meshes import read_mesh
from sdpose.geometry.mesh import Mesh, concatenate_meshes
from sdpose.geometry.remesh import (
    cluster_vertices,
    decimate_mesh,
    find_face_orientations,
    subdivide_long_edges,
    subdivide_mesh,
)
from sdpose.geometry.rotations import sample_rotation
from sdpose.geometry.texture import Texture
from sdpose.render.rasterizer import render_gbuffer

box, cylinder = trimesh.creation.box, trimesh.creation.cylinder


def test_subdivision_and_clustering_preserve_volume():
    shape = cylinder(20, 200, sections=32)
    vertices, faces = subdivide_long_edges(np.array(shape.vertices), np.array(shape.faces), 4)
    fine = trimesh.Trimesh(vertices, faces, process=False)
    assert fine.edges_unique_length.max() <= 4 and fine.volume == pytest.approx(shape.volume)
    coarse = cluster_vertices(Mesh(vertices, faces), 5)
    assert len(coarse.faces) < len(faces) / 2
    assert trimesh.Trimesh(coarse.vertices, coarse.faces).volume == pytest.approx(shape.volume, rel=0.04)


def test_decimate_mesh_keeps_printed_text_and_silhouette(rng):
    mesh = read_mesh(Path(__file__).parents[1] / "fixtures" / "printed_box.obj")
    dense = subdivide_mesh(mesh, 1.2)
    decimated = decimate_mesh(dense, mesh.diagonal / 48)
    assert decimate_mesh(mesh, 50) is mesh and len(decimated.faces) < len(dense.faces) / 5
    pose, camera = Pose(sample_rotation(rng), np.array([0, 0, 500.0])), Camera.from_focal_length(400, 96, 96)
    actual, expected = (render_gbuffer(item, pose, camera)[..., [0, 6]] for item in (decimated, mesh))
    assert (abs(actual - expected) > 0.1).mean() < 0.01


def test_cluster_vertices_never_averages_uv_across_seam():
    u, v = np.meshgrid(np.linspace(0, 1, 101), np.linspace(0, 1, 21))
    vertices = np.dstack([20 * np.cos(2 * np.pi * u + 0.3), 20 * np.sin(2 * np.pi * u + 0.3), 30 * v]).reshape(-1, 3)
    corners = np.arange(u.size).reshape(u.shape)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corners + (0, 1, 102), corners + (0, 102, 101)])
    texture = Texture(np.column_stack([u.ravel(), v.ravel()]), np.zeros((2, 2, 3), np.uint8))
    coarse = cluster_vertices(Mesh(vertices, faces, texture), 5)
    assert np.ptp(coarse.texture.uv[coarse.faces, 0], axis=1).max() < 0.1


def test_find_face_orientations_treats_each_surface_separately():
    shape = box((10, 10, 10))
    variants = shape.faces, shape.faces[:, ::-1], shape.faces[:-1]
    mesh = concatenate_meshes([Mesh(shape.vertices + 20 * index, faces) for index, faces in enumerate(variants)])
    assert find_face_orientations(mesh).tolist() == [1] * 12 + [-1] * 12 + [0] * 11
