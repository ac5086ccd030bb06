"""3MF files: trimesh assembles the geometry, and this module adds the colors, textures and checks that it omits."""

import io
import zipfile
from collections import defaultdict
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import trimesh
from lxml import etree
from PIL import Image, ImageColor

from sdpose.data.mesh_assets import parse_xml
from sdpose.data.textures import Part, WrapMode, convert_geometry, instantiate_parts, split_corners

PATH_ATTRIBUTE = "{http://schemas.microsoft.com/3dmanufacturing/production/2015/06}path"
WRAP_MODES: dict[str, WrapMode] = {"wrap": "repeat", "mirror": "mirror", "clamp": "clamp", "none": "clamp"}
MAX_UNCOMPRESSED_BYTES = 500_000_000


def load_3mf(content: bytes, skip_materials: bool) -> tuple[list[Part], str | None]:
    """Return the parts in the 3MF `content` and the name of their unit. Raises `ValueError` for a lost part."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise ValueError(f"it expands to more than {MAX_UNCOMPRESSED_BYTES // 10**6} MB")
        files = {_normalize_path(name): archive.read(name) for name in archive.namelist()}
    models = {path: parse_xml(text) for path, text in files.items() if path.endswith(".model")}
    for model in models.values():
        _wrap_external_items(model)
    objects = {f"{path}#{obj.get('id')}": obj for path, model in models.items() for obj in model.iter("{*}object")}
    for name, obj in objects.items():
        obj.set("name", name)  # the only key that identifies an object in trimesh's result
    rewritten = io.BytesIO()
    with zipfile.ZipFile(rewritten, "w") as archive:
        archive.writestr("_rels/.rels", files.get("_rels/.rels", "<Relationships/>"))
        for path, model in models.items():
            for reference in model.iter("{*}item", "{*}component"):
                name = f"{_normalize_path(reference.get(PATH_ATTRIBUTE, path))}#{reference.get('objectid')}"
                if name not in objects:
                    raise ValueError(f"its part {name} is missing")
            archive.writestr(path, etree.tostring(model))
    scene = trimesh.load_scene(io.BytesIO(rewritten.getvalue()), "3mf", process=False, postprocess=False)

    def convert_object(name: str, geometry: trimesh.Trimesh) -> list[Part]:
        part = convert_geometry(geometry)
        return [part] if skip_materials else _apply_properties(part, objects[name], files)

    return instantiate_parts(scene, convert_object), scene.units


def _normalize_path(path: str) -> str:
    return path.strip("/").lower()


def _wrap_external_items(model: etree._Element) -> None:
    """Turn each build item that refers to another model file into a component, the form that trimesh follows."""
    for index, item in enumerate(model.iterfind(f"{{*}}build/{{*}}item[@{PATH_ATTRIBUTE}]")):
        wrapper = etree.SubElement(model.find("{*}resources"), "object", id=f"item{index}")
        etree.SubElement(wrapper, "component", {key: item.attrib.pop(key) for key in ("objectid", PATH_ATTRIBUTE)})
        item.set("objectid", wrapper.get("id"))


def _apply_properties(part: Part, obj: etree._Element, files: dict[str, bytes]) -> list[Part]:
    """Split `part`, the mesh of `obj`, by property group, and give each piece its colors or texture."""
    resources = {element.get("id"): element for element in obj.getparent()}
    rows_by_group = defaultdict(list)
    for face_index, triangle in enumerate(obj.iter("{*}triangle")):
        first_index = triangle.get("p1", obj.get("pindex", 0))
        row = face_index, first_index, triangle.get("p2", first_index), triangle.get("p3", first_index)
        rows_by_group[triangle.get("pid", obj.get("pid"))].append(row)
    pieces = []
    for group_id, rows in rows_by_group.items():
        table = np.array(rows).astype(int)
        piece = Part(split_corners(part.select_faces(table[:, 0]).mesh))
        if group_id is not None:
            piece = _apply_group(piece, group_id, table[:, 1:].ravel(), resources, files)
        pieces.append(piece)
    return pieces


def _apply_group(part: Part, group_id: str, indices: np.ndarray, resources: dict, files: dict[str, bytes]) -> Part:
    """Give each vertex of `part` its entry, at `indices` `(V,)`, in the property group `group_id`."""
    group = resources[group_id]
    kind = etree.QName(group).localname
    if kind == "texture2dgroup":
        texture = resources[group.get("texid")]
        path = _normalize_path(texture.get("path"))
        image = Image.open(io.BytesIO(files.get(path) or files[unquote(path)]))
        uv = np.array([(entry.get("u"), entry.get("v")) for entry in group], float)[indices]
        wrap_modes = tuple(WRAP_MODES[texture.get(key, "wrap")] for key in ("tilestyleu", "tilestylev"))
        return replace(part, image=image, uv=uv, wrap_modes=wrap_modes)
    if kind == "multiproperties":  # the top layer is the visible one
        layer_ids = group.get("pids").split()
        layers = [[*entry.get("pindices").split(), *["0"] * len(layer_ids)][len(layer_ids) - 1] for entry in group]
        return _apply_group(part, layer_ids[-1], np.array(layers, int)[indices], resources, files)
    if kind not in ("basematerials", "colorgroup"):
        raise ValueError(f"its colors are {kind}, which are unsupported")
    colors = [ImageColor.getrgb(entry.get("displaycolor") or entry.get("color"))[:3] for entry in group]
    return Part(replace(part.mesh, colors=np.array(colors)[indices] / 255))
