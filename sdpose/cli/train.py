"""Train a model from meshes alone. Repeat the command to resume, or to continue with more --minutes."""

import argparse
import os
import shlex
from dataclasses import asdict
from pathlib import Path

from sdpose.cli.options import METHODS, add_object_options, parse_name_list, positive, split_mesh_arguments
from sdpose.cli.output import print_table

STAGE_HELP = """\
stages, in order:
  translator  translates a crop to a clean render (both methods)
  pose        coordinate maps from one semantic view per crop (sdpose)
  fusion      coordinate maps from all semantic views (sdpose)
  descriptor  descriptors for template retrieval (retrieval)
  detector    Mask R-CNN (both methods)
  refiner     render-and-compare flow (sdpose; off by default)"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sdpose train` to `parser`."""
    add_object_options(parser)
    parser.add_argument(
        "--out", dest="output_directory", type=Path, required=True, metavar="DIR", help="model directory to write"
    )
    parser.add_argument("--method", choices=METHODS, help="coarse pose method (default: sdpose)")
    parser.add_argument("--minutes", type=positive, metavar="N", help="time budget of the whole run (default: none)")
    parser.add_argument("--preset", metavar="NAME", help="paper, linemod, shipped, tiny, templates, or a YAML file")
    parser.add_argument(
        "--init", metavar="FROM", help="initial weights: shipped (the default), imagenet, or a model directory"
    )
    parser.add_argument("--camera", metavar="FILE", help="camera that the model assumes for an image without one")
    parser.add_argument(
        "--unlabeled", type=Path, metavar="DIR", help="self-train the --init model on these real images or videos"
    )
    parser.add_argument(
        "--stages",
        type=parse_name_list,
        default=[],
        metavar="A,B",
        help="train only these stages and their dependencies, and do not export",
    )
    parser.epilog = f"{STAGE_HELP}\n\n{format_config_help()}"


def format_config_help() -> str:
    """Return every config key with its default, one `key=value` per line."""
    from sdpose.training.config import TrainingConfig, flatten_config

    lines = ["config keys and their defaults (see docs/training.md):"]
    for key, value in flatten_config(asdict(TrainingConfig())).items():
        text = f"[{','.join(map(str, value))}]" if isinstance(value, list | tuple) else value
        lines.append(f"  {key}={'null' if value is None else text}")
    return "\n".join(lines)


def run(args: argparse.Namespace) -> None:
    """Train the model that `args` describes, and print its scores on synthetic images."""
    from sdpose.evaluation.tables import format_score_tables
    from sdpose.io.files import read_json
    from sdpose.training.api import train_model

    mesh_paths, overrides = split_mesh_arguments(args)
    directory = train_model(
        mesh_paths,
        args.output_directory,
        minutes=args.minutes,
        units=args.units,
        color=args.color,
        up=args.up,
        dataset=args.dataset,
        objects=args.objects,
        backgrounds=args.backgrounds,
        camera=args.camera,
        method=args.method,
        preset=args.preset,
        init=args.init,
        unlabeled=args.unlabeled,
        stages=args.stages,
        overrides=overrides,
    )
    scores_path = directory / "synthetic_scores.json"
    if os.environ.get("RANK", "0") != "0" or not scores_path.exists():
        return
    scores = read_json(scores_path)
    print(f"On {scores['protocol']['frames']} unseen synthetic images:")
    print_table(*format_score_tables(scores)[0])
    if scores.get("warning"):
        print("\nThe model needs more training: see the warning above.")
    elif "objects" in scores:  # the model has a detector
        print(f"\nNext: sdpose infer image.jpg --model {shlex.quote(str(directory))} --camera camera.yaml")
