"""Score a model or a BOP result CSV on a dataset with ground-truth poses."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdpose.cli.options import (
    SEARCH_METHOD,
    add_model_options,
    add_scene_options,
    add_up_option,
    configure_estimator,
    load_estimator,
    parse_name_list,
)
from sdpose.cli.output import escape_control_characters, print_table
from sdpose.errors import InputError

if TYPE_CHECKING:
    from sdpose.evaluation.benchmark import Benchmark
    from sdpose.pipeline import PoseEstimator

type Writers = dict[str, Callable[[Path], None]]  # by file name

# Options, by `dest`, that give a model more than the image, so that its scores stand apart from the default ones.
ASSISTING_OPTIONS = ("gt_boxes", "detections", "depth", "support_plane", "up")
MODEL_OPTIONS = ("model", "method", "meshes", "rounds", "min_score", "branches", "crops_only", *ASSISTING_OPTIONS)
MAX_LABEL_LENGTH = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `sdpose evaluate` to `parser`."""
    parser.add_argument(
        "dataset", type=Path, metavar="DATASET_DIR", help="root of a dataset in BOP or Linemod_preprocessed layout"
    )
    add_model_options(parser)
    add_scene_options(parser)
    add_up_option(parser)
    parser.add_argument("--results", type=Path, metavar="CSV", help="BOP result file to score instead of a model")
    parser.add_argument(
        "--split", metavar="NAME", help="dataset split to score (default: that in the name of --results, else test)"
    )
    parser.add_argument(
        "--split-lists", type=Path, metavar="DIR", help="directory of frame lists to score, such as ape_test.txt"
    )
    parser.add_argument(
        "--objects",
        type=parse_name_list,
        default=[],
        metavar="A,B",
        help="objects to score (default: all except LineMOD's bowl and cup)",
    )
    parser.add_argument(
        "--gt-boxes", action="store_true", help="use ground-truth boxes instead of the detector, for diagnosis"
    )
    parser.add_argument("--depth", action="store_true", help="use the dataset's depth images")
    parser.add_argument(
        "--branches", action="store_true", help="also score each semantic view's branch, and list CANet's weights"
    )
    parser.add_argument(
        "--crops-only", action="store_true", help="run only the Cropped LineMOD protocol; requires a retrieval model"
    )
    parser.add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        metavar="DIR",
        help="output directory for scores.json, report.html and the result CSV (default: out/<dataset>)",
    )


def run(args: argparse.Namespace) -> None:
    """Evaluate as `args` describes, print the scores and write the output files."""
    from sdpose.data.bop_layout import infer_split_name
    from sdpose.evaluation.benchmark import Benchmark
    from sdpose.evaluation.outputs import write_outputs

    options = _get_given_options(args)
    _check_options(options)
    split = args.split or (args.results and infer_split_name(args.dataset, args.results)) or "test"
    benchmark = Benchmark.read(args.dataset, split, args.split_lists, args.objects)
    directory = args.output_directory or Path("out") / benchmark.name
    directory.mkdir(parents=True, exist_ok=True)  # fails before the model runs
    writers = _evaluate_benchmark(benchmark, args)

    inputs = options | {"dataset": args.dataset, "split": benchmark.split}
    owner = json.dumps(inputs, sort_keys=True, default=lambda path: str(path.resolve()))
    is_separate = args.output_directory is None and any(name in options for name in ASSISTING_OPTIONS)
    output_directory = write_outputs(directory, writers, owner, _make_label(options), is_separate)
    print()
    if output_directory != directory and not is_separate:
        print(f"{escape_control_characters(directory)} holds other results, which were kept.")
    for name in writers:
        print(f"{'Report:' if name == 'report.html' else 'Wrote'} {escape_control_characters(output_directory / name)}")


def _get_given_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options that were given and affect the scores, by `dest`."""
    values = {name: getattr(args, name) for name in ("results", *MODEL_OPTIONS, "split", "split_lists", "objects")}
    return {name: value for name, value in values.items() if value is not False and value not in (None, [])}


def _check_options(options: dict[str, Any]) -> None:
    """Raise `InputError` if any of `options` would be ignored."""
    is_search = options.get("method") == SEARCH_METHOD
    for condition, cause, conflicts in (
        ("results" in options, "--results runs no model", MODEL_OPTIONS),
        ("gt_boxes" in options, "--gt-boxes gives the boxes", ("detections",)),
        ("crops_only" in options, "--crops-only matches crops", ("detections", "depth", "support_plane")),
        (is_search, "--method search runs no pose network", ("branches",)),
        (not is_search, "only --method search takes an up axis", ("up",)),
    ):
        if condition and (flags := [f"--{name.replace('_', '-')}" for name in conflicts if name in options]):
            raise InputError(f"{cause}; remove {', '.join(flags)}")
    if is_search and not options.keys() & {"gt_boxes", "detections"}:
        raise InputError("--method search has no detector; add --detections FILE or --gt-boxes")


def _make_label(options: dict[str, Any]) -> str:
    """Return a directory name for a run with `options`, such as `method-search_gt-boxes`."""
    fields = []
    for name, value in options.items():
        values = [] if value is True else value if isinstance(value, list) else [value]
        texts = [item.stem if isinstance(item, Path) else str(item) for item in values]
        fields.append(re.sub(r"[^\w.]+", "-", "-".join([name.replace("_", "-"), *texts])))
    return "_".join(fields)[:MAX_LABEL_LENGTH] or "default"


def _evaluate_benchmark(benchmark: Benchmark, args: argparse.Namespace) -> Writers:
    """Compute and print the scores, and return the writers of the output files."""
    from sdpose.data.bop_results import write_results
    from sdpose.evaluation.report import write_report

    results_name = f"sdpose_{benchmark.name}-{Path(benchmark.split).name}.csv"
    if args.crops_only:
        return _report_scores(benchmark.score_crops(_load_estimator(benchmark, args)))
    if args.results:
        evaluation, writers = benchmark.score_result_file(args.results), {}
    elif benchmark.is_labeled or args.gt_boxes:
        estimator = _load_estimator(benchmark, args)
        evaluation = benchmark.score_model(estimator, args.gt_boxes, args.branches, args.detections, args.depth)
        evaluation.scores["protocol"] |= {"up axis": args.up} if args.up else {}
        writers = {results_name: partial(write_results, results=evaluation.results)}
    else:
        from sdpose.evaluation.predictions import RunOptions, run_model

        options = RunOptions(detection_path=args.detections, use_depth=args.depth)
        results = run_model(_load_estimator(benchmark, args), benchmark.frames, benchmark.objects, options).results
        print(f"The split has no labels, so its {len(results)} poses in {len(benchmark.frames)} frames are not scored.")
        return {results_name: partial(write_results, results=results)}
    return writers | _report_scores(evaluation.scores) | {"report.html": partial(write_report, evaluation=evaluation)}


def _load_estimator(benchmark: Benchmark, args: argparse.Namespace) -> PoseEstimator:
    from sdpose.pipeline import PoseEstimator

    if args.method != SEARCH_METHOD or args.model:
        return load_estimator(args, args.dataset)
    objects = benchmark.read_colored_objects(args.meshes or args.dataset)
    return configure_estimator(PoseEstimator.from_objects(objects, args.up, args.device, args.backend), args)


def _report_scores(scores: dict[str, Any]) -> Writers:
    """Print the protocol and the tables, and return the writer of `scores.json`."""
    from sdpose.evaluation.tables import format_score_tables
    from sdpose.io.files import write_json

    for key, value in scores["protocol"].items():
        print(escape_control_characters(f"{key}: {value}"))
    for table in format_score_tables(scores):
        print()
        print_table(table.rows, table.legend)
    return {"scores.json": partial(write_json, content=scores)}
