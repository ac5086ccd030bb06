"""Download LineMOD, Occluded-LineMOD, their meshes or VOC2012. Run it again to resume."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sdpose download` to `parser`."""
    parser.add_argument(
        "names",
        nargs="+",
        choices=("meshes", "lm", "lmo", "lm-pbr", "voc2012"),
        help="meshes: the pretrained model's LineMOD meshes; lm, lmo: the LineMOD and Occluded-LineMOD test sets; "
        "lm-pbr: LineMOD's synthetic training set; voc2012: background images",
    )
    parser.add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        metavar="DIR",
        help="output directory (default: $SDPOSE_DATASETS, else ~/.cache/sdpose/datasets)",
    )
    parser.add_argument("--mirror", metavar="URL", help="base URL that serves the archives under the same file names")


def run(args: argparse.Namespace) -> None:
    """Download and unpack the datasets in `args.names`."""
    from sdpose.data.model_directory import get_download_directory
    from sdpose.io.download import DATASETS, download_archives

    output_directory = args.output_directory or get_download_directory()
    for name in args.names:
        download_archives(DATASETS[name], output_directory, args.mirror)
    print(f"The data is in {output_directory}")
