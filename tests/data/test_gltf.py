import json

import numpy as np
import pytest
import trimesh
from PIL import Image

from sdpose import InputError
from sdpose.data.meshes import read_mesh

QUAD_UV = np.array([[0.25, 0.25], [0.75, 0.25], [0.75, 0.75], [0.25, 0.75]])
TEXELS = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]])
CORNER_COLORS = TEXELS[[1, 1, 0, 0], [0, 1, 1, 0]] / 255


def make_textured_quad():
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(TEXELS))
    visual = trimesh.visual.TextureVisuals(QUAD_UV, material)
    return trimesh.Trimesh(
        np.pad(0.1 * QUAD_UV, ((0, 0), (0, 1))), [[0, 1, 2], [0, 2, 3]], visual=visual, process=False
    )


def write_gltf(directory, edit_header):
    files = trimesh.exchange.gltf.export_gltf(make_textured_quad(), embed_buffers=True)
    header = json.loads(files["model.gltf"])
    edit_header(header)
    (directory / "a.gltf").write_text(json.dumps(header))
    return directory / "a.gltf"


def get_texture_info(header):
    return header["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"]


def test_read_mesh_decodes_textured_draco_glb(tmp_path):
    (tmp_path / "a.glb").write_bytes(trimesh.exchange.gltf.export_glb(make_textured_quad(), extension_draco=True))
    assert np.allclose(read_mesh(tmp_path / "a.glb").albedo, CORNER_COLORS)


def test_read_mesh_rejects_glb_with_one_damaged_draco_part(tmp_path):
    scene = trimesh.Scene([trimesh.creation.box((0.1, 0.1, 0.1)), trimesh.creation.icosphere(1, 0.1)])
    content = trimesh.exchange.gltf.export_glb(scene, extension_draco=True)
    (tmp_path / "a.glb").write_bytes(content.replace(b"DRACO", b"XXXXX", 1))
    with pytest.raises(InputError, match="a.glb.*can't be decoded"):
        read_mesh(tmp_path / "a.glb")


def test_read_mesh_rejects_damaged_embedded_texture_unless_color_is_given(tmp_path):
    (tmp_path / "a.glb").write_bytes(make_textured_quad().export(file_type="glb").replace(b"PNG", b"XXX"))
    with pytest.raises(InputError, match="texture"):
        read_mesh(tmp_path / "a.glb")
    assert len(read_mesh(tmp_path / "a.glb", color="red").faces) == 2


@pytest.mark.parametrize(
    ("transform", "order"),
    [({"offset": [0.5, 0]}, [1, 0, 3, 2]), ({"scale": [1, 3]}, [3, 2, 1, 0]), ({"rotation": np.pi / 2}, [1, 2, 3, 0])],
)
def test_read_mesh_applies_texture_transform(transform, order, tmp_path):
    path = write_gltf(tmp_path, lambda h: get_texture_info(h).update(extensions={"KHR_texture_transform": transform}))
    mesh = read_mesh(path)
    assert np.allclose(mesh.albedo, CORNER_COLORS[order])


def test_read_mesh_uses_uv_set_and_sampler_of_material(tmp_path):
    def edit_header(header):
        attributes = header["meshes"][0]["primitives"][0]["attributes"]
        attributes["TEXCOORD_1"] = attributes.pop("TEXCOORD_0")
        get_texture_info(header).update(texCoord=1, extensions={"KHR_texture_transform": {"offset": [1, 0]}})
        header["samplers"], header["textures"][0]["sampler"] = [{"wrapS": 33071}], 0

    assert np.allclose(read_mesh(write_gltf(tmp_path, edit_header)).albedo, CORNER_COLORS[[1, 1, 2, 2]])


@pytest.mark.parametrize("name", ["EXT_mesh_gpu_instancing", "EXT_meshopt_compression"])
def test_read_mesh_names_unsupported_geometry_extension(name, tmp_path):
    path = write_gltf(tmp_path, lambda header: header.update(extensionsUsed=[name], extensionsRequired=[name]))
    with pytest.raises(InputError, match=name):
        read_mesh(path)


def test_read_mesh_names_missing_buffer_file(tmp_path):
    with pytest.raises(InputError, match="lost.bin does not exist"):
        read_mesh(write_gltf(tmp_path, lambda header: header["buffers"][0].update(uri="lost.bin")))
