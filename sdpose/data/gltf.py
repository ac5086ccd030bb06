"""glTF and GLB files: trimesh decodes them, and this module adds the texture properties and checks that it omits."""

import io
import json
import struct
from dataclasses import replace
from typing import Any

import numpy as np
import trimesh

from sdpose.data.mesh_assets import AssetResolver, normalize_text
from sdpose.data.textures import Part, WrapMode, convert_geometry, instantiate_parts

GLB_HEADER = struct.Struct("<4sIII4s")  # magic, version, file length, and the JSON chunk's length and type
WRAP_MODES: dict[int, WrapMode] = {10497: "repeat", 33648: "mirror", 33071: "clamp"}
UNSUPPORTED_EXTENSIONS = ("EXT_mesh_gpu_instancing", "EXT_meshopt_compression", "KHR_meshopt_compression")
DRACO = "KHR_draco_mesh_compression"


def load_gltf(content: bytes, resolver: AssetResolver, skip_materials: bool) -> tuple[list[Part], str | None]:
    """Return the parts in the glTF or GLB `content` and the name of their unit. Raises `ValueError` for a lost part."""
    text, binary_chunk = content, b""
    if content.startswith(b"glTF"):
        text_end = GLB_HEADER.size + GLB_HEADER.unpack_from(content)[3]
        text, binary_chunk = content[GLB_HEADER.size : text_end], content[text_end:]
    header = json.loads(normalize_text(text))
    for name in UNSUPPORTED_EXTENSIONS:
        if name in header.get("extensionsRequired" if "meshopt" in name else "extensionsUsed", ()):
            raise ValueError(f"it uses the unsupported extension {name}")
    texture_infos = [_get_texture_info(material) for material in header.get("materials", ())]
    for index, material in enumerate(header.get("materials", ())):
        material["name"] = str(index)  # the only key that identifies a material in trimesh's result
    for primitive in (primitive for mesh in header.get("meshes", ()) for primitive in mesh["primitives"]):
        if "sparse" in header["accessors"][primitive["attributes"]["POSITION"]]:
            raise ValueError("it stores vertices in a sparse accessor, which is unsupported")
        if "material" in primitive and (set_index := texture_infos[primitive["material"]].get("texCoord")):
            _select_uv_set(primitive, set_index)
    text = json.dumps(header).encode()
    if binary_chunk:
        length = GLB_HEADER.size + len(text) + len(binary_chunk)
        text = GLB_HEADER.pack(b"glTF", 2, length, len(text), b"JSON") + text + binary_chunk
    file_type = "glb" if binary_chunk else "gltf"
    scene = trimesh.load_scene(io.BytesIO(text), file_type, resolver, process=False, skip_materials=skip_materials)

    def convert_primitive(name: str, geometry: Any) -> list[Part]:
        if not geometry.vertices.any():  # trimesh leaves zeros where decompression fails
            raise ValueError(f"its part {name} can't be decoded")
        part = convert_geometry(geometry, gamma=2.2)
        if geometry.visual.kind != "texture" or not (info := texture_infos[int(geometry.visual.material.name)]):
            return [part]
        if geometry.visual.material.baseColorTexture is None and not resolver.missing_names:
            raise ValueError(f"the texture of its part {name} can't be decoded")
        return [part if part.uv is None else _apply_texture_info(part, info, header)]

    return instantiate_parts(scene, convert_primitive), scene.units


def _get_texture_info(material: dict) -> dict:
    """Return the reference to the color texture of `material`, merged with its transform; empty if there is none."""
    specular_glossiness = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    info = specular_glossiness.get("diffuseTexture") or material.get("pbrMetallicRoughness", {}).get(
        "baseColorTexture", {}
    )
    return info | info.get("extensions", {}).get("KHR_texture_transform", {})


def _select_uv_set(primitive: dict, set_index: int) -> None:
    """Make the UV set `set_index` the first of `primitive`, as trimesh reads no other."""
    for owner in filter(None, (primitive, primitive.get("extensions", {}).get(DRACO))):
        owner["attributes"]["TEXCOORD_0"] = owner["attributes"].pop(f"TEXCOORD_{set_index}")


def _apply_texture_info(part: Part, info: dict, header: dict) -> Part:
    sampler_index = header["textures"][info["index"]].get("sampler")
    sampler = {} if sampler_index is None else header["samplers"][sampler_index]
    cosine, sine = np.cos(info.get("rotation", 0)), np.sin(info.get("rotation", 0))
    uv = (0, 1) + np.asarray(part.uv) * (1, -1)  # glTF's v points down
    uv = (uv * info.get("scale", 1)) @ [[cosine, -sine], [sine, cosine]] + info.get("offset", 0)
    wrap_modes = tuple(WRAP_MODES[sampler.get(key, 10497)] for key in ("wrapS", "wrapT"))
    return replace(part, uv=(0, 1) + uv * (1, -1), wrap_modes=wrap_modes)
