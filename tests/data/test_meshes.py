from pathlib import Path

import numpy as np
import pytest
import trimesh

from sdpose import Camera, InputError, Pose
from sdpose.data.meshes import MAX_FILE_BYTES, read_mesh, simplify_mesh, write_mesh
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.rotations import make_look_at_rotation
from sdpose.render.rasterizer import render_depth

BRICK = trimesh.creation.box((40, 60, 90))


def render_test_view(mesh):
    return render_depth(
        mesh, Pose(make_look_at_rotation(0.4, 0.5), np.array([0, 0, 300])), Camera.from_focal_length(150, 64, 64)
    )


def matches_brick(mesh):
    return np.allclose(
        render_test_view(mesh), render_test_view(Mesh(np.array(BRICK.vertices), np.array(BRICK.faces))), atol=0.01
    )


def format_ply(vertices, faces, comments=""):
    header = f"ply\nformat ascii 1.0\n{comments}element vertex {len(vertices)}\n"
    names = ["x", "y", "z", "texture_u", "texture_v"][: len(vertices[0])]
    header += "".join(f"property float {name}\n" for name in names)
    header += f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    return header + "".join(" ".join(map(str, row)) + "\n" for row in [*vertices, *([len(f), *f] for f in faces)])


INVALID_FILES = {
    "empty.stl": b"",
    "cloud.ply": trimesh.PointCloud(BRICK.vertices).export(file_type="ply"),
    "truncated.ply": BRICK.export(file_type="ply")[:-30],
    "truncated_ascii.ply": format_ply(BRICK.vertices, BRICK.faces)[:-24].encode(),
    "truncated.stl": BRICK.export(file_type="stl")[:-30],
    "truncated.glb": BRICK.export(file_type="glb")[:-30],
    "truncated.off": BRICK.export(file_type="off")[:-18].encode(),
    "truncated.3mf": BRICK.export(file_type="3mf")[:-30],
    "truncated.dae": BRICK.export(file_type="dae")[:-30],
    "empty.step": b"",
    "empty.ply": b"",
    "index.obj": b"v 0 0 0\nv 50 0 0\nv 0 50 0\nf 1 2 4\n",
    "nan.obj": b"v 0 0 0\nv 50 0 0\nv nan 50 0\nf 1 2 3\n",
    "line.obj": b"v 0 0 0\nv 50 0 0\nv 90 0 0\nf 1 2 3\n",
    "notes.txt": b"hello",
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ply", {"encoding": "ascii"}),
        ("a.ply", {"vertex_normal": True}),
        ("A B é.STL", {"file_type": "stl"}),
        ("a.stl", {"file_type": "stl_ascii"}),
        ("a.obj", {}),
        ("a.off", {}),
    ],
)
def test_read_mesh_returns_same_geometry_for_every_format(name, options, tmp_path):
    BRICK.export(tmp_path / name, **options)
    mesh = read_mesh(tmp_path / name)
    assert matches_brick(mesh) and mesh.colors is None and len(mesh.vertices) == 8


def test_read_mesh_triangulates_mixed_polygons_with_crlf(tmp_path):
    quads = [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7], [1, 7, 3]]
    (tmp_path / "a.ply").write_text(format_ply(BRICK.vertices, quads), newline="\r\n")
    assert matches_brick(read_mesh(tmp_path / "a.ply"))


def test_read_mesh_ignores_byte_order_mark(tmp_path):
    (tmp_path / "a.obj").write_text(BRICK.export(file_type="obj", header=None).strip(), encoding="utf-8-sig")
    assert matches_brick(read_mesh(tmp_path / "a.obj"))


def test_read_mesh_applies_glb_node_transforms_and_converts_meters(tmp_path):
    scene, half = trimesh.Scene(), trimesh.creation.box((1, 1, 1))
    for z in (-0.0225, 0.0225):
        scene.add_geometry(half, transform=trimesh.transformations.scale_and_translate((0.04, 0.06, 0.045), (0, 0, z)))
    scene.export(tmp_path / "a.glb")
    assert matches_brick(read_mesh(tmp_path / "a.glb"))


def test_read_mesh_converts_units_and_rejects_implausible_size(tmp_path):
    BRICK.copy().apply_scale(0.001).export(tmp_path / "a.stl")
    assert matches_brick(read_mesh(tmp_path / "a.stl", "m"))
    with pytest.raises(InputError, match="--units"):
        read_mesh(tmp_path / "a.stl")


@pytest.mark.parametrize("name", INVALID_FILES)
def test_read_mesh_names_invalid_file(name, tmp_path):
    (tmp_path / name).write_bytes(INVALID_FILES[name])
    with pytest.raises(InputError, match=name):
        read_mesh(tmp_path / name)


def test_read_mesh_rejects_oversized_file_before_reading(tmp_path):
    with (tmp_path / "a.stl").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than"):
        read_mesh(tmp_path / "a.stl")


def test_simplify_mesh_reduces_face_count_and_preserves_depth():
    sphere = trimesh.creation.icosphere(7, 40)
    dense = Mesh(np.array(sphere.vertices), np.array(sphere.faces))
    simplified = simplify_mesh(dense)
    assert (
        len(simplified.faces) < len(dense.faces) / 3
        and np.median(np.abs(render_test_view(simplified) - render_test_view(dense))[render_test_view(dense) > 0])
        < 0.02
    )


def test_write_mesh_round_trips_texture(tmp_path):
    mesh = read_mesh(Path(__file__).parents[1] / "fixtures" / "printed_box.obj")
    assert write_mesh(tmp_path / "a.ply", mesh) == [tmp_path / "a.ply", tmp_path / "a.png"]
    reloaded = read_mesh(tmp_path / "a.ply")
    assert np.array_equal(reloaded.texture.image, mesh.texture.image)
    assert np.allclose(reloaded.texture.uv[reloaded.faces], mesh.texture.uv[mesh.faces], atol=1e-6)
    assert np.array_equal(reloaded.vertices[reloaded.faces], mesh.vertices[mesh.faces])


def test_write_mesh_round_trips_vertex_colors(tmp_path):
    mesh = Mesh(np.array(BRICK.vertices), np.array(BRICK.faces), np.arange(24).reshape(8, 3) / 255)
    assert write_mesh(tmp_path / "a.ply", mesh) == [tmp_path / "a.ply"]
    assert np.array_equal(read_mesh(tmp_path / "a.ply").colors, mesh.colors)


def test_read_mesh_keeps_distant_origin_and_axes_of_large_object(tmp_path):
    large = trimesh.creation.box((400, 1400, 300)).apply_translation((7500, 0, 0))
    large.export(tmp_path / "a.stl")
    assert np.array_equal(read_mesh(tmp_path / "a.stl").bounds, large.bounds)
