"""Decoding each mesh format with trimesh, which by itself drops some colors and undecodable parts silently."""

import io
import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from lxml import etree
from PIL import Image

from sdpose.data.gltf import load_gltf
from sdpose.data.mesh_assets import AssetResolver, normalize_text, parse_xml
from sdpose.data.textures import Part, convert_geometry, instantiate_parts
from sdpose.data.threemf import load_3mf
from sdpose.errors import InputError

MTL_OPTION = rb"-(\w+)((?: +(?:[-+]?[\d.]+(?:e[-+]?\d+)?|on|off))+) +"
STEP_METERS_PER_UNIT = {
    rb"CONVERSION_BASED_UNIT\('INCH": 0.0254,
    rb"\.MILLI\.,\.METRE": 0.001,
    rb"\.CENTI\.,\.METRE": 0.01,
}
STEP_TOLERANCES: dict[str, Any] = {"tol_linear": 0.005, "tol_relative": True, "tol_angular": 0.25}  # edge lengths; rad


def load_parts(path: Path, skip_materials: bool) -> tuple[list[Part], str | None]:
    """Return the surfaces in the file at `path`, and trimesh's name for their unit if the format has one.

    A part that can't be decoded raises an exception, as does a missing material or texture unless `skip_materials`.
    """
    content, resolver = path.read_bytes(), AssetResolver(path)
    match file_type := path.suffix[1:].lower():
        case "glb" | "gltf":
            result = load_gltf(content, resolver, skip_materials)
        case "3mf":
            result = load_3mf(content, skip_materials)
        case "step" | "stp":
            result = _load_step(normalize_text(content), resolver)
        case "dae":
            result = _load_collada(content, resolver, skip_materials)
        case "obj":
            result = _load_obj(normalize_text(content), resolver, skip_materials), None
        case "ply":
            result = _load_ply(content, resolver, skip_materials), None
        case "stl":
            result = _load_stl(content), None
        case "off":
            result = _load_off(normalize_text(content)), None
        case _:
            result = _load_scene(content, file_type, resolver)
    if resolver.missing_names:
        name = resolver.missing_names[0]
        raise InputError(f"{path} needs {name}, which is missing or damaged; supply it or give --color")
    return result


def _load_scene(
    content: bytes, file_type: str, resolver: AssetResolver | None = None, **options: Any
) -> tuple[list[Part], str | None]:
    scene = trimesh.load_scene(io.BytesIO(content), file_type, resolver, process=False, **options)
    return instantiate_parts(scene, lambda _, geometry: [convert_geometry(geometry)]), scene.units


def _load_stl(content: bytes) -> list[Part]:
    binary_size = 84 + 50 * int.from_bytes(content[80:84], "little")
    if binary_size == len(content) or (
        84 < binary_size < len(content) and not content[binary_size:].strip(b"\0\x1a \r\n")
    ):
        return _load_scene(content[:binary_size], "stl")[0]
    # Solid names are removed, as trimesh would find keywords in them.
    text = re.sub(rb"(?m)^((?:end)?solid).*", rb"\1", normalize_text(content).lower().lstrip())
    parts = _load_scene(text, "stl")[0]
    if (face_count := sum(len(part.mesh.faces) for part in parts)) < text.count(b"endfacet"):
        raise ValueError(f"it is truncated: only {face_count} faces belong to a complete solid")
    return parts


def _load_off(text: bytes) -> list[Part]:
    text = re.sub(rb"#.*", b"", text)
    counts, *rows = filter(bytes.strip, text.partition(b"OFF")[2].splitlines())
    if len(rows) < (row_count := sum(map(int, counts.split()[:2]))):
        raise ValueError(f"it is truncated: it has {len(rows)} of {row_count} rows")
    return _load_scene(text, "off")[0]


def _load_ply(content: bytes, resolver: AssetResolver, skip_materials: bool) -> list[Part]:
    if json.detect_encoding(content) != "utf-8" and b"format binary" not in content[:100]:
        content = normalize_text(content)
    header, separator, body = content.partition(b"end_header")
    header = re.sub(rb"\n+", b"\n", normalize_text(header))
    content = header + separator + (normalize_text(body) if b"format ascii" in header else body)
    scene = trimesh.load_scene(io.BytesIO(content), "ply", resolver, process=False, skip_materials=skip_materials)
    for geometry in scene.geometry.values():  # trimesh accepts a truncated ASCII file
        for name, element in geometry.metadata.get("_ply_raw", {}).items():
            data = element.get("data", ())
            row_count = min(map(len, data.values()), default=0) if isinstance(data, dict) else len(data)
            if row_count < element["length"]:
                raise ValueError(f"it is truncated: it has {row_count} of {element['length']} {name} rows")
    texture_names = re.findall(r"(?im)^comment TextureFile +(.+)", header.decode())

    def convert_faces(_: str, geometry: trimesh.Trimesh) -> list[Part]:
        part = convert_geometry(geometry)
        if len(texture_names) < 2 or part.image is None:
            return [part]
        numbers = np.ravel(
            geometry.metadata["_ply_raw"]["face"]["data"]["texnumber"]
        )  # trimesh uses only the last file
        images = {number: Image.open(io.BytesIO(resolver.get(texture_names[number]))) for number in np.unique(numbers)}
        return [replace(part.select_faces(numbers == number), image=image) for number, image in images.items()]

    return instantiate_parts(scene, convert_faces)


def _load_obj(text: bytes, resolver: AssetResolver, skip_materials: bool) -> list[Part]:
    """trimesh reads one material library, and no texture options, so the libraries are merged and rewritten."""
    lines = [] if skip_materials else re.findall(rb"(?m)^mtllib +(.+)", text)
    libraries = []
    for name in dict.fromkeys(name for line in lines for name in re.split(rb"(?i)(?<=\.mtl) +", line.strip())):
        with suppress(FileNotFoundError):  # the resolver records it
            libraries.append(normalize_text(resolver.get(name.decode())))
    resolver.generated_files["merged.mtl"] = re.sub(
        rb"(?im)^map_kd +((?:%s)+)" % MTL_OPTION,
        lambda match: re.sub(MTL_OPTION, rb"map_\1\2\n", match[1]) + b"map_Kd ",
        b"\n".join(libraries),
    )
    scene = trimesh.load_scene(io.BytesIO(b"mtllib merged.mtl\n" + text), "obj", resolver, process=False)

    def convert_group(_: str, geometry: Any) -> list[Part]:
        if (part := convert_geometry(geometry)).uv is None:
            return [part]
        options = geometry.visual.material.kwargs
        scale, offset = (
            np.array([*options.get(key, ()), fill, fill][:2], float) for key, fill in (("map_s", 1), ("map_o", 0))
        )
        wrap_modes = ("clamp", "clamp") if options.get("map_clamp") == ["on"] else part.wrap_modes
        return [replace(part, uv=part.uv * scale + offset, wrap_modes=wrap_modes)]

    return instantiate_parts(scene, convert_group)


def _load_collada(content: bytes, resolver: AssetResolver, skip_materials: bool) -> tuple[list[Part], str | None]:
    """Any parser error is fatal, so the elements that can't affect the surface are removed first."""
    root = parse_xml(content)
    unused_tags = "extra library_animations library_cameras library_lights instance_camera instance_light"
    material_tags = " library_materials library_effects library_images bind_material" * skip_materials
    etree.strip_elements(root, *(f"{{*}}{tag}" for tag in (unused_tags + material_tags).split()))
    for element in root.iter("{*}instance_controller", "{*}ph"):
        raise ValueError(f"it has a skinned part or a polygon with holes (<{etree.QName(element).localname}>)")
    return _load_scene(etree.tostring(root), "dae", resolver, ignore_broken=False)


def _load_step(text: bytes, resolver: AssetResolver) -> tuple[list[Part], str]:
    """OpenCASCADE skips what it can't read, so the references are checked before, and the face count after."""
    import cascadio

    code = re.sub(rb"(?s)'[^']*'|/\*.*?\*/|\s", b"", text)
    if b"END-ISO-10303-21" not in code:
        raise ValueError("it is truncated or not a STEP file")
    if undefined := set(re.findall(rb"#\d+", code)) - set(re.findall(rb"(#\d+)=", code)):
        raise ValueError(f"its entity {min(undefined).decode()} is missing")
    if not (glb := cascadio.load(text, merge_primitives=False, use_parallel=False, **STEP_TOLERANCES)):
        raise ValueError("OpenCASCADE finds no shape in it")
    parts = load_gltf(glb, resolver, skip_materials=False)[0]  # one per face, in meters
    if len(parts) < (face_count := len(re.findall(rb"=(?:ADVANCED_FACE|FACE_SURFACE)\(", code))):
        raise ValueError(f"only {len(parts)} of its {face_count} faces can be decoded")
    # The vertices return to the file's unit, to which `--units` refers.
    compact_text = re.sub(rb"\s", b"", text).upper()
    unit = next((meters for pattern, meters in STEP_METERS_PER_UNIT.items() if re.search(pattern, compact_text)), 1.0)
    return [part.transform(np.diag([1 / unit] * 3 + [1])) for part in parts], f"{unit} * meters"
