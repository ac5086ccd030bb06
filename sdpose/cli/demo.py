"""Estimate the pose of the bundled demo object in the bundled image."""

import argparse
from pathlib import Path

from sdpose.cli import infer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sdpose demo` to `parser`."""
    parser.add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        default=Path("out"),
        metavar="DIR",
        help="output directory for the overlay (default: out)",
    )


def run(args: argparse.Namespace) -> int:
    """Run `sdpose infer` on the demo image and return its exit status."""
    from sdpose.data.model_directory import ZOO_DIRECTORY

    parser = argparse.ArgumentParser()
    infer.add_arguments(parser)
    return infer.run(parser.parse_args([str(ZOO_DIRECTORY / "demo" / "widget.jpg"), f"--out={args.output_directory}"]))
