from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh

from sdpose.data.meshes import read_mesh
from sdpose.geometry.mesh import Mesh, concatenate_meshes
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.symmetries import CONTINUOUS_SYMMETRY_STEPS, find_symmetries


def make_mesh(shape, translation=(0, 0, 0), color=None):
    colors = None if color is None else np.tile(color, (len(shape.vertices), 1))
    return Mesh(shape.vertices + translation, np.array(shape.faces), colors)


box, cylinder = trimesh.creation.box, trimesh.creation.cylinder
SHAPES = {
    "brick": (make_mesh(box((40, 60, 90))), 4),
    "cube": (make_mesh(box((50, 50, 50))), 24),
    "hexagonal bar": (make_mesh(cylinder(20, 60, sections=6)), 12),
    "cylinder": (make_mesh(cylinder(20, 60, sections=48)), 2 * CONTINUOUS_SYMMETRY_STEPS),
    "cone": (make_mesh(trimesh.creation.cone(20, 60, sections=48)), CONTINUOUS_SYMMETRY_STEPS),
    "180 degree rotation": (
        concatenate_meshes(
            [make_mesh(box((80, 30, 10))), *(make_mesh(box((10, 10, 20)), (s * 35, s * 10, 15)) for s in (-1, 1))]
        ),
        2,
    ),
    "brick with a red end": (
        concatenate_meshes(
            [make_mesh(box((40, 60, 45)), (0, 0, z), c) for z, c in ((22.5, (1.0, 0, 0)), (-22.5, (0, 0, 1.0)))]
        ),
        2,
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_find_symmetries_detects_full_group_in_any_mesh_frame(name, sample_pose):
    mesh, expected_count = SHAPES[name]
    mesh = Mesh(sample_pose().apply(mesh.vertices), mesh.faces, mesh.colors)
    diameter = RigidObject.from_mesh(1, name, mesh).diameter
    symmetries = find_symmetries(mesh, diameter)
    assert len(symmetries) == expected_count and np.allclose(symmetries[0], np.eye(4))
    for matrix in symmetries[:: len(symmetries) // 8 + 1]:
        transformed = mesh.vertices @ matrix[:3, :3].T + matrix[:3, 3]
        assert np.linalg.norm(transformed[:, None] - mesh.vertices, axis=2).min(1).max() < 0.03 * diameter


def test_find_symmetries_detects_none_for_asymmetric_mesh(widget):
    assert not widget.symmetric


@pytest.mark.parametrize(
    ("words", "expected_count"),
    [(None, 1), (["1", "2", "", "", "", ""], 1), (["BOX"] * 4 + [""] * 2, 2), ([""] * 6, 4)],
)
def test_find_symmetries_distinguishes_faces_by_printed_text(words, expected_count):
    mesh = read_mesh(Path(__file__).parents[1] / "fixtures" / "printed_box.obj")
    if words:
        image = np.full_like(mesh.texture.image, 235)
        for index, word in enumerate(words):
            cv2.putText(image, word, (240 * (index % 3) + 60, 160 * (index // 3) + 90), 0, 1, (30, 30, 30), 2)
        mesh = replace(mesh, colors=replace(mesh.texture, image=image))
    assert len(find_symmetries(mesh, mesh.diagonal)) == expected_count
