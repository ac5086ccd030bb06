"""A trained model on disk: `model.json`, ONNX networks and meshes. Loading a model never executes code from it."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sdpose.data import linemod
from sdpose.data.meshes import read_mesh, simplify_mesh
from sdpose.data.objects import find_mesh_directory, list_mesh_files, read_dataset_mesh
from sdpose.errors import InputError
from sdpose.geometry.camera import Camera
from sdpose.geometry.mesh import Mesh
from sdpose.geometry.objects import RigidObject
from sdpose.io.files import read_json, wrap_read_errors, write_json

FORMAT_VERSION = 1
DEFAULT_METHOD = "sdpose"
FORMAT_1_FLOW_GAIN = 1.4
FORMAT_1_COVARIANCE_SCALE = 45.0
FORMAT_1_SPARE_SCORES = (0.08, 0.3)
ZOO_DIRECTORY = Path(__file__).parents[1] / "zoo"
PRETRAINED_DIRECTORIES = {"sdpose": ZOO_DIRECTORY / "default", "retrieval": ZOO_DIRECTORY / "retrieval"}


def get_download_directory() -> Path:
    """Return the root of the downloaded datasets: `$SDPOSE_DATASETS`, else `~/.cache/sdpose/datasets`."""
    try:
        return Path(os.environ.get("SDPOSE_DATASETS") or Path.home() / ".cache" / "sdpose" / "datasets")
    except RuntimeError:
        raise InputError("this user has no home directory; set SDPOSE_DATASETS, or give --out") from None


@dataclass(frozen=True)
class ModelDirectory:
    """The contents of `model.json` in the directory `path`, and hash-verified access to the files that it lists."""

    path: Path
    objects: list[RigidObject]  # in the order of the networks' class indices
    surface_offsets: dict[int, float]  # mm by object id, to correct scans that are known to be oversized
    camera: Camera | None
    networks: dict[str, Any]  # the method, input sizes, output names and the refiner's `flow_gain`
    config: dict[str, Any]
    training: dict[str, Any]
    files: dict[str, str]  # SHA-256 by file name

    @classmethod
    def open(cls, path: str | Path | None = None, method: str | None = None) -> "ModelDirectory":
        """Read the model directory at `path`, or the pretrained model of `method` if `path` is None.

        Keys that a format-1 directory may lack receive their defaults. The objects have no meshes; see `load_objects`.
        Raises `InputError` if `method` is given and differs from the model's.
        """
        if method not in (None, *PRETRAINED_DIRECTORIES):
            raise InputError(f"there is no method {method}; choose from {', '.join(PRETRAINED_DIRECTORIES)}")
        directory = PRETRAINED_DIRECTORIES[method or DEFAULT_METHOD] if path is None else Path(path)
        if not (directory / "model.json").exists():
            raise InputError(f"{directory} has no model.json; give the output directory of a finished training run")
        content = read_json(directory / "model.json")
        with wrap_read_errors(directory / "model.json", "a model"):
            if content["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{directory} has format {content['format']}, newer than this sdpose reads; upgrade it"
                )
            _fill_format_1_defaults(content)
            stored_method = content["networks"]["method"]
            if method not in (None, stored_method):
                raise InputError(
                    f"{directory} is a model of the method {stored_method}; give one of the method {method}"
                )
            objects = [
                RigidObject(
                    entry["obj_id"],
                    entry["name"],
                    entry["diameter"],
                    np.array(entry["bounds"]),
                    np.reshape(entry["symmetries"], (-1, 4, 4)),
                )
                for entry in content["objects"]
            ]
            offsets = {entry["obj_id"]: entry["surface_offset"] for entry in content["objects"]}
            camera = content["camera"] and Camera(
                **content["camera"] | {"distortion": tuple(content["camera"]["distortion"])}
            )
            return cls(
                directory,
                objects,
                offsets,
                camera,
                *(content[key] for key in ("networks", "config", "training", "files")),
            )

    def save(self) -> None:
        """Write `model.json`. Its presence marks a complete model, so write the other files first."""
        objects = [
            {
                "obj_id": obj.obj_id,
                "name": obj.name,
                "diameter": obj.diameter,
                "bounds": obj.bounds.tolist(),
                "symmetries": obj.symmetries.reshape(-1, 16).tolist(),
                "surface_offset": self.surface_offsets.get(obj.obj_id, 0.0),
            }
            for obj in self.objects
        ]
        header = {"format": FORMAT_VERSION, "training": self.training, "camera": self.camera and asdict(self.camera)}
        body = {"networks": self.networks, "files": self.files, "config": self.config, "objects": objects}
        write_json(self.path / "model.json", header | body)

    @property
    def runs(self) -> list[dict[str, Any]]:
        """The data and stages of every training run that produced these weights, oldest first."""
        return [*self.training.get("earlier", []), {key: self.training[key] for key in ("data", "stages")}]

    def read(self, name: str) -> bytes:
        """Return the content of the model's file `name`, verified against its recorded SHA-256."""
        with wrap_read_errors(self.path / name, "part of a model"):
            content = (self.path / name).read_bytes()
        if compute_sha256(content) != self.files.get(name):
            raise InputError(f"{self.path / name} is truncated or modified; copy the model directory again")
        return content

    def get_mesh_name(self, obj: RigidObject) -> str:
        """Return the path of the mesh of `obj`, relative to the model directory."""
        return f"meshes/obj_{obj.obj_id:06d}.ply"

    def load_objects(self, directories: Iterable[Path] = ()) -> list[RigidObject]:
        """Return the objects with their meshes, surface offsets applied.

        A mesh is looked up in the model, then in `directories`, then in the downloaded datasets; it is None if not
        found.
        """
        mesh_listings = [list_mesh_files(directory) for directory in (*directories, *_list_downloaded_meshes())]
        objects = []
        for obj in self.objects:
            mesh: Mesh | None
            if self.get_mesh_name(obj) in self.files:
                for name in self.files:
                    if Path(name).with_suffix(".ply").as_posix() == self.get_mesh_name(obj):
                        self.read(name)  # verifies the hashes of the mesh and its texture
                mesh = read_mesh(self.path / self.get_mesh_name(obj))
            else:
                candidates = (read_dataset_mesh(files[obj.obj_id]) for files in mesh_listings if obj.obj_id in files)
                matches = (other for other in candidates if obj.is_same_object(replace(obj, bounds=other.bounds)))
                mesh = next(map(simplify_mesh, matches), None)
            objects.append(replace(obj, mesh=mesh and mesh.offset(self.surface_offsets[obj.obj_id])))
        return objects


def compute_sha256(content: bytes) -> str:
    """Return the hexadecimal SHA-256 digest of `content`."""
    return hashlib.sha256(content).hexdigest()


def _list_downloaded_meshes() -> list[Path]:
    """Return the downloaded datasets that have LineMOD's meshes; none without an accessible download directory."""
    with suppress(InputError, OSError):
        roots = [get_download_directory() / name for name in linemod.DATASET_NAMES]
        return [root for root in roots if find_mesh_directory(root)]
    return []


def _fill_format_1_defaults(content: dict[str, Any]) -> None:
    """Add to the parsed `model.json`, in place, the keys that format 1 does not require."""
    content["networks"].setdefault("method", DEFAULT_METHOD)
    if "refiner.onnx" in content["files"]:
        content["networks"].setdefault("flow_gain", FORMAT_1_FLOW_GAIN)
        content["networks"].setdefault("covariance_scale", FORMAT_1_COVARIANCE_SCALE)
    content["config"].setdefault("export", {}).setdefault("spare_scores", list(FORMAT_1_SPARE_SCORES))
