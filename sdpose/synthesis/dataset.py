"""Creating or extending a synthetic BOP dataset."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import filelock
import torch

from sdpose.cpus import count_usable_cpus, limit_opencv_threads
from sdpose.data.bop import INCOMPLETE_MARKER_NAME
from sdpose.data.bop_layout import list_scene_directories
from sdpose.data.bop_writer import SCENE_FILE_PATTERN
from sdpose.data.object_sets import ObjectSet
from sdpose.data.objects import read_models, read_models_info, write_missing_models
from sdpose.errors import InputError
from sdpose.geometry.camera import Camera
from sdpose.geometry.objects import RigidObject
from sdpose.io.files import write_json
from sdpose.io.images import list_images
from sdpose.synthesis.backgrounds import Backgrounds
from sdpose.synthesis.generator import DEFAULT_CAMERA, SceneGenerator
from sdpose.synthesis.scene_sampling import SceneConfig
from sdpose.synthesis.shapes import generate_distractors

GENERATED_DISTRACTOR_COUNT = 16
LOCK_DIRECTORY_NAME = ".locks"


def generate_dataset(
    object_set: ObjectSet,
    root: Path,
    config: SceneConfig,
    *,
    image_count: int,
    split: str = "test",
    shard: tuple[int, int] = (0, 1),
    renderer: str = "opengl",
    camera: Camera | None = None,
    backgrounds: Path | None = None,
    coordinates: bool = False,
    seed: int = 0,
) -> Path:
    """Render one `shard` (index, count) of `image_count` images into `root`/`split`; return the scene directory.

    Shards may run in parallel. No file is replaced, except those that an interrupted call left in the same scene.
    """
    shard_index, shard_count = shard
    objects, scene_directory = object_set.targets, root / split / f"{shard_index:06d}"
    if image_count < shard_count:
        raise InputError(f"--count is {image_count}; request at least one image for each of {shard_count} shard(s)")
    _check_scene_directory(root, scene_directory)
    _check_models(root / "models", objects)

    limit_opencv_threads()
    torch.set_num_threads(min(torch.get_num_threads(), count_usable_cpus()))
    camera = _make_pinhole_camera(camera or DEFAULT_CAMERA)
    seed = zlib.crc32(f"{seed} {split}".encode())
    distractors = object_set.distractors + generate_distractors(objects, GENERATED_DISTRACTOR_COUNT, seed)
    generator = SceneGenerator(objects, distractors, Backgrounds(backgrounds, seed), config, camera, renderer, seed)
    numbers = range(image_count * shard_index // shard_count, image_count * (shard_index + 1) // shard_count)
    with _reserve_scene(root, scene_directory):
        generator.write_scene(scene_directory, numbers, coordinates)
        # The files that shards share are written last, so that an interrupted run leaves none of them.
        with filelock.FileLock(root / LOCK_DIRECTORY_NAME / "models"):
            _check_models(root / "models", objects)
            write_missing_models(root / "models", objects)
            if not (root / "camera.json").exists():
                fields = "fx", "fy", "cx", "cy", "width", "height"
                write_json(root / "camera.json", {name: getattr(camera, name) for name in fields})
    return scene_directory


@contextmanager
def _reserve_scene(root: Path, scene_directory: Path) -> Iterator[None]:
    """Lock the scene and delete an interrupted run's files. The scene is marked incomplete until the block succeeds."""
    lock_name = f"{scene_directory.parent.name}.{scene_directory.name}"
    try:
        lock = filelock.FileLock(root / LOCK_DIRECTORY_NAME / lock_name).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another process is rendering {scene_directory}; choose another --shard or --out") from None
    with lock:
        _check_scene_directory(root, scene_directory)
        for path in _list_scene_files(scene_directory):
            path.unlink()
        scene_directory.mkdir(parents=True, exist_ok=True)
        (scene_directory / INCOMPLETE_MARKER_NAME).touch()
        yield
        (scene_directory / INCOMPLETE_MARKER_NAME).unlink()


def _check_scene_directory(root: Path, scene_directory: Path) -> None:
    """Raise `InputError` if writing `scene_directory` would replace a file, or mix renders with unlabeled images."""
    is_interrupted = (scene_directory / INCOMPLETE_MARKER_NAME).exists()
    for path in _list_scene_files(scene_directory):
        if not is_interrupted or not SCENE_FILE_PATTERN.fullmatch(path.relative_to(scene_directory).as_posix()):
            raise InputError(
                f"{scene_directory} already exists and holds {path.name}; choose another --out, --split or --shard"
            )
    # In a directory of images, `infer` would take the new camera.json for theirs.
    directories = [root] if root.is_dir() and not (root / "models").is_dir() else []
    for scene in list_scene_directories(scene_directory.parent) if scene_directory.parent.is_dir() else []:
        directories += [scene / name for name in ("rgb", "gray") if (scene / name).is_dir() and not _is_labeled(scene)]
    if directory := next(filter(list_images, directories), None):
        raise InputError(f"{directory} holds unlabeled images; choose another --out")


def _is_labeled(scene_directory: Path) -> bool:
    """Return whether the scene has labels or is being rendered. The marker is removed after the labels are written."""
    return any((scene_directory / name).exists() for name in (INCOMPLETE_MARKER_NAME, "scene_gt.json"))


def _list_scene_files(scene_directory: Path) -> list[Path]:
    paths = sorted(scene_directory.rglob("*"))
    return [path for path in paths if path.name != INCOMPLETE_MARKER_NAME and (path.is_symlink() or not path.is_dir())]


def _check_models(directory: Path, objects: Sequence[RigidObject]) -> None:
    """Raise `InputError` if `objects` conflict with the meshes in `directory`, or would change another tool's files."""
    info = read_models_info(directory)
    for obj in objects:
        paths = list(directory.glob(f"obj_{obj.obj_id:06d}.*"))
        has_mesh = any(path.suffix == ".ply" for path in paths)
        if paths and not (has_mesh and obj.is_same_object(read_models(directory, [obj.obj_id])[0])):
            raise InputError(f"{directory} contains other meshes with the same ids; choose another --out")
        # Only the entries that `write_missing_models` wrote have names.
        if obj.obj_id not in info and not all("name" in entry for entry in info.values()):
            raise InputError(f"{directory} belongs to a dataset without {obj.name}; choose another --out")


def _make_pinhole_camera(camera: Camera) -> Camera:
    """Remove the distortion and skew. A camera without a size gets the one that centers its principal point."""
    width, height = camera.width or round(2 * camera.cx + 1), camera.height or round(2 * camera.cy + 1)
    return replace(camera, width=width, height=height, distortion=(), fisheye=False, skew=0.0)
