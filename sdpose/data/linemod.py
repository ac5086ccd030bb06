"""All LineMOD special cases: object names, symmetries, published split lists and the `Linemod_preprocessed` layout."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdpose.errors import InputError
from sdpose.geometry.objects import RigidObject
from sdpose.geometry.symmetries import make_rotation_about_point
from sdpose.io.files import read_text, wrap_read_errors
from sdpose.io.yaml_files import read_yaml


class ObjectSpec(NamedTuple):
    """A LineMOD object's name, and the dimensions that distinguish it from other datasets' objects with its id."""

    name: str
    diameter_mm: float
    extent_mm: tuple[float, float, float]  # bounding box sides along x, y and z


OBJECTS = {
    1: ObjectSpec("ape", 102, (75.9, 77.6, 91.8)),
    2: ObjectSpec("benchvise", 248, (215.7, 121.9, 219.4)),
    3: ObjectSpec("bowl", 167, (166.4, 165.3, 74.5)),
    4: ObjectSpec("camera", 172, (136.7, 143.0, 100.5)),
    5: ObjectSpec("can", 201, (100.8, 181.8, 193.7)),
    6: ObjectSpec("cat", 155, (67.0, 127.6, 117.5)),
    7: ObjectSpec("cup", 124, (117.6, 91.5, 94.6)),
    8: ObjectSpec("driller", 261, (229.5, 75.5, 208.0)),
    9: ObjectSpec("duck", 109, (104.4, 77.4, 85.7)),
    10: ObjectSpec("eggbox", 165, (150.2, 107.1, 69.2)),
    11: ObjectSpec("glue", 176, (36.7, 77.9, 172.8)),
    12: ObjectSpec("holepuncher", 146, (100.9, 108.5, 90.8)),
    13: ObjectSpec("iron", 278, (258.2, 118.5, 141.1)),
    14: ObjectSpec("lamp", 283, (203.1, 117.8, 213.1)),
    15: ObjectSpec("phone", 212, (93.9, 147.4, 184.7)),
}
UNSCORED = ("bowl", "cup")  # papers report the other 13 objects
Z_SYMMETRIC_OBJECTS = ("eggbox", "glue")  # scored as symmetric under a 180° rotation about z
NAME_ALIASES = {"benchviseblue": "benchvise", "cam": "camera"}
DATASET_NAMES = ("lmo", "lm")  # the downloads that contain the meshes, in lookup order
FRAME_ENTRY_PATTERN = re.compile(
    r"(?:.*[/\\])?(?:[\w-]*[^\W\d]-?)?(\d+)(?:[-_][a-z]+)?(?:\.[a-z]\w*|\.0+)?", re.IGNORECASE
)
MAX_DIAMETER_ERROR_MM = 1
MAX_EXTENT_ERROR_DIAMETERS = 0.01


def identify_object(obj: RigidObject) -> str | None:
    """Return the LineMOD name of `obj` if its id, diameter and three bounding box sides all match, else None."""
    spec = OBJECTS.get(obj.obj_id)
    if spec is None or abs(obj.diameter - spec.diameter_mm) >= MAX_DIAMETER_ERROR_MM:
        return None
    extent_error_mm = np.abs(obj.extent - spec.extent_mm).max()
    return spec.name if extent_error_mm < MAX_EXTENT_ERROR_DIAMETERS * spec.diameter_mm else None


def make_discrete_symmetries(name: str, center: np.ndarray) -> list[np.ndarray]:
    """Return the non-identity symmetries `(4, 4)` of the object `name`, which older copies of LineMOD don't list.

    `center` `(3,)` is the center of the object's bounding box, in mm.
    """
    return [make_rotation_about_point(np.diag([-1.0, -1, 1]), center)] if name in Z_SYMMETRIC_OBJECTS else []


def resolve_alias(name: str) -> str:
    """Return the canonical spelling of a lowercase object `name`; other names pass through."""
    return NAME_ALIASES.get(name, name)


def read_split_lists(directory: Path, split: str) -> dict[int, set[int]]:
    """Read the frame numbers of `split` by scene id.

    For the split `test`, `directory` may contain `ape.txt`, `ape_test.txt`, `ape/test.txt` or `01/test.txt`.
    """
    ids_by_name = {spec.name: obj_id for obj_id, spec in OBJECTS.items()}
    frame_numbers = {}
    for path in sorted([*directory.glob("*.txt"), *directory.glob(f"*/{split}.txt")]):
        key = (path.stem.removesuffix(f"_{split}") if path.parent == directory else path.parent.name).lower()
        scene_id = int(key) if key.isdigit() else ids_by_name.get(resolve_alias(key))
        if scene_id is not None:
            frame_numbers[scene_id] = _read_frame_numbers(path)
    if not frame_numbers:
        raise InputError(f"{directory} contains no split list; name them like ape_{split}.txt or 01/{split}.txt")
    return frame_numbers


def find_preprocessed_directory(root: Path, split: str) -> Path | None:
    """Return the directory of scenes if `root` has the `Linemod_preprocessed` layout and no BOP `split`."""
    return root / "data" if (root / "data").is_dir() and not (root / split).is_dir() else None


def read_preprocessed_scene(scene_directory: Path, split: str | None) -> tuple[dict, dict]:
    """Read a `Linemod_preprocessed` scene as the contents of BOP's `scene_gt.json` and `scene_camera.json`.

    Only the frames in the scene's own list for `split` are kept, or all frames if `split` is None.
    """
    with wrap_read_errors(scene_directory, "a LineMOD scene"):
        annotations = read_yaml(scene_directory / "gt.yml")
        cameras = read_yaml(scene_directory / "info.yml")
        annotated_numbers = set(map(int, annotations))
        list_path = scene_directory / f"{split}.txt"
        frame_numbers = annotated_numbers if split is None else _read_frame_numbers(list_path)
        if missing_numbers := frame_numbers - annotated_numbers:
            raise InputError(f"{list_path} lists frame {min(missing_numbers)}, which gt.yml lacks; restore that file")
        # Scene 2 also contains Occluded-LineMOD's annotations, so keep only the scene's own object.
        own_annotations = {
            key: [row for row in rows if int(row["obj_id"]) == int(scene_directory.name)]
            for key, rows in annotations.items()
            if int(key) in frame_numbers
        }
    return own_annotations, cameras


def _read_frame_numbers(path: Path) -> set[int]:
    """Read a file whose lines are frame numbers or paths of numbered images. `#` starts a comment."""
    frame_numbers = set()
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if entry := re.sub(r"(^|\s)#.*", "", line).strip().strip("\"',;"):
            if not (match := FRAME_ENTRY_PATTERN.fullmatch(entry)):
                raise InputError(
                    f"{path}, line {line_number}, is not a frame ({entry[:60]}); write a number or an image path"
                )
            frame_numbers.add(int(match[1]))
    if not frame_numbers:
        raise InputError(f"{path} lists no frame; write one frame number or image path per line")
    return frame_numbers
