"""The directories and target lists of a BOP dataset, including the special cases of the published ones."""

from collections import Counter, defaultdict
from pathlib import Path

from sdpose.errors import InputError
from sdpose.io.files import read_json, wrap_read_errors

TARGET_FILE_NAMES = ("test_targets_bop19.json", "test_targets_bop24.json")  # the second lists images only
MESH_DIRECTORY_NAMES = ("models", "models_cad", "models_reconst", "models_eval")  # T-LESS has no `models`
DEFAULT_SENSOR = "primesense"  # BOP's choice for T-LESS and HomebrewedDB
DEFAULT_VSD_DELTA_MM = 15.0
ITODD_VSD_DELTA_MM = 5.0

# The number of targets by object id, for each scene id and image id. If empty, every visible instance is a target.
type Listing = dict[tuple[int, int], Counter[int]]


def find_split_directory(root: Path, name: str) -> tuple[str, Path]:
    """Return the split's name as BOP spells it in a result file's name, and its directory in `root`.

    `name` may be `val_kinect` or `val-kinect` for the directory `val_kinect`, or `val` if that is unambiguous.
    """
    directories = _list_split_directories(root, name)
    if len(directories) > 1:
        names = ", ".join(path.name for path in directories)
        raise InputError(f"{root} has the splits {names}; select one with --split")
    if not directories:
        raise InputError(f"{root} has no directory {name}; give a BOP dataset's root, and its split with --split")
    (directory,) = directories
    return name if directory.name == f"{name}_{DEFAULT_SENSOR}" else directory.name.replace("_", "-", 1), directory


def infer_split_name(root: Path, results_path: Path) -> str | None:
    """Return the split in a file name such as `method_hb-val-kinect.csv`, if the dataset at `root` has it."""
    names = (field.partition("-")[2] for field in results_path.stem.split("_")[1:])
    return next((name for name in names if name and _list_split_directories(root, name)), None)


def list_scene_directories(directory: Path) -> list[Path]:
    """Return the numbered subdirectories of the split in `directory`."""
    with wrap_read_errors(directory, "a directory"):
        return sorted(path for path in directory.iterdir() if path.name.isdecimal() and path.is_dir())


def find_target_file(root: Path, split_name: str) -> Path | None:
    """Return the list of targets that applies to `split_name` in the dataset at `root`, if there is one."""
    paths = [root / name for name in TARGET_FILE_NAMES] if split_name.partition("-")[0] == "test" else []
    return next(filter(Path.exists, paths), None)


def read_targets(path: Path) -> Listing:
    """Read BOP's list of test targets at `path`."""
    listing: Listing = defaultdict(Counter)
    with wrap_read_errors(path, "BOP targets"):
        for row in read_json(path):
            target_counts = listing[int(row["scene_id"]), int(row["im_id"])]
            if "obj_id" in row:
                target_counts[int(row["obj_id"])] = int(row["inst_count"])
    return listing


def find_vsd_delta_mm(root: Path) -> float:
    """Return VSD's visibility tolerance. ITODD is recognized by the name of `root` or the title of its description."""
    info_path = root / "dataset_info.md"
    title = info_path.read_bytes().strip().partition(b"\n")[0] if info_path.is_file() else b""
    is_itodd = "itodd" in root.resolve().name.lower() or b"itodd" in title.lower()
    return ITODD_VSD_DELTA_MM if is_itodd else DEFAULT_VSD_DELTA_MM


def _list_split_directories(root: Path, name: str) -> list[Path]:
    for exact_name in (name, name.replace("-", "_", 1), f"{name}_{DEFAULT_SENSOR}"):
        if (root / exact_name).is_dir():
            return [root / exact_name]
    return sorted(path for path in root.glob("*_*") if path.name.startswith(f"{name}_") and path.is_dir())
