"""Reading, selecting and matching objects, from a dataset's `models` directory or from mesh files."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from sdpose.data import linemod
from sdpose.data.bop_layout import MESH_DIRECTORY_NAMES
from sdpose.data.bop_units import check_length_ratios
from sdpose.data.meshes import MeshOption, broadcast_mesh_option, read_mesh, simplify_mesh, write_mesh
from sdpose.errors import InputError
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.symmetries import expand_symmetries, find_symmetries
from sdpose.io.files import read_json, wrap_read_errors, write_json
from sdpose.io.yaml_files import read_yaml


def find_mesh_directory(root: Path) -> Path | None:
    """Return the first of the dataset's `MESH_DIRECTORY_NAMES`, or `root` itself, that has `obj_<id>.ply` files."""
    directories = [*(root / name for name in MESH_DIRECTORY_NAMES), root]
    return next((directory for directory in directories if _list_ply_files(directory)), None)


def list_mesh_files(directory: Path) -> dict[int, Path]:
    """Return the `obj_<id>.ply` files of `directory`, a dataset or its directory of meshes, by object id."""
    if (mesh_directory := find_mesh_directory(directory)) is None:
        cause = "contains no obj_<id>.ply" if directory.exists() else "does not exist"
        raise InputError(f"{directory} {cause}; give a BOP dataset or its models directory")
    return _list_ply_files(mesh_directory)


def read_models(directory: Path, ids: Iterable[int] | None = None, color: str | None = None) -> list[RigidObject]:
    """Read the objects `ids` (default: all) of the dataset in `directory`, with unsimplified meshes.

    `color` replaces the meshes' colors, as for `read_mesh`.
    """
    files = list_mesh_files(directory)
    ids = sorted(files if ids is None else ids)
    if missing_ids := [obj_id for obj_id in ids if obj_id not in files]:
        raise InputError(f"{directory} has no mesh for object {missing_ids[0]}; add obj_{missing_ids[0]:06d}.ply")
    return [_make_object(files[obj_id], obj_id, read_dataset_mesh(files[obj_id], color)) for obj_id in ids]


def read_dataset_mesh(path: Path, color: str | None = None) -> Mesh:
    """Read a dataset's mesh, which must be in mm. `color` is as for `read_mesh`."""
    try:
        return read_mesh(path, "mm", color)
    except InputError as error:
        try:
            read_mesh(path, "m", color)
        except InputError:
            raise error from None
    raise InputError(f"{path} is in meters; multiply its vertices by 1000, as a BOP dataset is in millimeters")


def read_objects(paths: Sequence[Path], units: MeshOption, color: MeshOption, first_id: int = 1) -> list[RigidObject]:
    """Read one object per mesh file in `paths`; `units` and `color` are each one value, or one per mesh.

    A file named `obj_<id>` keeps that id. The others receive unused ids from `first_id` upwards.
    """
    parsed_ids = [_parse_object_id(path) for path in paths]
    unused_ids = (obj_id for obj_id in count(first_id) if obj_id not in parsed_ids)
    ids = [next(unused_ids) if obj_id is None else obj_id for obj_id in parsed_ids]
    options = broadcast_mesh_option(units, len(paths), "--units"), broadcast_mesh_option(color, len(paths), "--color")
    objects = [read_object(*arguments) for arguments in zip(paths, ids, *options, strict=True)]
    if len({obj.name for obj in objects}) < len(objects) or len(set(ids)) < len(ids):
        raise InputError("two of the meshes have the same file name; rename one, as objects are named after them")
    return objects


def read_object(path: Path, obj_id: int, units: str | None, color: str | None = None) -> RigidObject:
    """Read the mesh file at `path` as the object `obj_id`; `units` and `color` are as for `read_mesh`.

    For a file named `obj_<id>`, the name, diameter and symmetries come from `models_info` or LineMOD's table where
    available. Otherwise they are derived from the file stem and the mesh.
    """
    return _make_object(path, obj_id, read_mesh(path, units, color))


def simplify_object(obj: RigidObject) -> RigidObject:
    """Return `obj` with its mesh reduced by `simplify_mesh`."""
    return replace(obj, mesh=simplify_mesh(obj.require_mesh()))


def write_missing_models(directory: Path, objects: Sequence[RigidObject]) -> None:
    """Write the meshes and `models_info.json` entries of the `objects` that `directory` lacks."""
    info = read_models_info(directory)
    if not (new_objects := [obj for obj in objects if obj.obj_id not in info]):
        return
    for obj in new_objects:
        if not (path := directory / f"obj_{obj.obj_id:06d}.ply").exists():
            write_mesh(path, obj.require_mesh())
        box = {"min": obj.bounds[0], "size": obj.bounds[1] - obj.bounds[0]}
        info[obj.obj_id] = {
            "name": obj.name,
            "diameter": obj.diameter,
            **{
                f"{key}_{axis}": value for key, values in box.items() for axis, value in zip("xyz", values, strict=True)
            },
            **({"symmetries_discrete": obj.symmetries[1:].reshape(-1, 16).tolist()} if obj.symmetric else {}),
        }
    write_json(directory / "models_info.json", info)


def select_objects(objects: Sequence[RigidObject], names: Iterable[str]) -> list[RigidObject]:
    """Return the `objects` that `names` identify by case-insensitive name or by id, without duplicates."""
    objects_by_key = {key: obj for obj in objects for key in (str(obj.obj_id), obj.name.lower())}
    selected = []
    for name in names:
        key = name.strip().lower()
        key = str(int(key)) if key.isdigit() and key not in objects_by_key else key
        obj = objects_by_key.get(key) or objects_by_key.get(linemod.resolve_alias(key))
        if obj is None:
            raise InputError(f"there is no object {name}; choose from {join_object_names(objects)}")
        selected.append(obj)
    return list(dict.fromkeys(selected))


def join_object_names(objects: Iterable[RigidObject]) -> str:
    """Return the names of `objects`, separated by commas, or "none"."""
    return ", ".join(obj.name for obj in objects) or "none"


def find_matching_object(obj: RigidObject, others: Iterable[RigidObject]) -> RigidObject | None:
    """Return the object in `others` with the bounding box of `obj`, or None. Ties go to an equal name, then id."""
    matches = [other for other in others if obj.is_same_object(other)]
    return max(matches, key=lambda other: (other.name == obj.name, other.obj_id == obj.obj_id), default=None)


def read_models_info(directory: Path) -> dict[int, dict]:
    """Return the entries of `models_info.json` or `.yml` in `directory` by object id; empty if neither exists."""
    with wrap_read_errors(directory / "models_info", "object information"):
        if (path := directory / "models_info.json").exists():
            return {int(key): entry for key, entry in read_json(path).items()}
        if (path := directory / "models_info.yml").exists():
            return {int(key): entry for key, entry in read_yaml(path).items()}
    return {}


def _make_object(path: Path, obj_id: int, mesh: Mesh) -> RigidObject:
    has_bop_name = _parse_object_id(path) is not None
    info = read_models_info(path.parent).get(obj_id) if has_bop_name else None
    with wrap_read_errors(path.parent / "models_info.json", "object information"):
        if info is not None and "diameter" in info:
            obj = RigidObject(obj_id, path.stem, float(info["diameter"]), mesh.bounds, mesh=mesh)
            # A diameter is 0.58 to 1 times the diagonal of the bounding box.
            ratio = obj.diameter / (0.75 * np.linalg.norm(obj.extent))
            check_length_ratios([ratio], path.parent / "models_info.json", f"the diameter of object {obj_id}")
        else:
            obj = RigidObject.from_mesh(obj_id, path.stem, mesh)
        linemod_name = linemod.identify_object(obj) if has_bop_name else None
        discrete = [np.reshape(matrix, (4, 4)).astype(float) for matrix in (info or {}).get("symmetries_discrete", [])]
        axes = [
            (np.array(entry["axis"], float), np.array(entry["offset"], float))
            for entry in (info or {}).get("symmetries_continuous", [])
        ]
    if linemod_name and not discrete:
        discrete = linemod.make_discrete_symmetries(linemod_name, obj.center)
    symmetries = (
        find_symmetries(mesh, obj.diameter) if info is None and not linemod_name else expand_symmetries(discrete, axes)
    )
    return replace(obj, name=str((info or {}).get("name") or linemod_name or obj.name), symmetries=symmetries)


def _list_ply_files(directory: Path) -> dict[int, Path]:
    paths = sorted(directory.glob("obj_*.ply", case_sensitive=False))
    return {obj_id: path for path in paths if (obj_id := _parse_object_id(path)) is not None}


def _parse_object_id(path: Path) -> int | None:
    match = re.fullmatch(r"obj_(\d+)", path.stem.lower())
    return int(match[1]) if match else None
