import numpy as np
import pytest
import trimesh
from PIL import Image

from sdpose import Camera, InputError, Pose
from sdpose.data.meshes import read_mesh
from sdpose.data.textures import MAX_TEXTURE_SIZE_PX, Part, combine_parts
from sdpose.geometry.mesh import Mesh
from sdpose.render.rasterizer import render_gbuffer

BRICK = trimesh.creation.box((40, 60, 90))
SQUARE = "v 0 0 0\nv 50 0 0\nv 50 50 0\nv 0 50 0\nv 0 0 50\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
QUAD_UV = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
QUAD = Mesh(np.pad(50 * QUAD_UV, ((0, 0), (0, 1))), np.array([[0, 1, 2], [0, 2, 3]]))
BLACK_WHITE = Image.fromarray(np.uint8([[0, 255]]))


def format_ply(comments, vertex_properties, face_properties, vertices, faces):
    lines = ["ply", "format ascii 1.0", *(f"comment {comment}" for comment in comments)]
    lines += [f"element vertex {len(vertices)}", *(f"property float {name}" for name in vertex_properties.split())]
    lines += [f"element face {len(faces)}", "property list uchar int vertex_indices", *face_properties, "end_header"]
    return "\n".join([*lines, *vertices, *faces, ""])


@pytest.fixture
def textured_directory(tmp_path):
    Image.new("RGB", (8, 8), (200, 100, 50)).save(tmp_path / "texture.png")
    (tmp_path / "a.mtl").write_text("newmtl texture\nmap_Kd texture.png\n\nnewmtl blue\nKd 0.2 0.4 1.0\n")
    (tmp_path / "a.obj").write_text(
        f"mtllib a.mtl\n{SQUARE}usemtl texture\nf 1/1 2/2 3/3 4/4\nusemtl blue\nf 1/1 2/2 5/3\n"
    )
    vertices = ["0 0 0 0 0", "50 0 0 1 0", "50 50 0 1 1"]
    (tmp_path / "a.ply").write_text(
        format_ply(["TextureFile texture.png"], "x y z texture_u texture_v", [], vertices, ["3 0 1 2"])
    )
    return tmp_path


def get_unique_colors(mesh):
    return set(map(tuple, (255 * mesh.albedo).round().astype(int).tolist()))


def render_square(mesh, size):
    """The albedo of the square from (0, 0) to (50, 50), with x along the columns."""
    return render_gbuffer(mesh, Pose(t=np.array([-25, -25, 500.0])), Camera.from_focal_length(10 * size, size, size))[
        ..., :3
    ]


def test_read_mesh_keeps_true_texture_and_material_colors_without_subdividing(textured_directory):
    mesh = read_mesh(textured_directory / "a.obj")
    assert get_unique_colors(mesh) == {(200, 100, 50), (51, 102, 255)} and len(mesh.faces) == 3
    assert get_unique_colors(read_mesh(textured_directory / "a.ply")) == {(200, 100, 50)}


def test_texture_v_axis_points_up(textured_directory):
    Image.fromarray(np.uint8([[[255, 0, 0]], [[0, 0, 255]]])).save(textured_directory / "texture.png")
    mesh = read_mesh(textured_directory / "a.ply")
    assert np.allclose(mesh.albedo[mesh.vertices[:, 1] > 30], (1, 0, 0))


def test_read_mesh_scales_16_bit_texture(textured_directory):
    Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)).save(textured_directory / "texture.png")
    assert get_unique_colors(read_mesh(textured_directory / "a.ply")) == {(100, 100, 100)}


@pytest.mark.parametrize("name", ["a.obj", "a.ply"])
@pytest.mark.parametrize("is_garbled", [False, True])
def test_read_mesh_names_unreadable_texture_unless_color_is_given(textured_directory, name, is_garbled):
    (textured_directory / "texture.png").unlink()
    if is_garbled:
        (textured_directory / "texture.png").write_text("not an image")
    with pytest.raises(InputError, match="texture.png"):
        read_mesh(textured_directory / name)
    assert get_unique_colors(read_mesh(textured_directory / name, color="red")) == {(255, 0, 0)}


def test_mesh_has_no_colors_if_material_has_none(tmp_path):
    (tmp_path / "a.mtl").write_text("newmtl plain\nNs 10\n")
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{SQUARE}usemtl plain\nf 1/1 2/2 5/3\n")
    assert read_mesh(tmp_path / "a.obj").colors is None


@pytest.mark.parametrize("kind", ["face_colors", "vertex_colors"])
def test_read_mesh_ignores_zero_alpha(kind, tmp_path):
    trimesh.Trimesh(BRICK.vertices, BRICK.faces, **{kind: np.uint8([10, 200, 30, 0])}).export(tmp_path / "a.ply")
    assert get_unique_colors(read_mesh(tmp_path / "a.ply")) == {(10, 200, 30)}


def test_read_mesh_uses_every_texture_file_of_ply(textured_directory):
    Image.new("RGB", (8, 8), (0, 0, 255)).save(textured_directory / "second.png")
    (textured_directory / "a.ply").write_text(
        format_ply(
            ["TextureFile texture.png", "TextureFile second.png"],
            "x y z",
            ["property list uchar float texcoord", "property int texnumber"],
            ["0 0 0", "50 0 0", "50 50 0", "0 50 0"],
            ["3 0 1 2 6 0 0 1 0 1 1 0", "3 0 2 3 6 0 0 1 1 0 1 1"],
        )
    )
    image = render_square(read_mesh(textured_directory / "a.ply"), 8)
    assert np.allclose(255 * image[[0, 7], [7, 0]], [(200, 100, 50), (0, 0, 255)], atol=0.5)


def test_read_mesh_applies_texture_options_from_second_material_library(textured_directory):
    BLACK_WHITE.save(textured_directory / "b w.png")
    (textured_directory / "b.mtl").write_text("newmtl tiled\n\tmap_Kd -bm 1 -s 2 1 1 -o 0.5 0 0 b w.png\n")
    (textured_directory / "a.obj").write_text(f"mtllib a.mtl b.mtl\n{SQUARE}usemtl tiled\nf 1/1 2/2 3/3 4/4\n")
    row = render_square(read_mesh(textured_directory / "a.obj"), 40)[20, 5::10, 0]
    assert np.allclose(row, [1, 0, 1, 0], atol=0.01)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("repeat", [0, 1, 0, 1, 0, 1]), ("mirror", [1, 0, 0, 1, 1, 0]), ("clamp", [0, 0, 0, 1, 1, 1])],
)
def test_combine_parts_tiles_texture_by_wrap_mode(mode, expected):
    mesh = combine_parts([Part(QUAD, BLACK_WHITE, 3 * QUAD_UV - 1, wrap_modes=(mode, mode))])
    assert np.allclose(render_square(mesh, 60)[30, 5::10, 0], expected, atol=0.01)


def test_combine_parts_bounds_atlas_size_and_keeps_mean_color_under_heavy_tiling():
    mesh = combine_parts([Part(QUAD, BLACK_WHITE, 1e6 * QUAD_UV, tint=(1, 0.5, 0))])
    assert max(mesh.texture.image.shape) <= MAX_TEXTURE_SIZE_PX
    assert np.allclose(render_square(mesh, 8), (0.5, 0.25, 0), atol=0.01)


def test_combine_parts_keeps_vertex_color_gradient_beside_texture():
    gradient = Mesh(QUAD.vertices, QUAD.faces, QUAD.vertices / 50)
    behind = Mesh(QUAD.vertices + (0, 0, 10), QUAD.faces)
    mesh = combine_parts([Part(gradient), Part(behind, BLACK_WHITE, QUAD_UV)])
    assert mesh.texture and np.allclose(render_square(mesh, 16), render_square(gradient, 16), atol=0.02)
