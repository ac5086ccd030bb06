"""Command-line options that several commands share."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sdpose.pipeline import PoseEstimator

METHODS = ("sdpose", "retrieval")  # those that are trained
SEARCH_METHOD = "search"


def parse_name_list(text: str) -> list[str]:
    """Split comma-separated `text` into stripped, non-empty names."""
    return [name.strip() for name in text.split(",") if name.strip()]


def positive(text: str) -> float:
    """The argparse type of a finite number above 0. argparse prints its name: "invalid positive value"."""
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `load_estimator` reads to `parser`."""
    parser.add_argument("--model", type=Path, metavar="DIR", help="model directory (default: the pretrained model)")
    parser.add_argument(
        "--method", choices=(*METHODS, SEARCH_METHOD), help="coarse pose method (default: that of --model, else sdpose)"
    )
    parser.add_argument(
        "--meshes", type=Path, metavar="DIR", help="directory of obj_<id>.ply files, for objects that have no mesh"
    )
    parser.add_argument(
        "--rounds", type=int, metavar="N", help="maximum refinement iterations; 0 disables refinement (default: 7)"
    )
    parser.add_argument("--min-score", type=float, metavar="S", help="discard poses with a lower score (default: 0.25)")
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "cuda"),
        default="auto",
        help="auto uses a GPU if PyTorch finds one (default: auto)",
    )
    parser.add_argument(
        "--backend",
        choices=("auto", "onnx", "torch"),
        default="auto",
        help="auto is torch on a GPU, and onnx on the CPU (default: auto)",
    )


def add_scene_options(parser: argparse.ArgumentParser) -> None:
    """Add `--detections`, and `--support-plane`, which `configure_estimator` reads, to `parser`."""
    parser.add_argument(
        "--detections", type=Path, metavar="FILE", help="boxes from another detector, as BOP or COCO detection JSON"
    )
    parser.add_argument(
        "--support-plane",
        metavar="auto|FILE",
        help="objects rest on one plane: auto estimates it, and a file gives it in the camera frame",
    )


def add_up_option(parser: argparse.ArgumentParser) -> None:
    """Add `--up` to `parser`."""
    parser.add_argument("--up", choices=("x", "y", "z"), help="mesh axis that points up (default: any orientation)")


def load_estimator(args: argparse.Namespace, dataset_root: Path | None = None) -> PoseEstimator:
    """Load the estimator that `args` describes. `--meshes` defaults to the meshes of the dataset at `dataset_root`.

    `--method search` searches for those of the model's objects whose meshes are found.
    """
    from sdpose.data.objects import find_mesh_directory
    from sdpose.pipeline import PoseEstimator

    mesh_directory = args.meshes or (dataset_root and find_mesh_directory(dataset_root))
    is_search = args.method == SEARCH_METHOD
    estimator = PoseEstimator.load(
        args.model, mesh_directory, args.device, None if is_search else args.method, args.backend
    )
    if is_search:
        objects = [obj for obj in estimator.objects if obj.mesh is not None]
        estimator = PoseEstimator.from_objects(objects, getattr(args, "up", None), args.device, args.backend)
    return configure_estimator(estimator, args)


def configure_estimator(estimator: PoseEstimator, args: argparse.Namespace) -> PoseEstimator:
    """Apply `--rounds`, `--min-score` and, if the command has it, `--support-plane` to `estimator`; return it."""
    from sdpose.data.planes import read_plane

    if args.rounds is not None:
        estimator.rounds = args.rounds
    if args.min_score is not None:
        estimator.min_score = args.min_score
    if (plane := getattr(args, "support_plane", None)) is not None:
        estimator.support_plane = "auto" if plane == "auto" else read_plane(plane)
    return estimator


def add_mesh_options(parser: argparse.ArgumentParser) -> None:
    """Add `--mesh`, `--units`, `--color` and `--up` to `parser`."""
    parser.add_argument(
        "--mesh",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="mesh files, one per object: PLY, OBJ, STL, OFF, GLB, glTF, STEP, 3MF or DAE",
    )
    parser.add_argument(
        "--units",
        action="append",
        choices=("mm", "cm", "m", "in", "auto"),
        help="length unit of --mesh, given once or once per mesh (default: the file's own, else mm)",
    )
    parser.add_argument(
        "--color",
        action="append",
        help="color that replaces those of --mesh, given once or once per mesh: a name, #rrggbb, R,G,B or auto",
    )
    add_up_option(parser)


def add_object_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that select objects to `parser`, and the positional `key=value` config overrides."""
    add_mesh_options(parser)
    parser.add_argument("--dataset", type=Path, metavar="DIR", help="BOP dataset whose meshes are used")
    parser.add_argument(
        "--objects",
        type=parse_name_list,
        default=[],
        metavar="A,B",
        help="objects of --dataset to use; the others become distractors (default: all)",
    )
    parser.add_argument(
        "--backgrounds", type=Path, metavar="DIR", help="directory of background images (default: procedural images)"
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="config overrides, applied last")


def split_mesh_arguments(args: argparse.Namespace) -> tuple[list[Path], list[str]]:
    """Return the mesh paths and all `key=value` overrides in `args`.

    argparse assigns every argument after `--mesh` to that option, so one that contains `=` and names no file is an
    override.
    """
    trailing_overrides = [str(path) for path in args.mesh if "=" in str(path) and not path.exists()]
    mesh_paths = [path for path in args.mesh if str(path) not in trailing_overrides]
    return mesh_paths, args.overrides + trailing_overrides
