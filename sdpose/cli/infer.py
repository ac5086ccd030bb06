"""Estimate object poses in images, image directories, videos or a webcam stream."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from sdpose.cli import options
from sdpose.cli.signals import StopSignals
from sdpose.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from sdpose.cli.frame_estimator import FrameEstimator
    from sdpose.pipeline import PoseEstimator


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sdpose infer` to `parser`."""
    parser.add_argument(
        "sources", nargs="+", type=Path, metavar="SOURCE", help="image, directory of images, video or webcam index"
    )
    parser.add_argument(
        "--camera",
        metavar="FILE",
        help="camera file, or fx,fy,cx,cy (default: a camera file next to the image, else EXIF, else the camera "
        "given at training; without any, positions are not measured)",
    )
    options.add_model_options(parser)
    options.add_mesh_options(parser)
    parser.add_argument(
        "--box",
        dest="boxes",
        action="append",
        default=[],
        metavar="X0,Y0,X1,Y1",
        help="an object's box in a single image, or in the first frame, from which it is tracked; may be repeated",
    )
    options.add_scene_options(parser)
    parser.add_argument(
        "--depth", type=Path, metavar="FILE|DIR", help="depth registered to the images: 16-bit PNG, float TIFF or .npy"
    )
    parser.add_argument(
        "--depth-scale",
        type=options.positive,
        metavar="MM",
        help="millimeters per unit of --depth (default: the BOP scene's depth_scale, else 1)",
    )
    parser.add_argument(
        "--world-from-camera", type=Path, metavar="FILE", help="the camera's pose in a frame to also report poses in"
    )
    parser.add_argument(
        "--objects", type=options.parse_name_list, metavar="A,B", help="objects to detect (default: all of the model's)"
    )
    parser.add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        metavar="DIR",
        help="output directory for overlays (default: out; with --json, no overlays are written)",
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON per image instead of a table")
    parser.add_argument("--track", action="store_true", help="track objects through a video or a directory's images")
    parser.add_argument(
        "--explain", action="store_true", help="write an image of the networks' inputs and outputs for each pose"
    )


def run(args: argparse.Namespace) -> int:
    """Process every source in `args`. Return the exit status: 2 if any input was invalid, else 0."""
    from sdpose.cli.inference_runner import InferenceRunner
    from sdpose.cli.overlay_writer import OverlayWriter
    from sdpose.cli.pose_printer import PosePrinter
    from sdpose.data.transforms import read_transform
    from sdpose.io.output_directory import OutputDirectory

    _check_option_conflicts(args)
    world_from_cam = args.world_from_camera and read_transform(args.world_from_camera)
    output_directory = args.output_directory or (None if args.json and not args.explain else Path("out"))
    writer = OverlayWriter(OutputDirectory(output_directory), args.explain) if output_directory else None
    frame_estimator = _build_frame_estimator(args)
    printer = PosePrinter(args.json, frame_estimator.estimator.device, world_from_cam)
    runner = InferenceRunner(frame_estimator, args.camera, printer, writer, StopSignals())
    if args.mesh:
        printer.print_object_sizes(frame_estimator.estimator.objects)
    with runner.signals.install_handlers():
        for source in args.sources:
            runner.process_source(source)
    return 2 if runner.has_failed else 0


def _check_option_conflicts(args: argparse.Namespace) -> None:
    is_search = args.mesh or args.method == options.SEARCH_METHOD
    if args.mesh and (args.model or args.meshes or args.method in options.METHODS):
        raise InputError("--mesh uses no trained model; remove it, or remove --model, --meshes and --method")
    if ((args.units or args.color) and not args.mesh) or (args.up and not is_search):
        raise InputError("--units, --color and --up describe --mesh; give --mesh, or remove them")
    if is_search and not (args.boxes or args.detections):
        raise InputError("the rotation search has no detector; give --box or --detections, or train a model")
    if args.boxes and args.detections:
        raise InputError("--box and --detections both give boxes; remove one of them")
    if args.depth_scale and not args.depth:
        raise InputError("--depth-scale describes --depth; give --depth, or remove it")


def _build_frame_estimator(args: argparse.Namespace) -> FrameEstimator:
    from sdpose.cli.frame_estimator import FrameEstimator
    from sdpose.cli.inference_runner import is_video
    from sdpose.data.bop_detections import DetectionFile
    from sdpose.io.depth import DepthFiles

    source, *other_sources = args.sources
    has_single_image = not (other_sources or source.is_dir() or is_video(source))
    track = args.track or (bool(args.boxes) and is_video(source))
    if args.boxes and (other_sources or not (has_single_image or track)):
        raise InputError("--box describes one image; give one image, one video, or one directory with --track")
    if args.depth and args.depth.is_file() and not has_single_image:
        raise InputError(f"{args.depth} is the depth of one image; give --depth a directory with a file per image")
    boxes, depth_files = list(map(_parse_box, args.boxes)), args.depth and DepthFiles(args.depth)
    estimator = _load_estimator(args)
    detection_file = args.detections and DetectionFile.read(args.detections, estimator.objects)
    return FrameEstimator(estimator, track, boxes, detection_file, depth_files, args.depth_scale, has_single_image)


def _load_estimator(args: argparse.Namespace) -> PoseEstimator:
    from sdpose.data.objects import select_objects
    from sdpose.pipeline import PoseEstimator

    if args.mesh:
        estimator = PoseEstimator.from_meshes(args.mesh, args.units, args.color, args.up, args.device, args.backend)
        options.configure_estimator(estimator, args)
    else:
        estimator = options.load_estimator(args, _find_dataset_root(args.sources[0]))
    if args.objects:
        estimator.target_objects = select_objects(estimator.objects, args.objects)
    return estimator


def _parse_box(text: str) -> np.ndarray:
    from sdpose.geometry.boxes import validate_box
    from sdpose.io.calibration_fields import parse_numbers

    try:
        return validate_box(parse_numbers(text))
    except (ValueError, InputError):
        raise InputError(f"--box {text} is invalid; give X0,Y0,X1,Y1 in pixels, with X0 < X1 and Y0 < Y1") from None


def _find_dataset_root(source: Path) -> Path | None:
    """Return the BOP dataset that contains `source`, whose images are in `<dataset>/<split>/<scene>/rgb/`."""
    for directory in (source.absolute(), source.absolute().parent):
        if directory.name in ("rgb", "gray") and len(directory.parts) > 3:
            return directory.parents[2]
    return None
