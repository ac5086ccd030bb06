"""Measure the time and memory of the pipeline, the published baselines and the commands."""

import argparse
from pathlib import Path

from sdpose.cli.options import add_model_options, load_estimator
from sdpose.cli.output import print_table

PARTS = ("baselines", "stages", "tracking", "features", "commands", "training")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sdpose benchmark` to `parser`."""
    parser.add_argument(
        "dataset",
        type=Path,
        nargs="?",
        metavar="DATASET_DIR",
        help="dataset for the comparison with the baselines (default: synthetic scenes)",
    )
    add_model_options(parser)
    parser.add_argument(
        "--frames",
        dest="frame_count",
        type=int,
        default=20,
        metavar="N",
        help="number of evenly spaced frames for the comparison with the baselines (default: 20)",
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="measurements to run (default: all)")


def run(args: argparse.Namespace) -> None:
    """Run the measurements in `args.parts`, and print a table for each."""
    from tempfile import TemporaryDirectory

    from sdpose.profiling import baselines, commands, features, inference, scenes

    def load_samples() -> list[scenes.ProfilingSample]:
        if args.dataset is None:
            return scenes.generate_samples(copies=8, sample_count=args.frame_count)
        return scenes.read_samples(args.dataset, args.frame_count)

    estimator = load_estimator(args, args.dataset)
    with TemporaryDirectory() as work_directory:
        profilers = {
            "baselines": lambda: baselines.profile_baselines(estimator, load_samples()),
            "stages": lambda: inference.profile_stages(estimator),
            "tracking": lambda: inference.profile_tracking(estimator),
            "features": lambda: features.profile_features(Path(work_directory)),
            "commands": lambda: commands.profile_commands(Path(work_directory)),
            "training": lambda: commands.profile_training(Path(work_directory)),
        }
        for part in args.parts:
            print_table(*profilers[part]())
            print(flush=True)
