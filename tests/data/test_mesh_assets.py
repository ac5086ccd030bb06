import numpy as np
import pytest
import trimesh
from PIL import Image

from sdpose.data.mesh_assets import AssetResolver
from sdpose.data.meshes import read_mesh

BRICK = trimesh.creation.box((80, 40, 20))
NAMES = {"gbk": "零件", "shift_jis": "部品表", "cp1252": "Gehäuse…", "cp1251": "Деталь"}
NAMES |= dict.fromkeys(["utf-8-sig", "utf-16", "utf-16-be", "utf-32"], "零件 é")


@pytest.mark.parametrize("encoding", NAMES)
@pytest.mark.parametrize(
    ("suffix", "file_type", "anchor", "annotated"),
    [
        ("stl", "stl_ascii", "solid ", "solid {}"),
        ("obj", "obj", "\nv ", "\n# {}\nv "),
        ("off", "off", "OFF\n", "OFF\n# {}\n"),
        ("dae", "dae", "<asset>", "<asset><title>{}</title>"),
        ("ply", "ply", "element", "comment {}\nelement"),
    ],
)
def test_read_mesh_reads_text_in_any_encoding(suffix, file_type, anchor, annotated, encoding, tmp_path):
    text = trimesh.util.decode_text(
        BRICK.export(file_type=file_type, **{"encoding": "ascii"} if suffix == "ply" else {})
    )
    assert anchor in text
    path = tmp_path / f"a.{suffix}"
    path.write_text(text.replace(anchor, annotated.format(NAMES[encoding]), 1), encoding, newline="\r\n")
    mesh = read_mesh(path, "mm")
    assert len(mesh.faces) == 12 and np.allclose(mesh.bounds, BRICK.bounds)


def test_read_mesh_reads_binary_ply_with_legacy_encoded_comment(tmp_path):
    content = BRICK.export(file_type="ply").replace(b"element", "comment Gehäuse\nelement".encode("cp1252"), 1)
    (tmp_path / "a.ply").write_bytes(content)
    assert np.allclose(read_mesh(tmp_path / "a.ply").bounds, BRICK.bounds)


@pytest.mark.parametrize("encoding", NAMES)
def test_read_mesh_finds_material_and_texture_named_in_any_encoding(encoding, tmp_path):
    name = NAMES[encoding]
    Image.new("RGB", (2, 2), "red").save(tmp_path / f"{name}.png")
    (tmp_path / f"{name}.mtl").write_text(f"newmtl {name}\nmap_Kd {name}.png\n", encoding)
    text = f"mtllib {name}.mtl\nv 0 0 0\nv 50 0 0\nv 0 50 0\nvt 0 0\nusemtl {name}\nf 1/1 2/1 3/1\n"
    (tmp_path / "a.obj").write_text(text, encoding)
    assert np.allclose(read_mesh(tmp_path / "a.obj").albedo, (1, 0, 0))


@pytest.mark.parametrize("name", ["a%20b.png", "A B.PNG", "C:\\Users\\me\\a b.png", "../textures/c.png", '"a b.png"'])
def test_asset_resolver_finds_texture_however_its_path_is_spelled(name, tmp_path):
    for path in (tmp_path / "meshes" / "a b.png", tmp_path / "textures" / "c.png"):
        path.parent.mkdir()
        Image.new("RGB", (2, 2)).save(path)
    assert AssetResolver(tmp_path / "meshes" / "a.dae").get(name).startswith(b"\x89PNG")


def test_asset_resolver_reads_only_images_outside_mesh_directory(tmp_path):
    (tmp_path / "meshes").mkdir()
    (tmp_path / "notes.bin").write_text("private")
    with pytest.raises(FileNotFoundError):
        AssetResolver(tmp_path / "meshes" / "a.gltf").get("../notes.bin")
